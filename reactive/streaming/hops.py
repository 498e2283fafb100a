"""Overlapping windows. What does not depend on where a window starts is computed once, as an endless stream.

Padding spoils only a window's edges, which are computed again for each window. So is all that follows a layer, such as
a recurrence, that makes every element depend on the start.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops.layout import replaced
from midlevel_tosa.ops.window import WINDOW_OPS, Window, windows
from midlevel_tosa.rewrite import copy
from reactive.streaming.delays import Reading
from reactive.streaming.frames import axis_from, frame_by_frame, resized, static_chunk
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.sliding import slid
from reactive.streaming.timeline import Timeline
from reactive.streaming.timing import Beat, Timing
from reactive.streaming.walk import Walk
from reactive.streaming.windows import first_stream


@dataclass(frozen=True, eq=False, kw_only=True)
class Shared(Stream):
    """For i in `inner`, element i of window j is element j * advance + (i - inner.start) * spacing of the stream.

    A window has `size` elements. Those before and after `inner` are `left` and `right`, on the window's last tick.
    """

    size: int
    inner: range
    advance: int
    spacing: int = 1
    left: Value | None = None
    right: Value | None = None


class HopWalk(Walk):
    def __init__(self, timeline: Timeline, window: int, hop: int) -> None:
        super().__init__(timeline, {})
        self.window, self.hop, self.beat = window, hop, Beat(window - 1, hop, 0)

    def source(self, x: Stream) -> Label:
        return _shared(x, size=self.window, inner=range(self.window), advance=self.hop)

    def result(self, label: Label) -> Label:
        return Final(self.part(label, 0, label.size) if isinstance(label, Shared) else self._final(label), self.beat)

    def _final(self, label: Label) -> Value:
        return self.delays.whole(label, self.beat)

    def part(self, x: Shared, start: int, stop: int) -> Value:
        """Some elements of each window, on its last tick."""
        b, inner, parts = self.timeline.b, x.inner, []
        if x.left and start < inner.start:
            parts.append(b.slice(x.left, x.axis, start, min(stop, inner.start) - start))
        if middle := range(max(start, inner.start), min(stop, inner.stop)):
            reading = Reading((middle.start - inner.start) * x.spacing, (len(middle) - 1) * x.spacing + 1, x.advance)
            parts.append(b.slice(self.delays.gather(x, self.beat, reading), x.axis, 0, len(middle), x.spacing))
        if x.right and stop > inner.stop:
            first = max(start, inner.stop)
            parts.append(b.slice(x.right, x.axis, first - inner.stop, stop - first))
        return b.concat(parts, x.axis)

    def label(self, op: Operation, operands: list[Label]) -> Sequence[Label]:
        b, kinds = self.timeline.b, {type(operand) for operand in operands}
        if kinds <= {Static}:
            return [Static(value) for value in copy(b, op, [operand.value for operand in operands])]
        if Final not in kinds and (shared := self._frame_by_frame(op, operands) or self._sliding(op, operands)):
            return [shared]
        values = copy(b, op, [self.result(operand).value for operand in operands])
        if Shared in kinds and op.name not in WINDOW_OPS:
            self.buffered.append((op, values))
        return [Final(value, self.beat) for value in values]

    def _with_edges(self, y: Shared, compute: Callable[[int, int], Value]) -> Shared:
        left = compute(0, y.inner.start) if y.inner.start else None
        return replace(y, left=left, right=compute(y.inner.stop, y.size) if y.inner.stop < y.size else None)

    def _frame_by_frame(self, op: Operation, operands: list[Label]) -> Shared | None:
        line, streams = self.timeline, [x for x in operands if isinstance(x, Shared)]
        like = streams[0]
        inner = range(max(x.inner.start for x in streams), min(x.inner.stop for x in streams))
        if len({(x.size, x.advance, x.spacing) for x in streams}) > 1 or len(inner) <= like.advance:
            return None

        def aligned(x: Shared) -> Stream:
            return slid(self, x, Window(1, 1, 1, (x.inner.start - inner.start) * x.spacing, 0), like.length)

        try:
            found = frame_by_frame(self, op, [aligned(x) if isinstance(x, Shared) else x for x in operands])
        except Refusal:  # it depends on the position within the window
            return None
        if not found or not isinstance(y := found[0], Stream):
            return None

        def edge(start: int, stop: int) -> Value:
            values = []
            for index, x in enumerate(operands):
                if isinstance(x, Shared):
                    values.append(self.part(x, start, stop))
                    continue
                axis = axis_from(op, index, y.axis)
                value = x.value if axis is None else static_chunk(line, x.value, axis, Timing(chunk=stop - start))
                values.append(line.sampled(value, self.beat))
            return resized(line.b, op, y.axis, values, stop - start)

        return self._with_edges(
            _shared(y, size=like.size, inner=inner, advance=like.advance, spacing=like.spacing), edge
        )

    def _sliding(self, op: Operation, operands: list[Label]) -> Shared | None:
        """If the hop is no multiple of the stride, the stream keeps the elements between, and later layers dilate."""
        x = first_stream(operands)
        if not isinstance(x, Shared) or not (window := _window(op, x.axis)):
            return None
        size, stride, before = op.result.type.static_shape[x.axis], window.stride, window.before
        last = (x.inner.stop + before - window.span) // stride
        inner = range(max(-(-(x.inner.start + before) // stride), 0), min(last + 1, size))
        step = math.gcd(x.advance, stride * x.spacing)
        if len(inner) <= x.advance // step or max(before, window.after) >= window.span:
            return None
        skipped = (inner.start * stride - before - x.inner.start) * x.spacing
        endless = Window(window.kernel, step, window.dilation * x.spacing, -skipped, 0)
        y = slid(self, x, endless, endless.outputs(x.length))
        rest = [self.static_part(other.value, None, y) for other in operands[1:]]
        y = replace(y, value=self._applied(op, x.axis, [y.value, *rest], replace(endless, before=0)))

        def edge(start: int, stop: int) -> Value:
            first, end = start * stride - before, (stop - 1) * stride - before + window.span
            values = [self.part(x, max(first, 0), min(end, x.size)), *map(self._final, operands[1:])]
            return self._applied(op, x.axis, values, replace(window, before=max(-first, 0), after=max(end - x.size, 0)))

        advance, spacing = x.advance // step, stride * x.spacing // step
        return self._with_edges(_shared(y, size=size, inner=inner, advance=advance, spacing=spacing), edge)

    def _applied(self, op: Operation, axis: int, operands: list[Value], window: Window) -> Value:
        """The operation, with another geometry along time."""
        if op.name == "slice":
            changes = {"start": 0, "size": window.outputs(operands[0].shape[axis]), "stride": window.stride}
            attrs = {key: replaced(op.attrs[key], axis, item) for key, item in changes.items()}
        else:
            pad = replaced(replaced(op.attrs["pad"], 2 * axis - 2, window.before), 2 * axis - 1, window.after)
            changes = {"stride": window.stride, "dilation": window.dilation}
            attrs = (
                op.attrs
                | {key: replaced(op.attrs[key], axis - 1, item) for key, item in changes.items()}
                | {"pad": pad}
            )
        return self.timeline.b.op(op.name, *operands, **attrs)


def _window(op: Operation, axis: int) -> Window | None:
    if op.name == "slice":
        return Window(1, op.attrs["stride"][axis], 1, -op.attrs["start"][axis], 0)
    return windows(op)[axis - 1] if op.name in WINDOW_OPS and axis in (1, 2) else None


def _shared(x: Stream, *, size: int, inner: range, advance: int, spacing: int = 1) -> Shared:
    return Shared(x.value, x.axis, x.length, x.timing, size=size, inner=inner, advance=advance, spacing=spacing)
