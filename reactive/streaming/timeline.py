"""The clocks of a streamed model, and which elements exist on a tick."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from midlevel_tosa.dims import Dim, Length, T
from midlevel_tosa.errors import NOWHERE, Location, Refusal
from midlevel_tosa.ir import BOOL, I32, Value
from reactive.lus import NodeBuilder
from reactive.streaming.labels import Stream
from reactive.streaming.names import identifier
from reactive.streaming.timing import Beat, Timing
from reactive.words import Word


class NeedsWindow(Refusal):
    """What an endless stream cannot do, and a window can. The way to a window depends on the user's options."""

    def __init__(self, problem: str, alternative: str = "", location: Location = NOWHERE) -> None:
        super().__init__(problem, "Run the model on windows.", location)
        self.alternative = alternative


class Timeline:
    """`window` is the number of frames after which all starts again, or None for an endless stream.

    `drain` ticks without input follow the last frame. A clock is a boolean of every tick, or None for all ticks.
    """

    def __init__(self, b: NodeBuilder, window: int | None, drain: int = 0) -> None:
        self.b, self.window, self.drain = b, window, drain
        self.has_frame = b.variable(b.const(True).type, "has_frame") if drain and not window else None
        """An endless stream's caller says whether a tick has a frame. This must be defined as that input."""
        self._words: dict[Word, Value] = {}
        self._names = {"main": 1}  # each with the last number that was put after it

    def word(self, word: Word, name: str) -> Value:
        if word not in self._words:
            with self.b.at(NOWHERE):
                self._words[word] = self.b.periodic(word)
            self._words[word].name = name
        return self._words[word]

    @property
    def ticks(self) -> int:
        """In one window."""
        assert self.window
        return self.window + self.drain

    @property
    def first_tick(self) -> Value | None:
        return self.word(Word.every(self.ticks), f"first_of_{self.ticks}") if self.window else None

    @cached_property
    def position(self) -> Value:
        """The tick's place in the window."""
        if not self.window:
            raise NeedsWindow("it depends on each frame's position, which is defined only within a fixed length")
        with self.b.at(NOWHERE):
            position = self.b.counter(self.ticks)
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

    def once(self, tick: int) -> Beat:
        """One tick of the window."""
        assert self.window
        return Beat(tick, 1, tick - self.window + 1)

    def slack(self, timing: Timing, length: Dim, lane: int = 0) -> int:
        """The greatest overrun at which this place in a chunk holds an element.

        On an endless stream it is negative if the element comes before the frames that show that it exists.
        """
        if isinstance(length, Length):
            return timing.offset + 1 - length.frames_for(lane - timing.skip + 1)
        assert self.window
        return timing.offset + (length - 1 + timing.skip - lane) // timing.chunk * timing.period - self.window + 1

    def beat(self, timing: Timing, length: Dim) -> Beat:
        """The ticks on which a stream brings some element."""
        slack = self.slack(timing, length)
        if self.window and timing.offset == self.window - 1 + slack:
            return self.once(timing.offset)
        return Beat(timing.offset, timing.period, slack if self.window else max(slack, 0))

    def clock(self, beat: Beat) -> Value | None:
        b, tests = self.b, []
        with b.at(NOWHERE):
            if self.window and beat == self.once(beat.offset) and beat.offset < self.ticks:
                name = f"true_each_{self.ticks}" if beat.offset == self.ticks - 1 else f"tick_{beat.offset + 1}"
                return self.word(Word.every(self.ticks, beat.offset), name)
            if self.window:
                if beat.offset:
                    tests.append(b.pointwise("greater_equal", self.position, beat.offset))
                if beat.period > 1:
                    phase = b.pointwise("rem", self.position, beat.period)
                    tests.append(b.pointwise("equal", phase, beat.offset % beat.period))
            elif beat.offset or beat.period > 1:
                tests.append(
                    self.word(Word.every(beat.period, beat.offset), f"each_{beat.period}_from_{beat.offset + 1}")
                )
            # A flush past the end of the drain must find nothing to do.
            if beat.slack < self.drain or self.has_frame:
                tests.append(b.pointwise("greater_equal", min(beat.slack, self.drain), self.overrun))
            while len(tests) > 1:
                tests.append(b.op("logical_and", tests.pop(0), tests.pop(0)))
        return tests[0] if tests else None

    def sampled(self, value: Value, beat: Beat) -> Value:
        """A value of every tick, on these ticks only."""
        clock = self.clock(beat)
        return self.b.when(clock, value) if clock and value.constant is None else value

    def first_element(self, timing: Timing) -> Value:
        """On every tick of a window: how many elements came before the latest chunk, the skipped ones included."""
        b = self.b
        with b.at(NOWHERE):
            turn = b.sub(self.position, timing.offset)
            return b.mul(b.pointwise("intdiv", turn, timing.period) if timing.period > 1 else turn, timing.chunk)

    def turn(self, beat: Beat, count: int) -> Value:
        """On the beat's ticks: their number, modulo `count`."""
        if self.window:
            return self.sampled(
                self.b.pointwise("rem", self.first_element(Timing(beat.period, beat.offset)), count), beat
            )
        counter = self.b.counter(count * beat.period, lead=beat.offset)
        return self.sampled(self.b.pointwise("intdiv", self.b.sub(counter, beat.offset), beat.period), beat)

    def existing(self, x: Stream, at_start: bool = True, at_end: bool = True) -> Value | None:
        """Which places of each chunk hold an element, or None if all do. `x` must have no negative slack."""
        b, timing, tests = self.b, x.timing, []
        slacks = np.array([self.slack(timing, x.length, lane) for lane in range(timing.chunk)], I32)
        if at_end and slacks[-1] < min(slacks[0], self.drain):
            tests.append(b.pointwise("greater_equal", b.const(slacks), self.overrun))
        if at_start and timing.skip > 0:
            if self.window:
                is_later = b.pointwise("greater", self.position, timing.offset)
            else:
                is_later = self.word(Word(((False, timing.offset + 1),), ((True, 1),)), f"after_{timing.offset + 1}")
            tests.append(b.pointwise("logical_or", b.const(np.arange(timing.chunk) >= timing.skip, BOOL), is_later))
        if not tests:
            return None
        return self.sampled(tests[0] if len(tests) == 1 else b.op("logical_and", *tests), self.beat(timing, x.length))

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
