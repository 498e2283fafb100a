"""Slides a receptive field along a stream, as convolutions, pools, slices and framing do.

Output n can be computed on the tick that brings the last element of its field. A kernel of 3 with a stride of 2 and
one element of padding on each side reads:

    tick        0     1         2     3           4     after the end
    input       x0    x1        x2    x3          x4
    read              0 x0 x1         x1 x2 x3          x3 x4 0

So the result is a stream of its own, on every second tick from tick 1. The padding is never a stream: the ring buffer
starts out with it, and takes more of it in while it drains.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, at, period_of
from midlevel_tosa.ir import I32, Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.receptive_field import ReceptiveField
from midlevel_tosa.rewrite import copy
from reactive.streaming.delays import Delays, Reading, not_before
from reactive.streaming.frames import axis_from, frame_by_frame, static_part
from reactive.streaming.labels import Final, Label, Stream, as_prefix, prefix_of
from reactive.streaming.margins import Margins, Padded
from reactive.streaming.ticks import earliest


@dataclass(frozen=True)
class Sliding:
    """How an operation slides along the time axis of its first operand. It is all that a rule has to say."""

    field: ReceptiveField
    rebuild: Callable[[Builder, list[Value], ReceptiveField], Value] | None = None
    """Builds the operation on these operands with another stride, dilation and padding along time. One that has no
    padding, and takes any length as it is, can do without. --hop then shares it only if its field can stay."""
    fill: float | None = 0
    """The input value that the padding stands for. If there is none, `without_padding` is needed."""
    without_padding: Callable[[Stream, Value, Callable[[Stream], Value]], Value] | None = None
    """Computes a chunk of results in which the padding takes no part. It gets the input, what the chunk reads of it
    with zeros for padding, and a function that reads any other stream in the same way."""
    length: Dim | None = None
    """That of the result, if it ends sooner than the field alone would have it."""

    def build(self, b: Builder, op: Operation, operands: list[Value], field: ReceptiveField) -> Value:
        return self.rebuild(b, operands, field) if self.rebuild else copy(b, op, operands)[0]


class Slider:
    def __init__(self, delays: Delays) -> None:
        self.delays, self.timeline = delays, delays.timeline
        self._padded: dict[Stream, Padded] = {}
        """The streams that are another with margins."""

    def slide(self, op: Operation, x: Stream, statics: list[Value], sliding: Sliding) -> list[Label] | None:
        """The operation on a stream and its further, static operands."""
        line, b, field, fill = self.timeline, self.timeline.b, sliding.field, sliding.fill
        length = field.outputs(x.length) if sliding.length is None else sliding.length
        if fill is None and not sliding.without_padding and (field.before > 0 or field.after):
            return None
        if x.prefix is None and field.before >= field.span and fill is not None:
            padding = np.full(x.value.type.with_dim(x.axis, field.before).static_shape, fill, x.value.dtype)
            x, field = self.delays.prefixed(np.moveaxis(padding, x.axis, 0), x), replace(field, before=0)
        # Outputs that read only constants are computed now, and become the result's prefix. So a stack of layers with
        # all its padding in front is not delayed by it.
        known, prefix = 0 if x.prefix is None else (field.before + len(x.prefix) - field.span) // field.stride + 1, None
        known = min(known, length - 1) if isinstance(length, int) else known
        if field.after and x.prefix is not None and at(x.length, 1) < len(x.prefix):
            known = 0  # a short stream ends within its prefix, and the right padding then takes the rest's place
        if known > 0 and op.result.shape[x.axis] != 1 and all(other.constant is not None for other in statics):
            first = sliding.build(b, op, [prefix_of(b, x), *statics], replace(field, after=0))
            prefix = as_prefix(first, x.axis)[:known]
            field, length = replace(field, before=field.before - known * field.stride), length - known
        y = self.read(x, field, length, fill or 0)
        if sliding.without_padding and (field.before > 0 or field.after):
            value = sliding.without_padding(x, y.value, lambda other: self.read(other, field, length).value)
        else:
            operands = [y.value, *(static_part(line, other, None, y) for other in statics)]
            value = sliding.build(b, op, operands, replace(field, before=0, after=0))
        y = replace(y, value=value)
        y = y if prefix is None else self.delays.prefixed(prefix, y)
        return self._as_final(y) if op.result.shape[x.axis] == 1 else [y]

    def _as_final(self, y: Stream) -> list[Label] | None:
        """A time axis that has shrunk to one element is gone."""
        line = self.timeline
        if line.window is None and y.arrival.chunk > 1:
            return None
        y = self.delays.materialized(y, certain=True)
        return [Final(line.b.slice(y.value, y.axis, y.arrival.skip, 1), line.ticks_of(y.arrival, y.length))]

    def read(self, x: Stream, field: ReceptiveField, length: Dim, fill: float = 0) -> Stream:
        """A stream of `length` outputs. Its value is not their chunk yet, but the padded input that the chunk reads."""
        if x in self._padded and field.before <= 0 and not field.after:
            return self._read_past_the_ends(self._padded[x], field, length)
        if field.after and not self._is_prefix_certain(x):
            x = self.delays.materialized(x, certain=True)
        arrival, shared = x.arrival, math.gcd(x.arrival.chunk, field.stride)
        period = arrival.period * field.stride // shared
        # Every chunk must stand alike to the stream's end. T/2*2 grows by two elements on every second frame, so they
        # come in pairs, although their source comes one by one.
        turns = math.lcm(period, period_of(length)) // period
        arrival = earliest(
            period * turns,
            arrival.chunk // shared * turns,
            lambda output: x.arrival.tick(output * field.stride - field.before + field.span - 1),
            not_before=not_before(x),
            end=at(length, 0) if turns > 1 else 0,
        )
        first, count = -arrival.skip * field.stride - field.before, (arrival.chunk - 1) * field.stride + field.span
        reading = Reading(first, count, arrival.chunk * field.stride, fill, field.before > 0, field.after > 0)
        return Stream(self.delays.gather(x, self.timeline.ticks_of(arrival, length), reading), x.axis, length, arrival)

    def _is_prefix_certain(self, x: Stream) -> bool:
        """Whether it has a prefix that one frame leaves whole, and no element comes before it is known to exist."""
        if x.prefix is None or isinstance(x.length, int):
            return x.prefix is not None
        return x.length.at(1) >= len(x.prefix) and self.timeline.slack(x.arrival, x.length, x.arrival.chunk - 1) >= 0

    def with_margins(self, x: Stream, margins: Margins, length: Dim | None = None) -> Stream:
        """`x`, padded with its own elements. That lags by the left margin, so `read` goes back to `x` instead.

        A `length` cuts the right margin short.
        """
        found = Padded(x if x.prefix is None else self.delays.materialized(x), margins)
        length = x.length + len(margins.before) + len(margins.after) if length is None else length
        y = self._read_past_the_ends(found, ReceptiveField(1, 1, 1, 0, 0), length)
        self._padded[y] = found
        return y

    def cropped(self, x: Stream, length: Dim) -> Stream | None:
        """The start of a stream with margins, which keeps them."""
        found = self._padded.get(x)
        return self.with_margins(found.source, found.margins, length) if found else None

    def before_padding(self, op: Operation, operands: list[Label]) -> list[Label] | None:
        """What treats every frame alike moves ahead of such padding, which so stays next to the layer that reads it."""
        streams = {index: x for index, x in enumerate(operands) if isinstance(x, Stream)}
        if not streams or not all(x in self._padded for x in streams.values()):
            return None
        first, like = next(iter(streams.items()))
        axis, margins = definition(op).axis(op, first, like.axis), {self._padded[x].margins for x in streams.values()}
        if axis is None or len(margins) > 1 or any(x.length != like.length for x in streams.values()):
            return None
        for index, other in enumerate(op.operands):
            if index not in streams and (along := axis_from(op, index, axis)) is not None and other.shape[along] != 1:
                return None
        sources = [self._padded[x].source if isinstance(x, Stream) else x for x in operands]
        results = frame_by_frame(self.delays, op, sources)
        return (
            [self.with_margins(y, margins.pop(), like.length)]
            if results and isinstance(y := results[0], Stream)
            else None
        )

    def _read_past_the_ends(self, found: Padded, field: ReceptiveField, length: Dim) -> Stream:
        """Reads a field wide enough to hold what the margins copy. The same field over ones shows the ends."""
        x, before, after, b = found.source, found.margins.before, found.margins.after, self.timeline.b
        span, stride, left = field.span, field.stride, len(before) + field.before
        starts = range(-field.before, len(before), stride)
        ahead = max([0] + [max(before[start : start + span]) - (start + span - 1 - len(before)) for start in starts])
        back = max(0, len(after) + max(after) - span + 1) if after else 0
        wide = ReceptiveField(back + span + ahead, stride, 1, left + back, len(after))
        y = self.read(x, wide, length)
        ones = Stream(b.const(np.ones(x.arrival.chunk, I32)), 0, x.length, x.arrival)
        exists = b.pointwise("greater", self.read(ones, wide, length).value, 0)
        count = y.value.type.static_shape[x.axis]
        places, wanted = b.const(np.arange(count), I32), b.const(np.arange(back, count - ahead), I32)
        picks = wanted
        for copies, sign, reduction in ((before[::-1], -1, "reduce_min"), (after, 1, "reduce_max")):
            if copies:
                end = b.op(reduction, b.pointwise("select", exists, places, count if sign < 0 else -1), axis=0)
                beyond = b.mul(b.sub(wanted, end), sign)
                inward = b.op("take", b.const([0, *copies], I32), beyond, axis=0)  # `take` clamps its indices
                picks = b.pointwise("select", b.pointwise("greater", beyond, 0), b.sub(end, b.mul(inward, sign)), picks)
        return replace(y, value=b.op("take", y.value, picks, axis=x.axis))
