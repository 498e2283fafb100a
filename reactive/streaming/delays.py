"""Delay lines: they keep a stream's past elements, and hand them out on other ticks.

`gather` is the one mechanism behind convolutions, joins and framing. It is told which elements each tick reads, works
out how far back they lie, and makes a ring buffer of just that size. In `x + conv(x)`, with a kernel of 3 and same
padding:

    tick         0    1    2    3
    x            x0   x1   x2   x3
    conv(x)           c0   c1   c2       gathers the last three elements of x
    x, retimed        x0   x1   x2       gathers the last but one, to meet conv(x)

Two requests for the same ring buffer share one. Where the latest chunk holds all that is read, there is none.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from midlevel_tosa import dims, limits
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.ir import I32, Array, Operation, Value
from midlevel_tosa.ops import Trait, definition, maker
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.names import identifier
from reactive.streaming.ticks import Arrival, Ticks, earliest
from reactive.streaming.timeline import Timeline


@dataclass(frozen=True)
class Reading:
    """Turn k reads `count` elements from `first + k * step`. Where asked for, `fill` stands in for those outside."""

    first: int
    count: int
    step: int
    fill: float = 0
    fills_start: bool = False
    fills_end: bool = False


@dataclass
class Delays:
    timeline: Timeline
    _kept: dict[tuple[object, ...], Value] = field(default_factory=dict)

    def gather(self, x: Stream, ticks: Ticks, reading: Reading) -> Value:
        """On each of `ticks`, the elements that `reading` names. They must have arrived, at the same rate."""
        line, b, arrival = self.timeline, self.timeline.b, x.arrival
        source = line.ticks_of(arrival, x.length)
        laps = arrival.period // math.gcd(arrival.period, ticks.period)
        if line.window:
            laps = min(laps, (line.window - 1 + ticks.slack - ticks.offset) // ticks.period + 1)
        arrived = [arrival.arrived(ticks.offset + k * ticks.period) for k in range(laps)]
        behind = [count - reading.first - k * reading.step for k, count in enumerate(arrived)]
        assert min(behind) >= reading.count, "an element is read before it arrives"
        size = max(behind) + -max(behind) % arrival.chunk
        chunk = self.masked(x, reading.fill, reading.fills_start, reading.fills_end)
        lag = ticks.offset - arrival.offset
        if size == arrival.chunk and laps == 1 and lag >= 0 and lag % arrival.period == 0:
            latest = self.resampled(chunk, source, ticks, reading.fill)
            return b.slice(latest, x.axis, size - behind[0], reading.count)
        past = self.history(replace(x, value=chunk), size, reading)
        if laps == 1:
            return line.sampled(b.move_axis(b.slice(past, 0, size - behind[0], reading.count), 0, x.axis), ticks)
        start = b.op("take", b.const(size - np.array(behind), I32), line.turn(ticks, laps), axis=0)
        part = b.op("dynamic_slice", line.sampled(past, ticks), start, axis=0, size=reading.count)
        return b.move_axis(part, 0, x.axis)

    def masked(self, x: Stream, fill: float, at_start: bool = True, at_end: bool = True) -> Value:
        """The chunk, with `fill` in the places that hold no element."""
        b, exists = self.timeline.b, self.timeline.existing(x, at_start, at_end)
        if exists is None:
            return x.value
        shape = [-1 if axis == x.axis else 1 for axis in range(x.value.rank)]
        return b.pointwise("select", b.reshape(exists, shape), x.value, fill)

    def history(self, x: Stream, size: int, reading: Reading, ordered: bool = True) -> Value:
        """On every tick, the last `size` elements, with time on axis 0. The ring turns on after the stream's end."""
        line, chunk = self.timeline, self.timeline.b.move_axis(x.value, x.axis, 0)
        limits.check_tensor((size, *chunk.shape[1:]), limits.MAX_GENERATED)
        initial = np.full((size, *chunk.type.static_shape[1:]), reading.fill if reading.fills_start else 0, chunk.dtype)
        if x.prefix is not None:
            initial[-len(x.prefix) :] = x.prefix[-size:]
        restart = line.first_tick if reading.fills_start or x.prefix is not None else None
        fill = reading.fill if reading.fills_end else None
        turns = line.clock(Ticks(x.arrival.offset, x.arrival.period, line.drain))
        live = line.ticks_of(x.arrival, x.length)
        return self._ring(chunk, initial, turns, line.clock(live), restart, fill, ordered)

    def _ring(
        self,
        chunk: Value,
        initial: Array,
        turns: Value | None,
        live: Value | None,
        restart: Value | None = None,
        fill: float | None = None,
        ordered: bool = True,
    ) -> Value:
        b, key = self.timeline.b, (chunk, initial.shape, initial.tobytes(), turns, live, restart, fill, ordered)
        if key not in self._kept:
            self._kept[key] = b.history(chunk, initial, turns, live, restart, fill, ordered)
            self._kept[key].name = f"{identifier(b.location)}_past"
        return self._kept[key]

    def resampled(self, value: Value, source: Ticks, ticks: Ticks, fill: float = 0) -> Value:
        """A value of the ticks of `source`, on `ticks`. On any that are not among them, it is `fill`."""
        line, b = self.timeline, self.timeline.b
        clock = line.clock(source)
        if clock is line.clock(ticks):
            return value
        if clock:
            value = b.merge(clock, value, b.broadcast(b.const(fill, value.dtype), value.shape))
        return line.sampled(value, ticks)

    def retimed(self, x: Stream, arrival: Arrival, length: Dim | None = None) -> Stream:
        """The same elements, no earlier than they came. `length` may be shorter than the stream's own."""
        length = x.length if length is None else length
        if (arrival, length) == (x.arrival, x.length):
            return x
        ticks = self.timeline.ticks_of(arrival, length)
        b, (narrow, widening) = self.timeline.b, _narrowest(x)
        chunk = self.gather(narrow, ticks, Reading(-arrival.skip, arrival.chunk, arrival.chunk))
        for op, axis in widening:
            with b.at(op.location):
                operands = (chunk if y.constant is None else y for y in op.operands)
                chunk = b.op(op.name, *operands, **definition(op).resized(op, axis, arrival.chunk))
        return Stream(chunk, x.axis, length, arrival)

    def materialized(self, x: Stream, certain: bool = False, aligned: bool = False) -> Stream:
        """With any prefix turned into ordinary chunks.

        If `certain`, each element also waits for the frames that show that it exists.
        """

        def ready(element: int) -> int:
            needed = x.length.frames_for(element + 1) - 1 if certain and isinstance(x.length, Length) else -math.inf
            return int(max(x.arrival.tick(element), needed))

        arrival = earliest(x.arrival.period, x.arrival.chunk, ready, not_before=not_before(x), aligned=aligned)
        return self.retimed(x, arrival)

    def prefixed(self, prefix: Array, x: Stream) -> Stream:
        """With constant elements before it. They have time on axis 0."""
        if not len(prefix):
            return x
        x = self.materialized(x, aligned=True) if x.arrival.skip > 0 else x
        whole = prefix if x.prefix is None else np.concatenate([prefix, x.prefix])
        return Stream(x.value, x.axis, x.length + len(prefix), replace(x.arrival, skip=-len(whole)), whole)

    def joined(self, streams: Sequence[Stream], aligned: bool = False) -> list[Stream] | None:
        """The streams in step, as early as each of them has its elements. None if their lengths differ."""
        length: Dim | None = streams[0].length
        for x in streams:
            length = None if length is None else dims.common(length, x.length)
        if length is None or len({x.arrival.rate for x in streams}) > 1:
            return None
        cycle = dims.period_of(length)
        whole = math.lcm(cycle, *(x.arrival.period for x in streams))
        periods = sorted({whole, *(x.arrival.period for x in streams if x.arrival.period % cycle == 0)})

        def ready(element: int) -> int:
            return max(x.arrival.tick(element) for x in streams)

        rate, first = streams[0].arrival.rate, max(map(not_before, streams))
        options = [earliest(period, int(rate * period), ready, whole // period, first, aligned) for period in periods]
        arrival = min(options, key=lambda option: option.lateness)
        return [self.retimed(x, arrival, length) for x in streams]

    def known_at(self, label: Label) -> int:
        """The tick of the window by which all of it has come."""
        if isinstance(label, Stream):
            assert isinstance(label.length, int)
            return max(label.arrival.tick(label.length - 1), label.arrival.offset)
        return label.ticks.offset if isinstance(label, Final) else 0

    def held(self, x: Final) -> Value:
        """On every tick, its latest value."""
        chunk, clock = self.timeline.b.unsqueeze(x.value, 0), self.timeline.clock(x.ticks)
        return self.timeline.b.squeeze(
            self._ring(chunk, np.zeros(chunk.type.static_shape, chunk.dtype), clock, clock), 0
        )

    def whole(self, label: Label, ticks: Ticks) -> Value:
        """The whole tensor on `ticks`, having waited for them. Only a window can hold a whole stream."""
        line, b = self.timeline, self.timeline.b
        if isinstance(label, Static):
            return line.sampled(label.value, ticks)
        if isinstance(label, Final):
            if label.ticks == ticks or label.value.constant is not None:
                return label.value
            return line.sampled(self.held(label), ticks)
        assert isinstance(label, Stream)
        arrival, length = label.arrival, label.length
        assert isinstance(length, int)
        # Each window fills the buffer exactly once, so it needs no rotating. Transposed twins share one.
        chunk, clock = b.move_axis(label.value, label.axis, 0), line.clock(line.ticks_of(arrival, length))
        size = length + arrival.skip + -(length + arrival.skip) % arrival.chunk
        limits.check_tensor((size, *chunk.shape[1:]), limits.MAX_GENERATED)
        past = self._ring(
            chunk, np.zeros((size, *chunk.type.static_shape[1:]), chunk.dtype), clock, clock, ordered=False
        )
        past = b.slice(past, 0, max(arrival.skip, 0), length + min(arrival.skip, 0))
        past = past if label.prefix is None else b.concat([b.const(label.prefix), past], 0)
        return line.sampled(b.move_axis(past, 0, label.axis), ticks)


def _narrowest(x: Stream) -> tuple[Stream, list[tuple[Operation, int]]]:
    """What a delay line holds for x, such as the int8 behind a sum's int32 term.

    The operations that make x of that come with their results' time axes.
    """
    best, steps = (x, list[tuple[Operation, int]]()), list[tuple[Operation, int]]()
    while x.prefix is None and (op := maker(x.value, Trait.POINTWISE, Trait.RELAYOUT)):
        varying = list({y for y in op.operands if y.constant is None})
        if len(varying) != 1 or (axis := _source_axis(op, varying[0], x.axis)) is None:
            break
        x, steps = replace(x, value=varying[0], axis=axis), [(op, x.axis), *steps]
        best = (x, steps) if x.value.type.nbytes < best[0].value.type.nbytes else best
    return best


def _source_axis(op: Operation, source: Value, axis: int) -> int | None:
    old, new = source.shape, op.result.shape
    if op.name == "reshape":
        fitting = (
            i for i, dim in enumerate(old) if (dim, dims.product(old[:i])) == (new[axis], dims.product(new[:axis]))
        )
        return next(fitting, None)
    if op.name == "transpose":
        return int(op.attrs["perm"][axis])
    return axis if old[axis] == new[axis] and all(y is source or y.shape[axis] == 1 for y in op.operands) else None


def not_before(x: Stream) -> int:
    """A prefix sits in a ring as if it had come one period before the first chunk, and no earlier."""
    return 0 if x.prefix is None else x.arrival.offset - x.arrival.period
