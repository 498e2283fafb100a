"""A window that slides along a stream, or along one that is padded with its own frames."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from midlevel_tosa.dims import Dim, period_of
from midlevel_tosa.ir import I32, Operation
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.window import Window
from reactive.streaming.delays import Reading, not_before
from reactive.streaming.frames import axis_from, frame_by_frame
from reactive.streaming.labels import Label, Stream
from reactive.streaming.margins import Margins, Padded
from reactive.streaming.timing import earliest

if TYPE_CHECKING:
    from reactive.streaming.walk import Walk


def slid(walk: Walk, x: Stream, window: Window, length: Dim, fill: float = 0) -> Stream:
    """A stream of `length` outputs. Its value is not their chunk yet, but the padded input that the chunk reads."""
    if x in walk.padded and window.before <= 0 and not window.after:
        return _slid_past_the_ends(walk, walk.padded[x], window, length)
    if window.after and not _is_head_certain(walk, x):
        x = walk.delays.plain(x, certain=True)
    timing, shared = x.timing, math.gcd(x.timing.chunk, window.stride)
    period = timing.period * window.stride // shared
    # Every chunk must stand alike to the stream's end. T/2*2 grows by two elements on every second frame, so they
    # come in pairs, although their source comes one by one.
    turns = math.lcm(period, period_of(length)) // period
    timing = earliest(
        period * turns,
        timing.chunk // shared * turns,
        lambda output: x.timing.tick(output * window.stride - window.before + window.span - 1),
        not_before=not_before(x),
    )
    first, count = -timing.skip * window.stride - window.before, (timing.chunk - 1) * window.stride + window.span
    reading = Reading(first, count, timing.chunk * window.stride, fill, window.before > 0, window.after > 0)
    return Stream(walk.delays.gather(x, walk.timeline.beat(timing, length), reading), x.axis, length, timing)


def _is_head_certain(walk: Walk, x: Stream) -> bool:
    """Whether it has a head that even one frame leaves whole, and no element comes before it is known to exist."""
    if x.head is None or isinstance(x.length, int):
        return x.head is not None
    return x.length.at(1) >= len(x.head) and walk.timeline.slack(x.timing, x.length, x.timing.chunk - 1) >= 0


def padded(walk: Walk, x: Stream, margins: Margins) -> Stream:
    """As a stream of its own it lags by the left margin, so the windows that slide along it read `x` instead."""
    found = Padded(x if x.head is None else walk.delays.plain(x), margins)
    y = _slid_past_the_ends(walk, found, Window(1, 1, 1, 0, 0), x.length + len(margins.before) + len(margins.after))
    walk.padded[y] = found
    return y


def before_padding(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """What treats every frame alike moves ahead of such padding, which so stays next to the window that reads it."""
    streams = {index: x for index, x in enumerate(operands) if isinstance(x, Stream)}
    if not streams or not all(x in walk.padded for x in streams.values()):
        return None
    first, like = next(iter(streams.items()))
    axis, margins = definition(op).axis(op, first, like.axis), {walk.padded[x].margins for x in streams.values()}
    if axis is None or len(margins) > 1 or any(x.length != like.length for x in streams.values()):
        return None
    for index, other in enumerate(op.operands):
        if index not in streams and (along := axis_from(op, index, axis)) is not None and other.shape[along] != 1:
            return None
    results = frame_by_frame(walk, op, [walk.padded[x].source if isinstance(x, Stream) else x for x in operands])
    return [padded(walk, y, margins.pop())] if results and isinstance(y := results[0], Stream) else None


def _slid_past_the_ends(walk: Walk, found: Padded, window: Window, length: Dim) -> Stream:
    """Reads a window wide enough to hold what the margins copy. The same window over ones shows where the ends are."""
    x, before, after, b = found.source, found.margins.before, found.margins.after, walk.timeline.b
    span, stride, lead = window.span, window.stride, len(before) + window.before
    starts = range(-window.before, len(before), stride)
    ahead = max([0] + [max(before[start : start + span]) - (start + span - 1 - len(before)) for start in starts])
    back = max(0, len(after) + max(after) - span + 1) if after else 0
    wide = Window(back + span + ahead, stride, 1, lead + back, len(after))
    y = slid(walk, x, wide, length)
    ones = Stream(b.const(np.ones(x.timing.chunk, I32)), 0, x.length, x.timing)
    exists, count = b.pointwise("greater", slid(walk, ones, wide, length).value, 0), y.value.type.static_shape[x.axis]
    places, wanted = b.const(np.arange(count), I32), b.const(np.arange(back, count - ahead), I32)
    picks = wanted
    for copies, sign, reduction in ((before[::-1], -1, "reduce_min"), (after, 1, "reduce_max")):
        if copies:
            end = b.op(reduction, b.pointwise("select", exists, places, count if sign < 0 else -1), axis=0)
            beyond = b.mul(b.sub(wanted, end), sign)
            inward = b.op("take", b.const([0, *copies], I32), beyond, axis=0)  # `take` clamps its indices
            picks = b.pointwise("select", b.pointwise("greater", beyond, 0), b.sub(end, b.mul(inward, sign)), picks)
    return replace(y, value=b.op("take", y.value, picks, axis=x.axis))
