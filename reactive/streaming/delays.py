"""Moves values from one clock to another. `gather` is the one rule behind windows, joins and framing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from midlevel_tosa import dims, limits
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.ir import I32, Array, Value
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.names import identifier
from reactive.streaming.timeline import Timeline
from reactive.streaming.timing import Beat, Timing, earliest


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

    def gather(self, x: Stream, beat: Beat, reading: Reading) -> Value:
        """On each tick of `beat`, the elements that `reading` names. They must have arrived, at the same rate."""
        line, b, timing = self.timeline, self.timeline.b, x.timing
        source = line.beat(timing, x.length)
        laps = timing.period // math.gcd(timing.period, beat.period)
        if line.window:
            laps = min(laps, (line.window - 1 + beat.slack - beat.offset) // beat.period + 1)
        behind = [timing.arrived(beat.offset + k * beat.period) - reading.first - k * reading.step for k in range(laps)]
        assert min(behind) >= reading.count, "an element is read before it arrives"
        size = max(behind) + -max(behind) % timing.chunk
        chunk = self.masked(x, reading.fill, reading.fills_start, reading.fills_end)
        lag = beat.offset - timing.offset
        if size == timing.chunk and laps == 1 and lag >= 0 and lag % timing.period == 0:
            latest = self.resampled(chunk, source, beat, reading.fill)
            return b.slice(latest, x.axis, size - behind[0], reading.count)
        past = self.history(replace(x, value=chunk), size, reading)
        if laps == 1:
            return line.sampled(b.move_axis(b.slice(past, 0, size - behind[0], reading.count), 0, x.axis), beat)
        start = b.op("take", b.const(size - np.array(behind), I32), line.turn(beat, laps), axis=0)
        part = b.op("dynamic_slice", line.sampled(past, beat), start, axis=0, size=reading.count)
        return b.move_axis(part, 0, x.axis)

    def masked(self, x: Stream, fill: float, at_start: bool = True, at_end: bool = True) -> Value:
        """The chunk, with `fill` in the places that hold no element."""
        b, exists = self.timeline.b, self.timeline.existing(x, at_start, at_end)
        if exists is None:
            return x.value
        shape = [-1 if axis == x.axis else 1 for axis in range(x.value.rank)]
        return b.pointwise("select", b.reshape(exists, shape), x.value, fill)

    def history(self, x: Stream, size: int, reading: Reading) -> Value:
        """On every tick, the last `size` elements, with time on axis 0. The ring turns on after the stream's end."""
        line, chunk = self.timeline, self.timeline.b.move_axis(x.value, x.axis, 0)
        limits.check_tensor((size, *chunk.shape[1:]), limits.MAX_GENERATED)
        initial = np.full((size, *chunk.type.static_shape[1:]), reading.fill if reading.fills_start else 0, chunk.dtype)
        if x.head is not None:
            initial[-len(x.head) :] = x.head[-size:]
        restart = line.first_tick if reading.fills_start or x.head is not None else None
        fill = reading.fill if reading.fills_end else None
        turns, live = line.clock(Beat(x.timing.offset, x.timing.period, line.drain)), line.beat(x.timing, x.length)
        return self._ring(chunk, initial, turns, line.clock(live), restart, fill)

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

    def resampled(self, value: Value, source: Beat, beat: Beat, fill: float = 0) -> Value:
        """A value of the ticks of `source`, on those of `beat`. On any that are not among them, it is `fill`."""
        line, b = self.timeline, self.timeline.b
        clock = line.clock(source)
        if clock is line.clock(beat):
            return value
        if clock:
            value = b.merge(clock, value, b.broadcast(b.const(fill, value.dtype), value.shape))
        return line.sampled(value, beat)

    def retimed(self, x: Stream, timing: Timing, length: Dim | None = None) -> Stream:
        """The same elements, no earlier than they came. `length` may be shorter than the stream's own."""
        length = x.length if length is None else length
        if (timing, length) == (x.timing, x.length):
            return x
        beat = self.timeline.beat(timing, length)
        return Stream(self.gather(x, beat, Reading(-timing.skip, timing.chunk, timing.chunk)), x.axis, length, timing)

    def plain(self, x: Stream, certain: bool = False, aligned: bool = False) -> Stream:
        """Without a head. If `certain`, each element also waits for the frames that show that it exists."""

        def ready(element: int) -> int:
            needed = x.length.frames_for(element + 1) - 1 if certain and isinstance(x.length, Length) else -math.inf
            return int(max(x.timing.tick(element), needed))

        timing = earliest(x.timing.period, x.timing.chunk, ready, not_before=not_before(x), aligned=aligned)
        return self.retimed(x, timing)

    def headed(self, head: Array, x: Stream) -> Stream:
        """With constant elements before it. They have time on axis 0."""
        if not len(head):
            return x
        x = self.plain(x, aligned=True) if x.timing.skip > 0 else x
        whole = head if x.head is None else np.concatenate([head, x.head])
        return Stream(x.value, x.axis, x.length + len(head), replace(x.timing, skip=-len(whole)), whole)

    def joined(self, streams: Sequence[Stream], aligned: bool = False) -> list[Stream] | None:
        """The streams on one timing: the earliest at which each has its elements. None if their lengths differ."""
        length: Dim | None = streams[0].length
        for x in streams:
            length = None if length is None else dims.common(length, x.length)
        if length is None or len({x.timing.rate for x in streams}) > 1:
            return None
        cycle = dims.period_of(length)
        whole = math.lcm(cycle, *(x.timing.period for x in streams))
        periods = sorted({whole, *(x.timing.period for x in streams if x.timing.period % cycle == 0)})

        def ready(element: int) -> int:
            return max(x.timing.tick(element) for x in streams)

        rate, first = streams[0].timing.rate, max(map(not_before, streams))
        options = [earliest(period, int(rate * period), ready, whole // period, first, aligned) for period in periods]
        timing = min(options, key=lambda option: option.lateness)
        return [self.retimed(x, timing, length) for x in streams]

    def known_at(self, label: Label) -> int:
        """The tick of the window by which all of it has come."""
        if isinstance(label, Stream):
            assert isinstance(label.length, int)
            return max(label.timing.tick(label.length - 1), label.timing.offset)
        return label.beat.offset if isinstance(label, Final) else 0

    def held(self, x: Final) -> Value:
        """On every tick, its latest value."""
        chunk, clock = self.timeline.b.unsqueeze(x.value, 0), self.timeline.clock(x.beat)
        return self.timeline.b.squeeze(
            self._ring(chunk, np.zeros(chunk.type.static_shape, chunk.dtype), clock, clock), 0
        )

    def whole(self, label: Label, beat: Beat) -> Value:
        """The whole tensor on the ticks of `beat`, having waited for them. Only a window can hold a whole stream."""
        line, b = self.timeline, self.timeline.b
        if isinstance(label, Static):
            return line.sampled(label.value, beat)
        if isinstance(label, Final):
            if label.beat == beat or label.value.constant is not None:
                return label.value
            return line.sampled(self.held(label), beat)
        timing, length = label.timing, label.length
        assert isinstance(length, int)
        # Each window fills the buffer exactly once, so it needs no rotating. Transposed twins share one.
        chunk, clock = b.move_axis(label.value, label.axis, 0), line.clock(line.beat(timing, length))
        size = length + timing.skip + -(length + timing.skip) % timing.chunk
        limits.check_tensor((size, *chunk.shape[1:]), limits.MAX_GENERATED)
        past = self._ring(
            chunk, np.zeros((size, *chunk.type.static_shape[1:]), chunk.dtype), clock, clock, ordered=False
        )
        past = b.slice(past, 0, max(timing.skip, 0), length + min(timing.skip, 0))
        past = past if label.head is None else b.concat([b.const(label.head), past], 0)
        return line.sampled(b.move_axis(past, 0, label.axis), beat)


def not_before(x: Stream) -> int:
    """A head sits in a ring as if it had come one period before the first chunk, and no earlier."""
    return 0 if x.head is None else x.timing.offset - x.timing.period
