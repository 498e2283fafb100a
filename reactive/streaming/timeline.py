"""The timeline of a streamed model: it turns sets of ticks into lus clocks, and tells which elements exist on a tick.

Each frame is one tick. A layer that looks ahead still owes results after the last frame, so further ticks without
input *drain* it. A tick's *overrun* is how far it lies past the last frame. With windows of 4 frames and a drain of 2:

    frame        x0  x1  x2  x3  .   .   x0  x1  ...
    position     0   1   2   3   4   5   0   1
    overrun     -3  -2  -1   0   1   2  -3  -2

One counter, the position, gives every clock of a window, and all state restarts where it is 0. An endless stream has
no position. Its clocks are periodic words, its overrun is 0 as long as frames come, and only a flush drains it.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from midlevel_tosa.dims import Dim, Length, T
from midlevel_tosa.errors import NOWHERE, Location, Refusal
from midlevel_tosa.ir import BOOL, I32, I64, Value
from reactive.lus import NodeBuilder
from reactive.lus.words import PeriodicWord
from reactive.streaming.labels import Stream
from reactive.streaming.names import identifier
from reactive.streaming.ticks import Arrival, Ticks


class NeedsWindow(Refusal):
    """What an endless stream cannot do, and a window can. The way to a window depends on the user's options."""

    def __init__(self, problem: str, alternative: str = "", location: Location = NOWHERE) -> None:
        super().__init__(problem, "Run the model on windows.", location)
        self.alternative = alternative


class Timeline:
    """`window` is the number of frames after which all starts again, or None for an endless stream.

    `drain` ticks without input follow the last frame. A clock is a boolean of every tick, or None for all ticks.
    """

    def __init__(self, b: NodeBuilder, window: int | None, drain: int = 0, compensates: bool = True) -> None:
        self.b, self.window, self.drain, self.compensates = b, window, drain, compensates
        self.has_frame = b.variable(b.const(True).type, "has_frame") if drain and not window else None
        """An endless stream's caller says whether a tick has a frame. This must be defined as that input."""
        self.limits: list[tuple[int, Location]] = []
        """The most frames for which some layer has a result."""
        self.warnings: list[str] = []
        """What a rule had to guess."""
        self._words: dict[PeriodicWord, Value] = {}
        self._indices: dict[Arrival, Value] = {}
        self._names = {"main": 1}  # each with the last number that was put after it

    def limit(self, length: Dim, size: int) -> None:
        """Notes that the layer being built has no result once an endless stream's `length` exceeds `size`."""
        assert isinstance(length, Length)
        self.limits.append((length.frames_for(size + 1) - 1, self.b.location))

    def word(self, word: PeriodicWord, name: str) -> Value:
        if word not in self._words:
            with self.b.at(NOWHERE):
                self._words[word] = self.b.periodic(word)
            self._words[word].name = name
        return self._words[word]

    @property
    def ticks_per_window(self) -> int:
        assert self.window
        return self.window + self.drain

    @property
    def first_tick(self) -> Value | None:
        if not self.window:
            return None
        return self.word(PeriodicWord.every(self.ticks_per_window), f"first_of_{self.ticks_per_window}")

    @cached_property
    def position(self) -> Value:
        """The tick's place in the window."""
        if not self.window:
            raise NeedsWindow("it depends on each frame's position, which is defined only within a fixed length")
        with self.b.at(NOWHERE):
            position = self.b.counter(self.ticks_per_window)
        position.name = "position"
        return position

    @cached_property
    def overrun(self) -> Value:
        """Without a window it is 0 as long as frames come, and stops growing just past the drain."""
        b = self.b
        with b.at(NOWHERE):
            if self.window:
                return b.sub(self.position, self.window - 1)
            assert self.has_frame
            before = b.fby(b.const(self.drain, I32), name="overrun")  # a stream without frames has nothing to drain
            now = b.pointwise("select", self.has_frame, 0, b.add(b.pointwise("minimum", before, self.drain), 1))
            b.feed(before, now)
            return now

    @property
    def is_draining(self) -> Value:
        """Whether another tick without input is to follow this one."""
        past_the_end = self.b.pointwise("greater_equal", self.overrun, 0 if self.window else 1)
        return self.b.op("logical_and", past_the_end, self.b.pointwise("greater", self.drain, self.overrun))

    def spans(self, length: Dim) -> bool:
        """Whether an axis of this length has one element for each frame."""
        return length == (self.window or T)

    def once(self, tick: int) -> Ticks:
        """One tick of the window."""
        assert self.window
        return Ticks(tick, 1, tick - self.window + 1)

    def slack(self, arrival: Arrival, length: Dim, lane: int = 0) -> int:
        """The greatest overrun at which this place in a chunk holds an element.

        On an endless stream it is negative if the element comes before the frames that show that it exists.
        """
        if isinstance(length, Length):
            return arrival.offset + 1 - length.frames_for(lane - arrival.skip + 1)
        assert self.window
        return arrival.offset + (length - 1 + arrival.skip - lane) // arrival.chunk * arrival.period - self.window + 1

    def ticks_of(self, arrival: Arrival, length: Dim) -> Ticks:
        """The ticks on which a stream brings some element."""
        slack = self.slack(arrival, length)
        if self.window and arrival.offset == self.window - 1 + slack:
            return self.once(arrival.offset)
        return Ticks(arrival.offset, arrival.period, slack if self.window else max(slack, 0))

    def clock(self, ticks: Ticks) -> Value | None:
        b, tests = self.b, []
        with b.at(NOWHERE):
            if self.window and ticks == self.once(ticks.offset) and ticks.offset < self.ticks_per_window:
                is_last = ticks.offset == self.ticks_per_window - 1
                name = f"true_each_{self.ticks_per_window}" if is_last else f"tick_{ticks.offset + 1}"
                return self.word(PeriodicWord.every(self.ticks_per_window, ticks.offset), name)
            if self.window:
                if ticks.offset:
                    tests.append(b.pointwise("greater_equal", self.position, ticks.offset))
                if ticks.period > 1:
                    phase = b.pointwise("rem", self.position, ticks.period)
                    tests.append(b.pointwise("equal", phase, ticks.offset % ticks.period))
            elif word := self._every(ticks.period, ticks.offset):
                tests.append(word)
            # A flush past the end of the drain must find nothing to do.
            if ticks.slack < self.drain or self.has_frame:
                tests.append(b.pointwise("greater_equal", min(ticks.slack, self.drain), self.overrun))
            while len(tests) > 1:
                tests.append(b.op("logical_and", tests.pop(0), tests.pop(0)))
        return tests[0] if tests else None

    def sampled(self, value: Value, ticks: Ticks) -> Value:
        """A value of every tick, on these ticks only."""
        clock = self.clock(ticks)
        return self.b.when(clock, value) if clock and value.constant is None else value

    def first_element(self, arrival: Arrival) -> Value:
        """On every tick of a window: how many elements came before the latest chunk, the skipped ones included."""
        b = self.b
        with b.at(NOWHERE):
            turn = b.sub(self.position, arrival.offset)
            return b.mul(b.pointwise("intdiv", turn, arrival.period) if arrival.period > 1 else turn, arrival.chunk)

    def index(self, arrival: Arrival) -> Value:
        """On every tick: the index in its stream of the latest chunk's first element. In 64 bits it never wraps."""
        b = self.b
        if self.window:
            return b.cast(b.sub(self.first_element(arrival), arrival.skip), I64)
        if arrival not in self._indices:
            with b.at(NOWHERE):
                before = b.fby(b.const(-arrival.chunk - arrival.skip, I64), name="position")
                now = b.add(before, arrival.chunk)
                if clock := self._every(arrival.period, arrival.offset):
                    now = b.op("select", clock, now, before)
            b.feed(before, now)
            self._indices[arrival] = now
        return self._indices[arrival]

    def _every(self, period: int, offset: int) -> Value | None:
        if (period, offset) == (1, 0):
            return None
        return self.word(PeriodicWord.every(period, offset), f"each_{period}_from_{offset + 1}")

    def turn(self, ticks: Ticks, count: int) -> Value:
        """On these ticks: their number, modulo `count`."""
        if self.window:
            return self.sampled(
                self.b.pointwise("rem", self.first_element(Arrival(ticks.period, ticks.offset)), count), ticks
            )
        counter = self.b.counter(count * ticks.period, lead=ticks.offset)
        return self.sampled(self.b.pointwise("intdiv", self.b.sub(counter, ticks.offset), ticks.period), ticks)

    def existing(self, x: Stream, at_start: bool = True, at_end: bool = True) -> Value | None:
        """Which places of each chunk hold an element, or None if all do. `x` must have no negative slack."""
        b, arrival, tests = self.b, x.arrival, []
        slacks = np.array([self.slack(arrival, x.length, lane) for lane in range(arrival.chunk)], I32)
        if at_end and slacks[-1] < min(slacks[0], self.drain):
            tests.append(b.pointwise("greater_equal", b.const(slacks), self.overrun))
        if at_start and arrival.skip > 0:
            if self.window:
                is_later = b.pointwise("greater", self.position, arrival.offset)
            else:
                is_later = self.word(
                    PeriodicWord(((False, arrival.offset + 1),), ((True, 1),)), f"after_{arrival.offset + 1}"
                )
            tests.append(b.pointwise("logical_or", b.const(np.arange(arrival.chunk) >= arrival.skip, BOOL), is_later))
        if not tests:
            return None
        return self.sampled(
            tests[0] if len(tests) == 1 else b.op("logical_and", *tests), self.ticks_of(arrival, x.length)
        )

    def restarting(self, arguments: list[Value], body: Callable[[NodeBuilder, list[Value]], Value]) -> Value:
        """An instance of a node whose memory starts afresh with each window."""
        inner = NodeBuilder()
        inner.location = self.b.location
        result = body(inner, [inner.argument(value.type, "x") for value in arguments])
        return self.b.instance(inner.node(self.node_name(inner.location), [result]), arguments, self.first_tick)[0]

    def node_name(self, location: Location) -> str:
        name = stem = identifier(location)
        while name in self._names:
            self._names[stem] += 1
            name = f"{stem}_{self._names[stem]}"
        self._names[name] = 1
        return name
