"""Delay lines for blocks. A *tape* holds the past and the block's new rows side by side, so that the line's contents on
successive ticks are overlapping windows of one array. With a line of 4 and a block of 3:

    | . . p p p p a b c . . . |        tick 0 reads p p p a, tick 1 reads p p a b, and tick 2 reads p a b c
          ^ start

A long line's tape lies in the state. `start` moves on with each block, and the past is copied back to the front only
once it has moved by its *leeway*: its own length, or less where memory is scarce. A line that is no longer than a block
keeps only its past in the state, and its tape is scratch memory, which stays in the cache from layer to layer.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from codegen.planning.blocks.clocks import Clock
from codegen.planning.blocks.dependencies import Dependencies
from codegen.planning.blocks.stages import Stages
from codegen.planning.blocks.tally import ZERO, Cursor, Keep, Tally, chosen, computed, integers, when
from codegen.tasks.tree import Control, Item, Rows, Task
from codegen.tasks.views import Counter, View
from midlevel_tosa.ir import I32, Operation, Value
from reactive.machine.ir import line_guards


def tapes_of(graph: Dependencies, stages: Stages, tally: Tally, pieces: int, keep: Keep) -> dict[Value, "Tape"]:
    readers: defaultdict[Value, list[Clock]] = defaultdict(list)
    for stage in (stage for stage in stages.others if not stage.is_loop):
        for value in (value for op in stage.ops for value in graph.sources(op)):
            readers[value].append(stage.clock)
    return {
        op.result: Tape(op, tally, readers[op.result], pieces, keep) for op in graph.placed if op.name == "step.line"
    }


class Tape:
    def __init__(self, line: Operation, tally: Tally, readers: list[Clock], pieces: int, keep: Keep) -> None:
        """`readers` are the clocks of the stages that take all their windows at once."""
        self.line, self.tally, (self.turns, self.live, *self.restarts) = line, tally, line_guards(line)
        self.clock, initial, name = tally.clocks[self.turns], line.attrs["initial"], line.attrs["name"]
        self.length, self.chunk = len(initial), line.operands[0].type.static_shape[0]
        self.rows = self.clock.rows(tally.most_ticks)
        # Rows that are not in use have windows too, which may reach past the new ones.
        turns = max([self.rows, *(self._latest_first(clock) + self._span(clock) for clock in readers)])
        size = self.length + self.chunk * turns
        self.start: View | None = None
        if self.length <= self.chunk * self.rows:
            self.past, self.view = keep(name, initial), View.new(line.result.type.with_dim(0, size))
            return
        self.leeway = -(-self.length // pieces)
        room = np.broadcast_to(initial[-1:], (self.leeway - 1 + size - self.length, *initial.shape[1:]))
        whole = keep(name, np.concatenate([initial, room]))
        self.past, self.start = whole.sliced(0, 0, self.length), keep(f"{name}_start", np.zeros((), I32))
        self.view = self._moved(whole.sliced(0, 0, size), Counter(self.leeway), 1)

    def _latest_first(self, clock: Clock) -> int:
        """The most turns that the line can have made by a clock's first tick in a block."""
        return 1 if clock is self.clock or not clock.guard else self.rows

    def _span(self, clock: Clock) -> int:
        return (clock.rows(self.tally.most_ticks) - 1) * (clock.spacing(self.clock) or 0)

    def prepare(self) -> list[Item]:
        """What comes first in each block: a restart with a new window, and the way back to the front."""
        block, location, start = list[Item](), self.line.location, self.start
        if self.restarts and self.tally.left:
            restart = [Task.copy(View.of(self.line.attrs["initial"]), self.past, location), *self._to_front()]
            block += when(lambda b, left: b.pointwise("equal", left, self.clock.window), self.tally.left, then=restart)
        if start:
            rewind: list[Item] = []
            latest = self._moved(self.past, chosen(rewind, start, self.leeway + self.chunk * self.rows), 1)
            for first in range(0, self.length, self.leeway):  # no piece overlaps its copy
                piece = 0, first, min(self.leeway, self.length - first)
                rewind.append(Task.copy(latest.sliced(*piece), self.past.sliced(*piece), location))
            rewind += self._to_front()
            block += when(lambda b, start: b.pointwise("greater_equal", start, self.leeway), start, then=rewind)
            block.append(Control("choose", sources=[start], counter=self.view.shifts[0][0]))
        return block

    def _to_front(self) -> list[Item]:
        return [Task.copy(ZERO, self.start)] if self.start else []

    def append(self, chunks: View) -> list[Item]:
        """Adds the block's stack of chunks."""
        location, count, rows = self.line.location, self.tally.count(self.turns), chunks.shape[0]
        new = self.view.sliced(0, self.length, rows * self.chunk).reshaped(chunks.shape)
        assert new
        in_use = Rows(self.tally.rows(self.tally.clocks[self.live]), rows)
        block: list[Item] = [replace(Task.copy(chunks, new, location), rows=in_use), *self._fill()]
        if self.start:
            return block + computed(
                lambda b, at, n: b.add(at, b.mul(n, self.chunk)), self.start, count, into=self.start
            )
        block.append(Task.copy(self.past, self.view.sliced(0, 0, self.length), location))
        block.append(Task.copy(self._after(chosen(block, count, self.rows + 1)), self.past, location))
        return block

    def _fill(self) -> list[Item]:
        """While it drains, the line turns without chunks."""
        if self.live == self.turns:
            return []
        given, missing, row, turn = self.tally.count(self.live), integers(), integers(), Counter(self.rows)
        number = View.of(np.arange(self.rows, dtype=I32)).element(turn)
        body = computed(lambda b, given, number: b.add(given, number), given, number, into=row)
        place = self._moved(self.view.sliced(0, self.length, self.chunk), chosen(body, row, self.rows), self.chunk)
        fill = View.of(np.full((1,) * len(place.shape), self.line.attrs["fill"], place.dtype))
        body.append(Task.copy(fill.broadcast(place.shape), place, self.line.location))
        block = computed(lambda b, turns, given: b.sub(turns, given), self.tally.count(self.turns), given, into=missing)
        return [*block, Control("for", [body], counter=turn, limit=missing)]

    def window(self, cursor: Cursor) -> View:
        """The line's contents on the cursor's tick."""
        return self._after(cursor.turns(self.turns, self.rows))

    def windows(self, clock: Clock, block: list[Item]) -> View | None:
        """The same for all the ticks of a clock, as a stack. None if they are not evenly spaced."""
        if (spacing := clock.spacing(self.clock)) is None:
            return None
        if clock is self.clock and not self.tally.has_frame:
            first = self.view.sliced(0, self.chunk, self.length)
        else:
            cursor = Cursor(self.tally, clock, chosen(block, ZERO, 1), block)
            first = self._after(cursor.turns(self.turns, self._latest_first(clock)))
        rows = clock.rows(self.tally.most_ticks)
        stride = spacing * self.chunk * first.strides[0] if rows > 1 else 0
        return replace(first, shape=(rows, *first.shape), strides=(stride, *first.strides))

    def _after(self, turns: Counter) -> View:
        return self._moved(self.view.sliced(0, 0, self.length), turns, self.chunk)

    def _moved(self, view: View, counter: Counter, elements: int) -> View:
        """A part of the tape, so many elements further for each that the counter counts."""
        return replace(view, shifts=(*view.shifts, (counter, elements * self.past.strides[0])))
