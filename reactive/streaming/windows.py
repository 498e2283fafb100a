"""Streaming rules for operators that slide along time: convolution, pooling and framing."""

from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.ir import F32, I32, Array, Attrs, Operation, Value
from midlevel_tosa.ops.contraction import accumulator
from midlevel_tosa.ops.layout import replaced
from midlevel_tosa.ops.pooling import lowest
from midlevel_tosa.ops.window import Window, windows
from midlevel_tosa.passes.polyphase import transposed_as_convolution
from reactive.streaming.labels import Final, Label, Static, Stream, as_head, head_of
from reactive.streaming.progressions import progression
from reactive.streaming.sliding import slid
from reactive.streaming.walk import Walk


def first_stream(operands: list[Label]) -> Stream | None:
    """The first operand, if it is a stream and all the others are static."""
    x, *rest = operands
    return x if isinstance(x, Stream) and all(isinstance(other, Static) for other in rest) else None


def settled(walk: Walk, y: Stream, old_length: Dim) -> list[Label] | None:
    """A time axis that has shrunk to one element is gone: the result is final."""
    if old_length != 1:
        return [y]
    if walk.timeline.window is None and y.timing.chunk > 1:
        return None
    y = walk.delays.plain(y, certain=True)
    return [Final(walk.timeline.b.slice(y.value, y.axis, y.timing.skip, 1), walk.timeline.beat(y.timing, y.length))]


def window_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    x, b = first_stream(operands), walk.timeline.b
    if x is None or x.axis not in (1, 2):
        return None
    window, pad = windows(op)[x.axis - 1], list(op.attrs["pad"])
    pad[2 * x.axis - 2 : 2 * x.axis] = 0, 0
    attrs, length = op.attrs | {"pad": pad}, window.outputs(x.length)
    fill = lowest(x.value.dtype) if op.name == "max_pool2d" else op.attrs.get("input_zp", 0)
    if x.head is None and window.before >= window.span and op.name != "avg_pool2d":
        padding = np.full(x.value.type.with_dim(x.axis, window.before).static_shape, fill, x.value.dtype)
        x, window = walk.delays.headed(np.moveaxis(padding, x.axis, 0), x), replace(window, before=0)
    # Outputs that read only a head are a head in turn, so padding for a whole stack of layers delays none of them.
    lead, head = 0 if x.head is None else (window.before + len(x.head) - window.span) // window.stride + 1, None
    lead = min(lead, length - 1) if isinstance(length, int) else lead
    if lead > 0 and op.result.shape[x.axis] != 1 and all(other.value.constant is not None for other in operands[1:]):
        before = replaced(tuple(pad), 2 * x.axis - 2, window.before)
        first = b.op(op.name, head_of(b, x), *(other.value for other in operands[1:]), **attrs | {"pad": before})
        head = as_head(first, x.axis)[:lead]
        window, length = replace(window, before=window.before - lead * window.stride), length - lead
    y = slid(walk, x, window, length, fill)
    if op.name == "avg_pool2d" and (window.before > 0 or window.after):
        ones = replace(x, value=b.const(np.ones((1, *x.value.type.static_shape[1:3], 1), x.value.dtype)))
        ones = ones if x.head is None else replace(ones, head=np.ones_like(x.head[:, :1, :, :1]))
        value = _average(b, y.value, slid(walk, ones, window, length).value, attrs)
    else:
        value = b.op(op.name, y.value, *(walk.static_part(other.value, None, y) for other in operands[1:]), **attrs)
    y = replace(y, value=value)
    return settled(walk, y if head is None else walk.delays.headed(head, y), op.result.shape[x.axis])


def _average(b: Builder, x: Value, ones: Value, attrs: Attrs) -> Value:
    """The padding over time lies in the ring, so the same window over a stream of ones counts what is real."""
    geometry = {key: attrs[key] for key in ("pad", "stride", "dilation")}

    def total(image: Value) -> Value:
        channels = image.type.static_shape[3]
        weights, bias = np.ones((*attrs["kernel"], channels, 1), image.dtype), np.zeros(channels, accumulator(x.dtype))
        return b.op("depthwise_conv2d", image, b.const(weights), b.const(bias), **geometry)

    return b.cast(rounded_mean(b, total(x), b.pointwise("maximum", total(ones), 1)), x.dtype)


def rounded_mean(b: Builder, total: Value, count: Value) -> Value:
    """As `avg_pool2d` divides."""
    if total.dtype == F32:
        return b.pointwise("div", total, count)
    half = b.pointwise("intdiv", count, 2)
    away = b.pointwise("select", b.pointwise("greater", 0, total), b.op("negate", half), half)
    return b.pointwise("intdiv", b.add(total, away), count)


def transposed_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    if (x := first_stream(operands)) is None or x.axis not in (1, 2):
        return None
    return walk.instead(op.operands, operands, lambda b, values: transposed_as_convolution(b, op, values))


def framing(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """A `take` along time whose constant indices repeat, further on each time: overlapping frames, or upsampling."""
    x, indices = first_stream(operands), op.operands[1].constant
    if x is None or indices is None or indices.dtype == object or x.axis != op.attrs["axis"] or indices.ndim == 0:
        return None
    old = op.operands[0].shape[x.axis]
    if not isinstance(old, int) or not 0 <= indices.min() <= indices.max() < old:
        return None
    rows = indices.reshape(len(indices), -1).astype(np.int64)
    for group in (group for group in range(1, len(rows) // 2 + 1) if len(rows) % group == 0):
        frames = rows.reshape(-1, group * rows.shape[1])
        hop, start = int(frames[1, 0] - frames[0, 0]), int(frames[0].min())
        if hop > 0 and (np.diff(frames, axis=0) == hop).all():
            break
    else:
        return None
    window = Window(int(frames[0].max()) - start + 1, hop, 1, -start, 0)
    count = window.outputs(x.length) - (window.outputs(old) - len(frames))
    return [_framed(walk, x, window, count, indices[:group].astype(np.int64) - start)]


def endless_framing(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """The same on an unbounded axis, where the indices are computed from a range."""
    x, rows = operands[0], progression(op.operands[1])
    if not isinstance(x, Stream) or x.axis != op.attrs["axis"] or not rows or rows.step < 1 or rows.first.min() < 0:
        return None
    start, count = int(rows.first.min()), op.operands[1].shape[0]
    window = Window(int(rows.first.max()) - start + 1, rows.step, 1, -start, 0)
    if not keeps_within(count, window.outputs(x.length)):
        return None
    return [_framed(walk, x, window, count, np.asarray(rows.first - start)[None])]


def _framed(walk: Walk, x: Stream, window: Window, count: Dim, rows: Array) -> Stream:
    """Each of `count` windows gives one element for each row of indices into it."""
    y, b, group = slid(walk, x, window, count), walk.timeline.b, len(rows)
    picks = np.concatenate([rows + window.stride * turn for turn in range(y.timing.chunk)])
    timing = replace(y.timing, chunk=y.timing.chunk * group, skip=y.timing.skip * group)
    return Stream(b.op("take", y.value, b.const(picks, I32), axis=x.axis), x.axis, y.length * group, timing)


def keeps_within(length: Dim, limit: Dim) -> bool:
    """Whether two unbounded lengths grow alike, and the first is never the greater."""
    if not isinstance(length, Length) or not isinstance(limit, Length) or length.rate != limit.rate:
        return False
    gap = limit - length
    return min(gap.table if isinstance(gap, Length) else [gap]) >= 0
