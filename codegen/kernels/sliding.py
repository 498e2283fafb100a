"""Depthwise convolution and pooling: a window slides over an image, and each channel keeps to itself."""

from codegen.kernels import operators
from codegen.kernels.chain import Chain
from codegen.kernels.kernel import Kernel, Span, in_register
from codegen.loops.expr import Expr, Type, const, convert, fma, index, maximum, minimum, select, splat
from codegen.planning.tasks import Task
from midlevel_tosa.ir import F32, I32
from midlevel_tosa.ops.pooling import lowest
from midlevel_tosa.ops.window import Window, windows


def _taps(k: Kernel, window: Window, output: Expr, length: int) -> tuple[Expr, Expr, Expr]:
    """The input position of tap 0, the first tap inside the image, and the tap after the last."""
    origin, round_up = k.let(output * window.stride - window.before, "origin"), window.dilation - 1
    first = (maximum(0 - origin, 0) + round_up) // window.dilation if window.before else index(0)
    room = (maximum(length - origin, 0) + round_up) // window.dilation
    return (
        origin,
        k.let(first, "first"),
        k.let(minimum(room, window.kernel), "stop") if window.after else index(window.kernel),
    )


def sliding(k: Kernel, task: Task) -> None:
    op = task.anchor
    assert op
    x, chain, (rows, columns) = k.tensor(task.sources[0], "x"), Chain(k, task), windows(op)
    batch, height, width, channels = task.shape
    weights, bias = (
        (k.tensor(view, name) for view, name in zip(task.sources[1:], "wb", strict=True))
        if task.sources[1:]
        else (None, None)
    )
    dtype = in_register(op.result.dtype)
    widest = 1 if dtype.itemsize == 8 else k.target.lanes

    def start(span: Span) -> Expr:
        if bias:
            return k.read(bias.at(span.start), bias.dtype, span, bias.strides[0])
        return const(lowest(x.dtype) if op.name == "max_pool2d" else 0, Type(dtype, span.lanes))

    for n, oy in k.positions([batch, height]):
        top, first_row, last_row = _taps(k, rows, oy, x.shape[1])
        for ox in k.range(width, "ox"):
            left, first_column, last_column = _taps(k, columns, ox, x.shape[2])
            for spans in k.spans(channels, "c", k.target.accumulators // 2, widest):
                totals = [k.variable(start(span), "total") for span in spans]
                for ky in k.range(last_row, "ky", first_row, unroll=3):
                    for kx in k.range(last_column, "kx", first_column, unroll=3):
                        for total, span in zip(totals, spans, strict=True):
                            pixel = x.at(n, top + ky * rows.dilation, left + kx * columns.dilation, span.start)
                            value = convert(k.read(pixel, x.dtype, span, x.strides[3]), dtype)
                            if weights:
                                weight = k.read(weights.at(ky, kx, span.start), weights.dtype, span, weights.strides[2])
                                weight = _centred(convert(weight, dtype), op.attrs["weight_zp"])
                                k.assign(total, fma(_centred(value, op.attrs["input_zp"]), weight, total))
                            else:
                                is_max = op.name == "max_pool2d"
                                k.assign(
                                    total, operators.extreme("max", total, k.let(value)) if is_max else total + value
                                )
                count = maximum(maximum(last_row - first_row, 0) * maximum(last_column - first_column, 0), 1)
                for total, span in zip(totals, spans, strict=True):
                    result = _average(k, total, convert(count, I32)) if op.name == "avg_pool2d" else total
                    chain.in_row((n * height + oy) * width + ox, span, result)


def _centred(value: Expr, zero_point: int) -> Expr:
    return value - zero_point if zero_point else value


def _average(k: Kernel, total: Expr, count: Expr) -> Expr:
    count = k.let(splat(convert(count, total.type.dtype), total.type.lanes), "count")
    if total.type.dtype == F32:
        return total / count
    return (total + select(total < 0, 0 - (count >> 1), count >> 1)) // count
