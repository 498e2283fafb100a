"""Depthwise convolution and pooling: a window slides over an image, and each channel keeps to itself."""

from collections.abc import Callable

import numpy as np

from codegen.kernels import operators
from codegen.kernels.chain import Chain
from codegen.kernels.kernel import Kernel, Span, Tensor, in_register
from codegen.kernels.weights import centred
from codegen.loops.expr import Expr, Type, apply, const, convert, fma, index, maximum, minimum, select, splat
from codegen.planning.tasks import Task
from codegen.planning.views import View
from midlevel_tosa.ir import F32, I32
from midlevel_tosa.ops.pooling import lowest
from midlevel_tosa.ops.window import Window, windows

# Registers that the sum, the input and the chain need beside weights that are kept in registers.
_WORKING_REGISTERS = 7
_UNROLLED_TAPS = 3


def sliding(k: Kernel, task: Task) -> None:
    _Sliding(k, task).emit()


def _taps(k: Kernel, window: Window, output: Expr, length: int) -> tuple[Expr, Expr, Expr]:
    """The input position of tap 0, the first tap inside the image, and the tap after the last."""
    origin, round_up = k.let(output * window.stride - window.before, "origin"), window.dilation - 1
    first = (maximum(0 - origin, 0) + round_up) // window.dilation if window.before else index(0)
    stop = minimum((length - origin + round_up) // window.dilation, window.kernel) if window.after else window.kernel
    return origin, k.let(first, "first"), k.let(index(stop), "stop")


class _Sliding:
    def __init__(self, k: Kernel, task: Task) -> None:
        assert task.anchor
        self.k, self.op, self.shape = k, task.anchor, task.shape
        (self.x, sources), self.chain, (self.rows, self.columns) = k.operands(task), Chain(k, task), windows(self.op)
        self.dtype, self.is_padded = in_register(self.op.result.dtype), any(self.op.attrs["pad"])
        self.input_zp, self.weight_zp = self.op.attrs.get("input_zp", 0), self.op.attrs.get("weight_zp", 0)
        self.in_halves = False
        self.weights: Tensor | None = None
        self.bias: Tensor | None = None
        if sources:
            weights, bias = self._prepared(*sources)
            self.weights, self.bias = k.tensor(weights, "weights"), k.tensor(bias, "bias")

    def _prepared(self, weights: View, bias: View) -> tuple[View, View]:
        """Zero points leave the loop where they can."""
        if weights.constant is None or bias.constant is None:
            return weights, bias
        known, offsets = centred(weights.constant, self.weight_zp), bias.constant
        self.weight_zp = 0
        if self.input_zp and not self.is_padded:
            offsets = (offsets - self.input_zp * known.sum((0, 1), np.int64).ravel()).astype(bias.dtype)
            self.input_zp = 0
        has_pairs = any(dot.primitive == "dot_i16" for dot in self.k.target.dots) and self.k.target.lanes > 1
        self.in_halves = has_pairs and self.dtype == I32 and max(self.x.dtype.itemsize, known.itemsize - 1) == 1
        # Against a weight whose high half is zero, the 16-bit dot product is a fast multiply-add.
        return View.of(known.astype(I32) & 0xFFFF if self.in_halves else known), View.of(offsets)

    def weight(self, ky: Expr, kx: Expr, span: Span) -> Expr:
        assert self.weights
        pointer, stride = self.weights.at(ky, kx, span.start), self.weights.strides[2]
        value = convert(self.k.read(pointer, self.weights.dtype, span, stride), self.dtype)
        return value - self.weight_zp if self.weight_zp else value

    def emit(self) -> None:
        k, (batch, height, width, channels) = self.k, self.shape
        widest = 1 if self.dtype.itemsize == 8 else k.target.lanes
        taps = [(index(i), index(j)) for i, j in np.ndindex(self.rows.kernel, self.columns.kernel)]
        holds_weights = self.weights and not self.is_padded and len(taps) + _WORKING_REGISTERS <= k.target.registers
        for n, oy in k.positions([batch, height]):
            if holds_weights and width > 1 and widest > 1:
                for (span,) in k.spans(channels, "c", widest=widest):
                    held = {tap: k.let(self.weight(*tap, span), "w") for tap in taps}
                    for ox in k.range(width, "ox"):
                        self.pixel(n, oy, ox, [span], lambda ky, kx, _, held=held: held[ky, kx], len(taps))  # type: ignore[misc]
                continue
            for ox in k.range(width, "ox"):
                for spans in k.spans(channels, "c", 4, widest):
                    self.pixel(n, oy, ox, spans, self.weight, _UNROLLED_TAPS)

    def pixel(
        self, n: Expr, oy: Expr, ox: Expr, spans: list[Span], weight: Callable[[Expr, Expr, Span], Expr], unroll: int
    ) -> None:
        k, x, rows, columns = self.k, self.x, self.rows, self.columns
        top, first_row, last_row = _taps(k, rows, oy, x.shape[1])
        left, first_column, last_column = _taps(k, columns, ox, x.shape[2])
        totals = [k.variable(self.start(span), "total") for span in spans]
        for ky in k.range(last_row, "ky", first_row, unroll=unroll):
            for kx in k.range(last_column, "kx", first_column, unroll=unroll):
                pixel = x.at(n, top + ky * rows.dilation, left + kx * columns.dilation)
                pixel = k.let(pixel, "pixel") if x.ring else pixel
                for total, span in zip(totals, spans, strict=True):
                    value = convert(k.read(pixel + span.start * x.strides[3], x.dtype, span, x.strides[3]), self.dtype)
                    value = k.let(value - self.input_zp if self.input_zp else value, "x")
                    if self.op.name == "max_pool2d":
                        k.assign(total, operators.extreme("max", total, value))
                    elif self.op.name == "avg_pool2d":
                        k.assign(total, total + value)
                    elif self.in_halves and span.lanes > 1:
                        k.assign(total, apply("dot_i16", total, value, weight(ky, kx, span)))
                    else:
                        factor = weight(ky, kx, span)
                        k.assign(total, fma(value, (factor << 16) >> 16 if self.in_halves else factor, total))
        count = maximum(maximum(last_row - first_row, 0) * maximum(last_column - first_column, 0), 1)
        for total, span in zip(totals, spans, strict=True):
            result = _average(k, total, convert(count, I32)) if self.op.name == "avg_pool2d" else total
            self.chain.along(range(4), [n, oy, ox], span, result)

    def start(self, span: Span) -> Expr:
        if self.bias:
            return self.k.read(self.bias.at(span.start), self.bias.dtype, span, self.bias.strides[0])
        return const(lowest(self.x.dtype) if self.op.name == "max_pool2d" else 0, Type(self.dtype, span.lanes))


def _average(k: Kernel, total: Expr, count: Expr) -> Expr:
    count = k.let(splat(convert(count, total.type.dtype), total.type.lanes), "count")
    if total.type.dtype == F32:
        return total / count
    return (total + select(total < 0, 0 - (count >> 1), count >> 1)) // count
