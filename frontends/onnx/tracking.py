"""A builder that remembers which values are integers in disguise.

ONNX writes a quantized layer as a float one between DequantizeLinear and QuantizeLinear. Every lowering therefore
serves both: this builder sees dequantized operands arrive, and moves and multiplies their integers instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import pairwise

import numpy as np

from frontends.layers.matmul import zero_bias
from frontends.quantized import scaling
from frontends.quantized.scaling import Quantization, Quantized
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import F32, I8, I16, I32, U8, U16, Array, Attrs, DType, Graph, Operation, TensorType, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.ops.contraction import accumulator

NARROW = (I8, U8, I16, U16)
# Weights whose scale changes more often than this along the input are cheaper as floats.
_MAX_BLOCKS = 64


@dataclass(frozen=True)
class Weights:
    """A constant that equals steps * scale. Both arrays have its shape."""

    steps: Array
    scale: Array

    def packed(self, b: Builder) -> tuple[Value, int] | None:
        """The steps in as few bits as hold them, and their zero point."""
        low, high = int(self.steps.min()), int(self.steps.max())
        for dtype in (I8, I16):
            limits = np.iinfo(dtype)
            if high - low <= limits.max - limits.min:
                zero = min(max(0, limits.min - low), limits.max - high)
                return (b.const(self.steps + zero, dtype), zero) if limits.min <= zero <= limits.max else None
        return None


@dataclass(frozen=True)
class Sums:
    """A value that equals scale * (an integer product) + bias. Both arrays run along the last axis."""

    name: str
    operands: tuple[Value, Value]
    attrs: Attrs
    scale: Array
    bias: Array
    reach: int
    """The most that the product can be in size."""

    @property
    def room(self) -> int:
        """The largest integer bias that cannot overflow the accumulator."""
        return (2**47 - 1 if self.operands[0].dtype == I16 else 2**31 - 1) - self.reach

    def build(self, b: Builder, bias: Array) -> Value:
        offset = b.const(bias, accumulator(self.operands[0].dtype))
        if self.name == "matmul":
            return b.add(b.op("matmul", *self.operands, **self.attrs), offset)
        return b.op(self.name, *self.operands, offset, **self.attrs)


@dataclass
class Facts:
    """What one model's builders know, in all of its regions."""

    stored: dict[Value, Quantized] = field(default_factory=dict)
    weights: dict[Value, Weights] = field(default_factory=dict)
    sums: dict[Value, Sums] = field(default_factory=dict)
    meanings: dict[Value, Quantization] = field(default_factory=dict)
    """For integers that are quantized or dequantized; the ports take theirs from here."""
    signed: dict[Value, Value] = field(default_factory=dict)
    """For a uint16 tensor, the int16 one that is 32768 less. Layers work on that, as TOSA and the kernels do."""
    streaming: bool = False
    dynamic: bool = False
    """Whether an activation that the model quantizes on the fly was left in float."""
    unrolled: int = 0
    """How many bodies were copied out. Nested loops multiply, so the limit is on all of them together."""
    unknown: set[Value] = field(default_factory=set)
    """Values that were found not to be constants."""
    halves: dict[Location, bool] = field(default_factory=dict)
    """The layers that compute in 16-bit floats, and whether each was folded."""
    warnings: list[str] = field(default_factory=list)


class TrackingBuilder(Builder):
    def __init__(self, parent: TrackingBuilder | None = None) -> None:
        super().__init__(parent)
        self.facts: Facts = parent.facts if parent else Facts()

    def nested(self) -> TrackingBuilder:
        return TrackingBuilder(self)

    def dequantize(self, q: Value, scale: Value, zero: Value, dtype: DType = F32) -> Value:
        """(q - zero) * scale, broadcast. As int32, the scale must be 1."""
        if q.constant is None and (kind := per_tensor(scale, zero)):
            if q.dtype == U16:
                signed = self.facts.signed.get(q) or self.cast(self.pointwise("bitwise_xor", q, 32768), I16)
                return self._disguised(Quantized(signed, kind.scale, kind.zero_point - 32768), dtype)
            return self._disguised(Quantized(q, kind.scale, kind.zero_point), dtype)
        steps = self.sub(self.cast(q, I32), self.cast(zero, I32))
        real = self.mul(self.cast(steps, F32), scale) if dtype == F32 else steps
        if q.dtype in NARROW and steps.constant is not None and scale.constant is not None and steps.constant.size:
            self.facts.weights[real] = Weights(steps.constant, np.broadcast_to(scale.constant, steps.constant.shape))
        return real

    def unsigned(self, signed: Value) -> Value:
        """An int16 tensor plus 32768, as uint16."""
        q = self.pointwise("bitwise_xor", self.cast(signed, U16), 32768)
        self.facts.signed[q] = signed
        return q

    def stored(self, x: Value) -> Quantized | None:
        """The integers behind `x`, if one scale serves them all."""
        if (weights := self.facts.weights.get(x)) and 0 < weights.scale.min() == weights.scale.max():
            packed = weights.packed(self)
            return Quantized(packed[0], float(weights.scale.min()), packed[1]) if packed else None
        return self.facts.stored.get(x)

    def build(
        self, name: str, operands: Sequence[Value], attrs: Attrs | None = None, regions: Sequence[Graph] = ()
    ) -> list[Value]:
        attrs = attrs or {}
        if name == "rescale":  # ONNX rounds once
            attrs = attrs | {"double_round": False}
        results = super().build(name, operands, attrs, regions)
        if not any(value in self.facts.stored or value in self.facts.weights for value in operands):
            return results
        op, better = Operation(name, list(operands), attrs), None
        if results and results[0].constant is not None:
            self._follow_weights(op, results[0])
        elif has(op, Trait.MOVES):
            better = self._moved(name, operands, attrs)
        elif has(op, Trait.WEIGHTED) and operands[1] in self.facts.weights:
            better = self._layer(name, operands[0], self.facts.weights[operands[1]], operands[2], attrs)
        elif name == "matmul" and (left := self.stored(operands[0])) and (right := self.stored(operands[1])):
            depth, zeros = operands[0].shape[2], np.zeros(1)
            if isinstance(depth, int):
                reach = depth * _reach(left) * _reach(right)
                sums = _sums(name, left, (right.value, right.zero_point), {}, zeros + right.scale, reach)
                better = self._summed(sums, self.const(zeros, operands[0].dtype))
        return [better] if better else results

    def _disguised(self, x: Quantized, dtype: DType) -> Value:
        steps = scaling.centred(self, x)
        real = self.mul(self.cast(steps, F32), x.scale) if dtype == F32 else steps
        self.facts.stored[real] = x
        return real

    def _follow_weights(self, op: Operation, result: Value) -> None:
        if result in self.facts.weights or not result.type.size:
            return
        moved = op.operands if op.name == "concat" else op.operands[:1]
        parts = [self.facts.weights[value] for value in moved if value in self.facts.weights]
        others = [value.constant for value in op.operands[len(moved) :] if value.constant is not None]
        if len(parts) < len(moved) or len(parts) + len(others) < len(op.operands):
            return
        first, padding = parts[0], op.attrs.get("padding")
        if op.name == "pad" and padding and not op.attrs.get("value"):
            self.facts.weights[result] = Weights(np.pad(first.steps, padding), np.pad(first.scale, padding, "edge"))
        elif op.name == "mul" and result.dtype == F32 and result.shape == first.steps.shape:
            self.facts.weights[result] = Weights(first.steps, first.scale * others[0])
        elif has(op, Trait.MOVES) and op.name != "pad":
            arrays = []
            for data in ([part.steps for part in parts], [part.scale for part in parts]):
                op.results = [Value(TensorType(data[0].dtype, result.shape))]
                arrays += evaluate(op, data + others)
            self.facts.weights[result] = Weights(*arrays)

    def _moved(self, name: str, operands: Sequence[Value], attrs: Attrs) -> Value | None:
        moved = operands if name == "concat" else operands[:1]
        parts = [part for value in moved if (part := self.stored(value))]
        if not parts and name == "take" and moved[0] in self.facts.weights and moved[0].dtype == F32:
            return self._looked_up(self.facts.weights[moved[0]], operands[1], attrs["axis"])
        if len(parts) < len(moved) or len({part.quantization for part in parts}) > 1:
            return None
        if name == "pad":
            if attrs.get("value"):
                return None
            attrs = attrs | {"value": parts[0].zero_point}
        value = self.op(name, *(part.value for part in parts), *operands[len(moved) :], **attrs)
        return self._disguised(replace(parts[0], value=value), moved[0].dtype)

    def _looked_up(self, table: Weights, indices: Value, axis: int) -> Value | None:
        """An embedding with a scale for each row or column."""
        scale, packed = table.scale, table.packed(self)
        if not packed:
            return None
        for other in range(scale.ndim):
            if other != axis and (scale == scale.take([0], other)).all():
                scale = scale.take([0], other)
        rows, scales = (self.op("take", value, indices, axis=axis) for value in (packed[0], self.const(scale, F32)))
        return self.dequantize(rows, scales, self.const(packed[1], rows.dtype))

    def _layer(self, name: str, x: Value, weights: Weights, bias: Value, attrs: Attrs) -> Value | None:
        count = bias.type.size
        steps, scale = (
            array.reshape(-1, count).T if name == "depthwise_conv2d" else array.reshape(count, -1)
            for array in (weights.steps, weights.scale)
        )
        changes = (np.flatnonzero((scale[:, 1:] != scale[:, :-1]).any(0)) + 1).tolist()
        if changes:
            return self._in_blocks(x, weights, bias, changes) if name == "linear" else None
        if not (packed := weights.packed(self)):
            return None
        if source := self.stored(x):
            reach = int(np.abs(steps).sum(1).max()) * _reach(source)
            if result := self._summed(_sums(name, source, packed, attrs, scale[:, 0], reach), bias):
                return result
        total = self.op(name, x, packed[0], zero_bias(self, x, count), **attrs | {"weight_zp": packed[1]})
        return self.add(self.mul(total, scale[:, 0]), bias)

    def _in_blocks(self, x: Value, weights: Weights, bias: Value, changes: list[int]) -> Value | None:
        """One product for each stretch of the input over which the scales stay, as in a cell's x W + h R."""
        if len(changes) >= _MAX_BLOCKS:
            return None
        terms, none = [], zero_bias(self, x, bias.type.size)
        for start, end in pairwise([0, *changes, weights.steps.shape[1]]):
            block = Weights(weights.steps[:, start:end], weights.scale[:, start:end])
            if not (term := self._layer("linear", self.slice(x, x.rank - 1, start, end - start), block, none, {})):
                return None
            terms.append(term)
        return reduce(self.add, [*terms, bias])

    def _summed(self, sums: Sums, bias: Value) -> Value | None:
        if sums.room < 0:
            return None
        result = self.add(self.mul(self.cast(sums.build(self, sums.bias), bias.dtype), sums.scale), bias)
        if bias.constant is not None:
            self.facts.sums[result] = replace(sums, bias=bias.constant)
        return result


def per_tensor(scale: Value, zero: Value) -> Quantization | None:
    """The quantization, if it is one known pair of numbers that integer operators can take."""
    if scale.constant is None or zero.constant is None or zero.dtype not in NARROW:
        return None
    if scale.constant.size != 1 or zero.constant.size != 1 or not 0 < scale.constant.item() < np.inf:
        return None
    return Quantization(scale.constant.item(), zero.constant.item(), zero.dtype)


def _reach(x: Quantized) -> int:
    return max(abs(limit - x.zero_point) for limit in x.quantization.limits)


def _sums(name: str, x: Quantized, weights: tuple[Value, int], attrs: Attrs, scale: Array, reach: int) -> Sums:
    attrs = attrs | {"input_zp": x.zero_point, "weight_zp": weights[1]}
    return Sums(name, (x.value, weights[0]), attrs, scale.astype(np.float64) * x.scale, np.zeros(len(scale)), reach)
