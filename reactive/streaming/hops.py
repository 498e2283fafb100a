"""Overlapping windows (--hop), which compute what they have in common only once.

Take a convolution of 3 frames with same padding, on windows of 6 frames with a hop of 2:

    frames       x0  x1  x2  x3  x4  x5  x6  x7
    shared           y1  y2  y3  y4  y5  y6        one endless stream, with no padding
    window 0     L   y1  y2  y3  y4  R
    window 1             L   y3  y4  y5  y6  R

The *inner* results do not depend on where a window starts. They are streamed as if time were unbounded, and each window
reads its part from a ring buffer. The *edges* L and R read the window's own padding, so they are computed again on
each window's last tick. Each padded layer widens the edges. Sharing ends where the inner part is no longer than the
hop, or at a layer such as a recurrence, in which every element depends on the start. What follows runs once per window.

The rules are those of `Walk`. Here they get `Shared` operands, and what they ask of `slide` or `instead` is shared.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import Rules, Trait, has
from midlevel_tosa.ops.receptive_field import ReceptiveField
from midlevel_tosa.rewrite import copy
from reactive.streaming.delays import Reading
from reactive.streaming.frames import axis_from, frame_by_frame, resized, static_chunk
from reactive.streaming.labels import Final, Label, Shared, Stream, time_axis
from reactive.streaming.sliding import Sliding
from reactive.streaming.ticks import Arrival, Ticks
from reactive.streaming.timeline import Timeline
from reactive.streaming.walk import Rule, Walk


class HopWalk(Walk):
    def __init__(self, timeline: Timeline, rules: Rules[Rule], window: int, hop: int) -> None:
        super().__init__(timeline, rules)
        self.window, self.hop, self.ends = window, hop, Ticks(window - 1, hop, 0)

    def source(self, x: Stream) -> Label:
        return Shared(x, self.window, range(self.window), self.hop)

    def result(self, label: Label) -> Label:
        return Final(self._whole(label), self.ends)

    def slide(self, op: Operation, operands: list[Label], sliding: Sliding) -> Sequence[Label] | None:
        """If the hop is no multiple of the stride, the stream keeps the elements between, and later layers dilate."""
        x, field = operands[0], sliding.field
        if not isinstance(x, Shared) or time_axis(operands) is None:
            return None
        size, stride, before = op.result.type.static_shape[x.axis], field.stride, field.before
        last = (x.inner.stop + before - field.span) // stride
        inner = range(max(-(-(x.inner.start + before) // stride), 0), min(last + 1, size))
        step = math.gcd(x.advance, stride * x.spacing)
        if len(inner) <= x.advance // step or max(before, field.after) >= field.span:
            return None
        if not sliding.rebuild and (step, x.spacing) != (stride, 1):
            return None
        skipped = (inner.start * stride - before - x.inner.start) * x.spacing
        endless = Sliding(ReceptiveField(field.kernel, step, field.dilation * x.spacing, -skipped, 0), sliding.rebuild)
        (y,) = super().slide(op, [x.stream, *operands[1:]], endless) or ()
        assert isinstance(y, Stream)

        def edge(start: int, stop: int) -> Value:
            first, end = start * stride - before, (stop - 1) * stride - before + field.span
            values = [self._part(x, max(first, 0), min(end, x.size)), *map(self._whole, operands[1:])]
            padded = replace(field, before=max(-first, 0), after=max(end - x.size, 0))
            return sliding.build(self.timeline.b, op, values, padded)

        return [_with_edges(Shared(y, size, inner, x.advance // step, stride * x.spacing // step), edge)]

    def _frame_by_frame(self, op: Operation, operands: list[Label]) -> Sequence[Label] | None:
        line, shared = self.timeline, [x for x in operands if isinstance(x, Shared)]
        if not shared or any(isinstance(x, Final) for x in operands):
            return None
        like, inner = shared[0], range(max(x.inner.start for x in shared), min(x.inner.stop for x in shared))
        if len({(x.size, x.advance, x.spacing) for x in shared}) > 1 or len(inner) <= like.advance:
            return None

        def aligned(x: Shared) -> Stream:
            shift = ReceptiveField(1, 1, 1, (x.inner.start - inner.start) * x.spacing, 0)
            return self.slider.read(x.stream, shift, like.stream.length)

        try:
            found = frame_by_frame(self.delays, op, [aligned(x) if isinstance(x, Shared) else x for x in operands])
        except Refusal:  # it depends on the position within the window
            return None
        if not found or not isinstance(y := found[0], Stream):
            return None

        def edge(start: int, stop: int) -> Value:
            values = []
            for index, x in enumerate(operands):
                if isinstance(x, Shared):
                    values.append(self._part(x, start, stop))
                    continue
                axis = axis_from(op, index, y.axis)
                value = x.value if axis is None else static_chunk(line, x.value, axis, Arrival(chunk=stop - start))
                values.append(line.sampled(value, self.ends))
            return resized(line.b, op, y.axis, values, stop - start)

        return [_with_edges(Shared(y, like.size, inner, like.advance, like.spacing), edge)]

    def _once(self, op: Operation, operands: list[Label]) -> Sequence[Label]:
        values = copy(self.timeline.b, op, [self._whole(operand) for operand in operands])
        # A convolution or a pool gets here when too little of it is shared, which is no cause for a warning.
        if any(isinstance(operand, Shared) for operand in operands) and not has(op, Trait.SLIDING):
            self.buffered.append((op, values))
        return [Final(value, self.ends) for value in values]

    def _whole(self, label: Label) -> Value:
        return self._part(label, 0, label.size) if isinstance(label, Shared) else self.delays.whole(label, self.ends)

    def _part(self, x: Shared, start: int, stop: int) -> Value:
        """Some elements of each window, on its last tick."""
        b, inner, parts = self.timeline.b, x.inner, []
        if x.left and start < inner.start:
            parts.append(b.slice(x.left, x.axis, start, min(stop, inner.start) - start))
        if middle := range(max(start, inner.start), min(stop, inner.stop)):
            reading = Reading((middle.start - inner.start) * x.spacing, (len(middle) - 1) * x.spacing + 1, x.advance)
            parts.append(b.slice(self.delays.gather(x.stream, self.ends, reading), x.axis, 0, len(middle), x.spacing))
        if x.right and stop > inner.stop:
            first = max(start, inner.stop)
            parts.append(b.slice(x.right, x.axis, first - inner.stop, stop - first))
        return b.concat(parts, x.axis)


def _with_edges(y: Shared, compute: Callable[[int, int], Value]) -> Shared:
    left = compute(0, y.inner.start) if y.inner.start else None
    return replace(y, left=left, right=compute(y.inner.stop, y.size) if y.inner.stop < y.size else None)
