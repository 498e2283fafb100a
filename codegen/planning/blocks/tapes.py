"""Delay lines for blocks. A *tape* holds the past and the block's new rows side by side, so that the line's contents on
successive ticks are overlapping windows of one array. With a line of 4 and a block of 3:

    | . . p p p p a b c . . . |        tick 0 reads p p p a, tick 1 reads p p a b, and tick 2 reads p a b c
          ^ start

A long line's tape lies in the state. `start` moves on with each block, and the past is copied back to the front only
once it has moved by its own length. A line that is no longer than a block keeps only its past in the state, and its
tape is scratch memory, which stays in the cache from layer to layer.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from codegen.planning.blocks.clocks import Clock
from codegen.planning.blocks.tally import ZERO, Cursor, Tally, chosen, computed
from codegen.tasks.tree import Control, Item, Rows, Task
from codegen.tasks.views import Counter, View
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I32, Array, Operation, Value
from midlevel_tosa.ops.control import CONDITION
from reactive.machine.ir import line_guards

Keep = Callable[[str, Array], View]
"""Adds a field to the state."""


class Tape:
    def __init__(self, line: Operation, tally: Tally, readers: list[Clock], keep: Keep) -> None:
        """`readers` are the clocks of the stages that take all their windows at once."""
        self.line, self.tally, (self.turns, self.live) = line, tally, line_guards(line)
        self.clock, initial = tally.clocks[self.turns], line.attrs["initial"]
        self.length, self.chunk = len(initial), line.operands[0].type.static_shape[0]
        self.rows = self.clock.rows(tally.most_ticks)
        # Rows that are not in use have windows too, which may reach past the new ones.
        turns = max([self.rows, *(self._latest_first(clock) + self._span(clock) for clock in readers)])
        size = self.length + self.chunk * turns
        self.rewinding: list[Item] = []
        """What must come first in each block."""
        self.start: View | None = None
        if self.length <= self.chunk * self.rows:
            self.past, self.view = keep(line.attrs["name"], initial), View.new(line.result.type.with_dim(0, size))
            return
        room = np.broadcast_to(initial[-1:], (size - 1, *initial.shape[1:]))
        whole = keep(line.attrs["name"], np.concatenate([initial, room]))
        self.past, self.start = whole.sliced(0, 0, self.length), keep(f"{line.attrs['name']}_start", np.zeros((), I32))
        is_due, rewind = View.new(CONDITION), list[Item]()
        latest = _moved(self.past, chosen(rewind, self.start, self.length + self.chunk * self.rows), 1)
        rewind += [Task.copy(latest, self.past, line.location), Task.copy(ZERO, self.start)]
        self.rewinding = computed(lambda b, n: b.pointwise("greater_equal", n, self.length), self.start, into=is_due)
        self.rewinding.append(Control("if", [rewind, []], [is_due]))
        self.view = _moved(whole.sliced(0, 0, size), chosen(self.rewinding, self.start, self.length), 1)

    def _latest_first(self, clock: Clock) -> int:
        """The most turns that the line can have made by a clock's first tick in a block."""
        return 1 if clock is self.clock or not clock.guard else self.rows

    def _span(self, clock: Clock) -> int:
        return (clock.rows(self.tally.most_ticks) - 1) * (clock.spacing(self.clock) or 0)

    def append(self, chunks: View) -> list[Item]:
        """Adds the block's stack of chunks."""
        location, count, block = self.line.location, self.tally.count(self.turns), list[Item]()
        new = self.view.sliced(0, self.length, self.rows * self.chunk).reshaped(chunks.shape)
        assert new
        block.append(replace(Task.copy(chunks, new, location), rows=Rows(self.tally.rows(self.clock), self.rows)))
        if self.live != self.turns:  # a flush turns the line without a chunk
            is_short, first = View.new(CONDITION), self.view.sliced(0, self.length, self.chunk)
            block += computed(_greater, count, self.tally.count(self.live), into=is_short)
            fill = View.of(np.full((1,) * len(first.shape), self.line.attrs["fill"], first.dtype))
            block.append(Control("if", [[Task.copy(fill.broadcast(first.shape), first, location)], []], [is_short]))
        if self.start:
            return block + computed(
                lambda b, at, n: b.add(at, b.mul(n, self.chunk)), self.start, count, into=self.start
            )
        block.append(Task.copy(self.past, self.view.sliced(0, 0, self.length), location))
        block.append(Task.copy(self._after(chosen(block, count, self.rows + 1)), self.past, location))
        return block

    def window(self, cursor: Cursor) -> View:
        """The line's contents on the cursor's tick."""
        return self._after(cursor.turns(self.turns, self.rows))

    def windows(self, first: Cursor) -> View | None:
        """The same as a stack, for the clock of a cursor on its first row. None if they are not evenly spaced."""
        clock = first.clock
        if (spacing := clock.spacing(self.clock)) is None:
            return None
        window, rows = (
            self._after(first.turns(self.turns, self._latest_first(clock))),
            clock.rows(self.tally.most_ticks),
        )
        stride = spacing * self.chunk * window.strides[0] if rows > 1 else 0
        return replace(window, shape=(rows, *window.shape), strides=(stride, *window.strides))

    def _after(self, turns: Counter) -> View:
        return _moved(self.view.sliced(0, 0, self.length), turns, self.chunk)


def _moved(view: View, counter: Counter, step: int) -> View:
    return replace(view, shifts=(*view.shifts, (counter, step * view.strides[0])))


def _greater(b: Builder, x: Value, y: Value) -> Value:
    return b.op("greater", x, y)
