"""Counts the ticks of each guard in a block, so that later stages can find their rows.

    tick             0  1  2  3  4
    the guard        0  1  0  1  0         count = 2
    before           0  0  1  1  2  2      the row of a tick on which it holds, and the rows so far
    ticks            1  3                  the tick of each row

Only what some stage asks for is kept, so the first loop is written last.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from codegen.planning.blocks.clocks import Clock, Clocks
from codegen.planning.bufferize import graph_tasks
from codegen.tasks.tree import Control, Item, Task
from codegen.tasks.views import Counter, View
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I32, Array, TensorType, Value
from midlevel_tosa.ops.control import CONDITION
from reactive.machine import Guard

Keep = Callable[[str, Array], View]
"""Adds a field to the state."""
ZERO = View.of(np.zeros((), I32))


def computed(build: Callable[..., Value], *sources: View, into: View) -> list[Item]:
    """`build` takes a builder and a value for each source."""
    b, block = Builder(), list[Item]()
    (result,) = graph_tasks(b.finish([build(b, *(b.argument(view.type) for view in sources))]), sources, block)
    return [*block, Task.copy(result, into)]


def chosen(block: list[Item], source: View, count: int) -> Counter:
    block.append(Control("choose", sources=[source], counter=(counter := Counter(count))))
    return counter


def when(test: Callable[..., Value], *sources: View, then: list[Item]) -> list[Item]:
    holds = View.new(CONDITION)
    return [*computed(test, *sources, into=holds), Control("if", [then, []], [holds])]


def integers(*shape: int) -> View:
    return View.new(TensorType(I32, shape))


@dataclass
class Tally:
    clocks: Clocks
    most_ticks: int
    has_frame: View | None
    """Where ticks may be those of a flush."""
    left: View | None
    """Where blocks end with each window: how many of its ticks are still to come."""
    _counts: dict[Guard, View] = field(default_factory=dict)
    _before: dict[Guard, View] = field(default_factory=dict)
    _ticks: dict[Guard, View] = field(default_factory=dict)
    _rows: dict[Clock, View] = field(default_factory=dict)

    @staticmethod
    def of(clocks: Clocks, most_ticks: int, has_frame: View | None, keep: Keep) -> "Tally":
        window = clocks[()].window
        return Tally(
            clocks, most_ticks, has_frame, keep("ticks_left_in_window", np.array(window, I32)) if window else None
        )

    def count(self, guard: Guard) -> View:
        return self._counts.setdefault(guard, integers())

    def before(self, guard: Guard) -> View:
        return self._table(self._before, guard, self.most_ticks + 1)

    def ticks(self, guard: Guard) -> View:
        return self._table(self._ticks, guard, self.clocks[guard].rows(self.most_ticks) + 1)

    def _table(self, tables: dict[Guard, View], guard: Guard, size: int) -> View:
        self.count(guard)
        return tables.setdefault(guard, integers(size)) if guard else View.of(np.arange(size, dtype=I32))

    def rows(self, clock: Clock) -> View:
        """How many are in use. A flush has one on every clock, for whichever of its guards may hold."""
        count = self.count(clock.guard)
        return self._rows.setdefault(clock, integers()) if self.has_frame and clock.guard else count

    def start(self) -> list[Item]:
        firsts = [table.sliced(0, 0, 1).reshaped(()) for table in (*self._before.values(), *self._ticks.values())]
        return [Task.copy(ZERO, view) for view in (*self._counts.values(), *firsts) if view]

    def note(self, tick: Counter, condition: Callable[[Value], View]) -> list[Item]:
        """The end of one turn of the first loop."""
        block: list[Item] = []
        for guard, count in sorted(self._counts.items(), key=lambda item: not item[0]):  # the ticks' own count is last
            inner = block
            for value, on in guard:
                inner.append(branch := Control("if", [[], []], [condition(value)]))
                inner = branch.blocks[not on]
            if table := self._ticks.get(guard):
                inner.append(Task.copy(self.count(()), table.element(chosen(inner, count, table.size))))
            inner += computed(lambda b, n: b.add(n, 1), count, into=count)
            if table := self._before.get(guard):
                block.append(Task.copy(count, table.sliced(0, 1, self.most_ticks).element(tick)))
        return block

    def has_room(self, into: View) -> list[Item]:
        """Whether another tick may join the block."""

        def test(b: Builder, ticks: Value, *left: Value) -> Value:
            return b.pointwise(
                "greater", b.pointwise("minimum", *left, self.most_ticks) if left else self.most_ticks, ticks
            )

        return computed(test, self.count(()), *[self.left] if self.left else [], into=into)

    def finish(self) -> list[Item]:
        """What follows the first loop."""

        def in_use(b: Builder, has_frame: Value, count: Value) -> Value:
            return b.pointwise("select", has_frame, count, 1)

        def still_left(b: Builder, left: Value, ticks: Value) -> Value:
            return b.pointwise("select", b.op("equal", left, ticks), self.clocks[()].window, b.sub(left, ticks))

        block = computed(still_left, self.left, self.count(()), into=self.left) if self.left else []
        for clock, rows in self._rows.items():
            assert self.has_frame
            block += computed(in_use, self.has_frame, self.count(clock.guard), into=rows)
        return block


@dataclass
class Cursor:
    """One row of a clock, from which the rows of the others are looked up. The look-ups go into `block`."""

    tally: Tally
    clock: Clock
    row: Counter
    block: list[Item]
    _rows: dict[Clock, Counter] = field(default_factory=dict)

    @cached_property
    def tick(self) -> Counter:
        guard = self.clock.guard
        return (
            chosen(self.block, self.tally.ticks(guard).element(self.row), self.tally.most_ticks) if guard else self.row
        )

    def row_on(self, clock: Clock) -> Counter:
        if clock is self.clock or not clock.guard:
            return self.row if clock is self.clock else self.tick
        if clock not in self._rows:
            before = self.tally.before(clock.guard).element(self.tick)
            self._rows[clock] = chosen(self.block, before, clock.rows(self.tally.most_ticks))
        return self._rows[clock]

    def turns(self, guard: Guard, most: int) -> Counter:
        """How many times the guard has held in this block, this tick included."""
        after = self.tally.before(guard).sliced(0, 1, self.tally.most_ticks)
        return chosen(self.block, after.element(self.tick), most + 1)
