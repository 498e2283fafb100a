"""Depthwise convolution and pooling: a window slides over an image, and each channel keeps to itself.

One result at a time, each multiply-add needs two loads. So on an application processor a depthwise layer computes a
*tile* of neighbouring results, such as the rows of a block. A few taps' weights stay in registers, and each input is
loaded once for all the windows that hold it: 8 results by 5 taps take 17 loads for 40 multiply-adds.
"""

import sys
from itertools import groupby

import numpy as np

from codegen.kernels import narrow, strips
from codegen.kernels.dsp import layers as dsp
from codegen.kernels.kernel import Kernel, Span, Tensor, in_register
from codegen.kernels.pointwise import operators
from codegen.kernels.pointwise.chain import Chain
from codegen.kernels.pointwise.fixed_point import centred
from codegen.kernels.rewrites import on_padded_input
from codegen.kernels.rules import kernel
from codegen.kernels.scheduling import schedule
from codegen.loops.expr import (
    FLAG,
    Expr,
    Type,
    Var,
    apply,
    const,
    convert,
    index,
    load,
    maximum,
    minimum,
    select,
    splat,
)
from codegen.targets.description import Target
from codegen.tasks.tree import Task
from codegen.tasks.views import View
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I8, I16, I32, Array, Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.pooling import lowest
from midlevel_tosa.ops.receptive_field import ReceptiveField, receptive_fields

# Registers that the sum, the input and the chain need beside weights that are kept in registers.
_WORKING_REGISTERS = 7
_UNROLLED_TAPS = 3
_FEWEST_RESULTS = 4  # that repay a tile
_TILE_REGISTERS = 3  # beside a tile's sums and weights

Taps = tuple[Expr, Expr, Expr]
"""The input position of tap 0, the first tap inside the image, and the tap after the last."""


def first_read(task: Task, x: View, pixels: Array) -> Array:
    """The top left corner of each one's window."""
    assert task.anchor
    n, *at = np.unravel_index(pixels, task.shape[:3])
    top, left = (np.maximum(i * w.stride - w.before, 0) for i, w in zip(at, receptive_fields(task.anchor), strict=True))
    return np.asarray(((n * x.shape[1] + top) * x.shape[2] + left) * x.shape[3])


def most_touched(task: Task) -> int:
    """A block's windows overlap, and a dilated one skips most of its span."""
    assert task.anchor
    x, rows = task.sources[0], receptive_fields(task.anchor)[0]
    if not task.rows:
        return sys.maxsize
    steps = (x.strides[0], x.strides[1] * rows.stride, x.strides[1] * rows.dilation)
    lines = np.unique(np.tensordot(steps, np.indices((*task.shape[:2], rows.kernel)), 1)).size
    return max(lines * x.shape[2] * x.shape[3], task.writes[0][1].size, *(view.size for view in task.sources[1:]))


def _padded(target: Target, b: Builder, op: Operation, operands: list[Value]) -> Value:
    pad_value = definition(op).pad_value
    assert pad_value
    return on_padded_input(b, op.name, operands, op.attrs, pad_value(op))


@kernel(
    "depthwise_conv2d",
    "max_pool2d",
    reads_rings=True,
    first_read=first_read,
    most_touched=most_touched,
    prepare=_padded,
)
@kernel("avg_pool2d", reads_rings=True, first_read=first_read, most_touched=most_touched)  # padding must not count
def sliding(k: Kernel, task: Task) -> None:
    if narrow.layer(k, task) or dsp.sliding(k, task):
        return
    window = _Sliding(k, task)
    if strips.suit(k, window.op, window.x):
        assert window.weights and window.bias
        filters = strips.Strips(k, window.x, window.weights, window.bias, window.chain, window.rows, window.columns)
        for n, oy in k.positions_in_use(task, task.shape[:2]):
            filters.emit(n, oy, _taps(k, window.rows, oy, window.x.shape[1]))
    elif window.suits_tiles:
        window.emit_tiles()
    else:
        window.emit()
    if window.dtype == F32:
        schedule(k)


def _taps(k: Kernel, window: ReceptiveField, output: Expr, length: int) -> Taps:
    origin, round_up = k.let(output * window.stride - window.before, "origin"), window.dilation - 1
    first = (maximum(0 - origin, 0) + round_up) // window.dilation if window.before else index(0)
    stop = minimum((length - origin + round_up) // window.dilation, window.kernel) if window.after else window.kernel
    return origin, k.let(first, "first"), k.let(index(stop), "stop")


class _Sliding:
    def __init__(self, k: Kernel, task: Task) -> None:
        assert task.anchor
        self.k, self.op, self.shape = k, task.anchor, task.shape
        (self.x, sources), self.chain, (self.rows, self.columns) = (
            k.operands(task),
            Chain(k, task),
            receptive_fields(self.op),
        )
        self.dtype, self.is_padded = in_register(self.op.result.dtype), any(self.op.attrs["pad"])
        self.widest = 1 if self.dtype.itemsize == 8 else k.target.lanes
        self.input_zp, self.weight_zp = self.op.attrs.get("input_zp", 0), self.op.attrs.get("weight_zp", 0)
        self.in_low_halves = self.in_words = False
        self.held: dict[tuple[Expr, Expr], Expr] = {}
        self.weights: Tensor | None = None
        self.bias: Tensor | None = None
        self.inner_bias: Tensor | None = None
        """For windows that lie wholly inside the image: with the input's zero point folded in."""
        if sources:
            self._prepare(*sources)

    def _prepare(self, weights: View, bias: View) -> None:
        k, x = self.k, self.x
        if weights.constant is not None and bias.constant is not None:
            known, self.weight_zp = centred(weights.constant, self.weight_zp), 0
            folded = (
                bias.constant - self.input_zp * known.sum((0, 1), np.int64).ravel() if self.input_zp else bias.constant
            )
            self.inner_bias = k.tensor(View.of(folded.astype(bias.dtype)), "bias")
            is_narrow = self.dtype == I32 and (x.dtype.itemsize == 1 or (x.dtype == I16 and not self.input_zp))
            # Against a weight whose high half is zero, the 16-bit dot product is a fast multiply-add.
            self.in_low_halves = is_narrow and known.itemsize <= 2 and k.target.has("dot_i16", Type(I32, 4))
            is_in_fours = x.strides[3] == 1 and x.shape[3] % 4 == 0
            is_signed = is_narrow and x.dtype.kind == "i" and known.dtype == I8
            self.in_words = is_signed and is_in_fours and k.target.has("dot_low", Type(I32))
            if self.in_words:  # widened here, in the order in which the inputs will be
                known = known.astype(I16)
                known = known.reshape(-1, 2, 2).swapaxes(1, 2).reshape(known.shape) if x.dtype == I8 else known
            weights = View.of(known.astype(I32) & 0xFFFF if self.in_low_halves else known)
        self.weights = k.tensor(weights, "weights")
        self.bias = (
            k.tensor(bias, "bias_at_edges" if self.inner_bias else "bias")
            if not self.inner_bias or (self.is_padded and self.input_zp)
            else self.inner_bias
        )

    def weight(self, ky: Expr, kx: Expr, span: Span) -> Expr:
        assert self.weights
        pointer, stride = self.weights.at(ky, kx, span.start), self.weights.strides[2]
        value = self.held.get((ky, kx)) or convert(self.k.read(pointer, self.weights.dtype, span, stride), self.dtype)
        return value - self.weight_zp if self.weight_zp and not self.held else value

    @property
    def holds_weights(self) -> bool:
        """Whether all of a channel's weights stay in registers along a line."""
        fits = self.rows.kernel * self.columns.kernel + _WORKING_REGISTERS <= self.k.target.registers
        is_plain = self.weights is not None and not self.is_padded and self.k.policy.unrolls
        return fits and is_plain and self.shape[2] > 1 and self.widest > 1

    @property
    def suits_tiles(self) -> bool:
        is_plain = self.weights is not None and not (self.is_padded or self.x.ring) and self.widest > 1
        return (
            is_plain
            and self.k.policy.spends_memory
            and max(self.shape[:3]) >= _FEWEST_RESULTS
            and not self.holds_weights
        )

    def emit_tiles(self) -> None:
        """A tile is one vector of channels in a few neighbouring results, along the longest axis."""
        k, task, x = self.k, self.chain.task, self.x
        axis = max(range(3), key=self.shape.__getitem__)
        length, pitch = self.shape[axis], x.strides[axis] * (1, self.rows.stride, self.columns.stride)[axis]
        height = -(-length // -(-length // k.target.accumulators))
        leading = next(i for i, size in enumerate(self.shape) if size > 1)
        stops = [k.in_use(task, size) if i == leading else index(size) for i, size in enumerate(self.shape[:3])]
        for others in k.positions(stops[:axis] + stops[axis + 1 :]):
            for start in k.range(stops[axis], "m", step=height):
                first = k.let(minimum(start, length - height), "first") if length % height else start
                at = [*others[:axis], first, *others[axis:]]
                for (span,) in k.spans(self.shape[3], "c"):
                    corner = k.let(
                        x.at(at[0], at[1] * self.rows.stride, at[2] * self.columns.stride, span.start), "corner"
                    )
                    for i, total in enumerate(self.tile(corner, height, pitch, span, is_across=axis == 2)):
                        self.chain.along(range(4), (*others[:axis], first + i, *others[axis:]), span, total)

    def tile(self, corner: Expr, height: int, pitch: int, span: Span, is_across: bool) -> list[Var]:
        """The sums of `height` windows, `pitch` apart. They take as many taps at a time as there are registers for."""
        k, x, bias = self.k, self.x, self.inner_bias or self.bias
        assert bias
        zero_point = 0 if self.inner_bias else self.input_zp
        start = k.let(k.read(bias.at(span.start), bias.dtype, span, bias.strides[0]), "b")
        totals = [k.variable(start, "total") for _ in range(height)]
        axes = [
            (w.kernel, w.dilation * stride) for w, stride in zip((self.rows, self.columns), x.strides[1:3], strict=True)
        ]
        (taps, step), (lines, leap) = axes[::-1] if is_across else axes
        group = -(-taps // -(-taps // max(1, k.target.registers - height - _TILE_REGISTERS)))

        def add(line: Expr, first: Expr, count: int) -> None:
            places = [(line, first + i) if is_across else (first + i, line) for i in range(count)]
            weights = [k.let(self.weight(*place, span), "w") for place in places]
            origin = k.let(corner + line * leap + first * step, "pixel")
            products = sorted((i * pitch + tap * step, i, tap) for i in range(height) for tap in range(count))
            for offset, sharing in groupby(products, lambda product: product[0]):
                value = self.input(origin + offset, span, zero_point)
                for _, i, tap in sharing:
                    self.multiply_add(totals[i], value, weights[tap])

        for line in k.range(lines, "line"):
            for first in k.range(taps - taps % group, "tap", step=group):
                add(line, first, group)
            if taps % group:
                add(line, index(taps - taps % group), taps % group)
        return totals

    def emit(self) -> None:
        k, (batch, height, width, channels), widest, holds_weights = self.k, self.shape, self.widest, self.holds_weights
        taps = [(index(i), index(j)) for i, j in np.ndindex(self.rows.kernel, self.columns.kernel)]
        k.slack = width - 1 if holds_weights else 0
        for n, oy in k.positions_in_use(self.chain.task, [batch, height]):
            rows = _taps(k, self.rows, oy, self.x.shape[1])
            if holds_weights:
                for (span,) in k.spans(channels, "c", widest=widest):
                    self.held = {}
                    self.held = {tap: k.let(self.weight(*tap, span), "w") for tap in taps}
                    for ox in k.range(width, "ox"):
                        self.pixel((n, oy, ox), rows, _taps(k, self.columns, ox, self.x.shape[2]), [span])
                continue
            for ox in k.range(width, "ox"):
                columns = _taps(k, self.columns, ox, self.x.shape[2])
                for spans in k.spans(channels, "c", 4, widest):
                    self.pixel((n, oy, ox), rows, columns, spans)

    def pixel(self, at: tuple[Expr, Expr, Expr], rows: Taps, columns: Taps, spans: list[Span]) -> None:
        k, (top, first_row, last_row), (left, first_column, last_column) = self.k, rows, columns
        count = maximum(last_row - first_row, 0) * maximum(last_column - first_column, 0)
        totals = [k.variable(const(0, Type(self.dtype, span.lanes)), "total") for span in spans]
        whole = self.rows.kernel * self.columns.kernel
        is_small = bool(self.held) or (
            max(self.rows.kernel, self.columns.kernel) <= _UNROLLED_TAPS and k.policy.unrolls
        )
        # A small window that is wholly inside the image has its taps written out.
        for is_inside in k.branch(count >= whole if is_small or not self.is_padded else const(False, FLAG)):
            bias = self.inner_bias if is_inside and self.inner_bias else self.bias
            for total, span in zip(totals, spans, strict=True):
                least = const(lowest(self.x.dtype) if self.op.name == "max_pool2d" else 0, total.type)
                k.assign(total, k.read(bias.at(span.start), bias.dtype, span, bias.strides[0]) if bias else least)
            zero_point, unroll = 0 if bias is self.inner_bias else self.input_zp, whole if is_small else _UNROLLED_TAPS
            across = (self.columns.kernel, 0) if is_inside else (last_column, first_column)
            for ky in k.range(
                self.rows.kernel if is_inside else last_row, "ky", 0 if is_inside else first_row, unroll=unroll
            ):
                for kx in k.range(across[0], "kx", across[1], unroll=unroll):
                    pixel = self.x.at(at[0], top + ky * self.rows.dilation, left + kx * self.columns.dilation)
                    self.tap(k.let(pixel, "pixel") if self.x.ring else pixel, ky, kx, spans, totals, zero_point)
        for total, span in zip(totals, spans, strict=True):
            result = _average(k, total, convert(maximum(count, 1), I32)) if self.op.name == "avg_pool2d" else total
            self.chain.along(range(4), at, span, result)

    def tap(self, pixel: Expr, ky: Expr, kx: Expr, spans: list[Span], totals: list[Var], zero_point: int) -> None:
        k, x = self.k, self.x
        if self.weights and self.in_words and x.dtype == I16:
            inputs = [k.let(load(pixel + spans[0].start + i, Type(I32), memory=I32), "x") for i in (0, 2)]
            weights = k.two_words(self.weights.at(ky, kx, spans[0].start), "w")
            for i, total in enumerate(totals):
                k.assign(total, apply("dot_high" if i % 2 else "dot_low", total, inputs[i // 2], weights[i // 2]))
            return
        if self.weights and self.in_words:
            # Four channels from one word, as two pairs of halves.
            word = k.let(load(pixel + spans[0].start, Type(I32), memory=I32), "word")
            weights = k.two_words(self.weights.at(ky, kx, spans[0].start), "w")
            for first, name in enumerate(("even_bytes", "odd_bytes")):
                a, b = apply(name, word), weights[first]
                a = k.let(
                    apply("add_halves", a, (-zero_point << 16) | (-zero_point & 0xFFFF)) if zero_point else a, "x"
                )
                for total, half in zip(totals[first::2], ("dot_low", "dot_high"), strict=True):
                    k.assign(total, apply(half, total, a, b))
            return
        for total, span in zip(totals, spans, strict=True):
            value = self.input(pixel + span.start * x.strides[3], span, zero_point)
            if self.op.name == "max_pool2d":
                k.assign(total, operators.extreme("max", total, value))
            elif self.op.name == "avg_pool2d":
                k.assign(total, total + value)
            else:
                self.multiply_add(total, value, self.weight(ky, kx, span))

    def input(self, pointer: Expr, span: Span, zero_point: int) -> Expr:
        value = convert(self.k.read(pointer, self.x.dtype, span, self.x.strides[3]), self.dtype)
        return self.k.let(value - zero_point if zero_point else value, "x")

    def multiply_add(self, total: Var, value: Expr, weight: Expr) -> None:
        if self.in_low_halves and total.type.lanes > 1:
            self.k.assign(total, apply("dot_i16", total, value, weight))
        else:
            self.k.accumulate(total, value, (weight << 16) >> 16 if self.in_low_halves else weight)


def _average(k: Kernel, total: Expr, count: Expr) -> Expr:
    count = k.let(splat(convert(count, total.type.dtype), total.type.lanes), "count")
    if total.type.dtype == F32:
        return total / count
    return (total + select(total < 0, 0 - (count >> 1), count >> 1)) // count
