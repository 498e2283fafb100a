"""The right side of a matrix product: weights packed in the order that they are read, or read where they lie."""

from dataclasses import dataclass

import numpy as np

from codegen.kernels.kernel import Kernel, Span, Tensor
from codegen.loops.expr import Expr, Op, Type, bitcast, const, convert, load, recast
from codegen.targets.description import Dot
from codegen.tasks.views import Counter
from midlevel_tosa.ir import F32, I16, I32, Array, DType
from midlevel_tosa.passes.compression import fits_half

_SIGN_AND_HALF = -(1 << 31) | ((1 << 28) - 1)


def _widened(k: Kernel, pointer: Expr, lanes: int) -> Expr:
    """Normal float16 numbers, and zeros."""
    if k.target.has("from_half", Type(I16, lanes)):
        return Op(Type(F32, lanes), "from_half", (load(pointer, Type(I16, lanes)),))
    return bitcast((load(pointer, Type(I32, lanes)) << 13) & _SIGN_AND_HALF, F32) * 2.0**112


class PackedWeights:
    """For each block of channels: for each group of `depth` inputs, that group's weights for every lane."""

    def __init__(
        self,
        k: Kernel,
        runs: list[Array],
        bias: Array,
        widths: list[int],
        dot: Dot | None,
        choices: list[Counter],
        dtype: DType,
    ) -> None:
        """Each run is [groups, channels, inputs], padded for `dot`. `widths` gives the lanes in a group's blocks.

        With `choices`, the groups of each choice follow each other. `dtype` is that of the products.
        """
        self.dot, self.dtype, self.bias_dtype, self.depth = dot, dtype, bias.dtype, dot.depth if dot else 1
        (groups, channels), self.channels = bias.shape, sum(widths)
        self.length, spare = sum(run.shape[2] for run in runs), (0, self.channels - channels)
        stretches = []  # each is [groups, channels, steps, depth]
        for run in (np.pad(run, ((0, 0), spare, (0, 0))) for run in runs):
            whole, last = np.split(run, [run.shape[2] - run.shape[2] % self.depth], axis=2)
            stretches += [whole.reshape(groups, self.channels, -1, self.depth), last[:, :, None]]
        stretches, ends = [part for part in stretches if part.size], np.cumsum(widths)
        blocks = (part[:, end - width : end] for width, end in zip(widths, ends, strict=True) for part in stretches)
        packed = np.hstack([block.swapaxes(1, 2).reshape(groups, -1) for block in blocks])
        if dot and dot.form in ("planes", "pairs"):
            packed = packed.reshape(groups, -1, k.target.lanes, 2, self.depth // 2).swapaxes(2, 3).reshape(groups, -1)
        self.in_halves = k.policy.half_weights and fits_half(packed)
        packed = packed.astype(np.float16).view(I16) if self.in_halves else packed
        shape = (*(choice.count for choice in choices), -1)
        # The values chose that form, so only the name tells `repeats` such a product from one that is otherwise alike.
        name = "weight_pairs" if dot and dot.form == "pairs" else "weights"
        self.weights = k.constant(packed.reshape(shape), name, choices)
        self.biases = k.constant(np.pad(bias, ((0, 0), spare)).reshape(shape), "bias", choices) if bias.any() else None

    def bias(self, k: Kernel, group: Expr, span: Span) -> Expr:
        type = Type(self.bias_dtype, span.lanes)
        return load(self.biases + group * self.channels + span.start, type) if self.biases else const(0, type)

    def block(self, k: Kernel, group: Expr, spans: list[Span]) -> Expr:
        return k.let(self.weights + (group * self.channels + spans[0].start) * self.length, "w")

    def address(self, block: Expr, spans: list[Span], vector: int, position: Expr, depth: int) -> Expr:
        widths = [span.lanes for span in spans]
        return block + position * sum(widths) + sum(widths[:vector]) * depth

    def load(self, k: Kernel, block: Expr, spans: list[Span], vector: int, position: Expr, depth: int) -> Expr:
        """One vector's weights for `depth` inputs from `position`."""
        pointer, lanes = self.address(block, spans, vector, position, depth), spans[vector].lanes
        if self.in_halves:
            return _widened(k, pointer, lanes)
        if not self.dot:
            return convert(k.read(pointer, pointer.type.dtype, Span(position, lanes, lanes)), self.dtype)
        if self.dot.form == "across":
            return load(pointer, Type(np.dtype(f"i{self.dot.weight.itemsize * self.depth // depth}"), depth))
        if self.dot.form == "halves":
            return load(recast(pointer, I32), Type(I32))
        if self.dot.weight == pointer.type.dtype:
            return load(pointer, Type(I32, lanes), memory=I32)
        return bitcast(load(pointer, Type(self.dot.weight, lanes * self.depth)), I32)


@dataclass
class RunTimeWeights:
    """`weights` is [channels, inputs...], after a leading batch axis if `batched`. Groups follow each other."""

    weights: Tensor
    biases: Tensor | None
    channels: int
    batched: bool
    zero_point: int
    dtype: DType
    bias_dtype: DType

    def bias(self, k: Kernel, group: Expr, span: Span) -> Expr:
        if not self.biases:
            return const(0, Type(self.bias_dtype, span.lanes))
        pointer = self.biases.at(group * self.channels + span.start)
        return k.read(pointer, self.bias_dtype, span, self.biases.strides[0])

    def block(self, k: Kernel, group: Expr, spans: list[Span]) -> Expr:
        return k.let(self.weights.at(group if self.batched else group * self.channels), "w")

    def load(self, k: Kernel, block: Expr, spans: list[Span], vector: int, position: Expr, depth: int) -> Expr:
        span, stride = spans[vector], self.weights.strides[self.batched]
        pointer = block + span.start * stride + self.weights.flat(position, 1 + self.batched)
        value = convert(k.read(pointer, self.weights.dtype, span, stride), self.dtype)
        return value - self.zero_point if self.zero_point else value
