"""On which ticks each guard of a machine holds, as long as frames come.

Guards that differ only during a flush share a clock. A flush runs one tick at a time, whose row is 0 on every clock.
Where delay lines restart with each window, no block goes over a window's end, so only what is within one matters.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from midlevel_tosa.ir import Array
from reactive.machine import Guard, Machine
from reactive.machine.ir import line_guards
from reactive.sync.periods import tick_costs


@dataclass(eq=False)
class Clock:
    """`guard` is one that holds on its ticks: those of the `lead`, and then those of the `cycle` for ever."""

    guard: Guard
    lead: Array
    cycle: Array
    window: int = 0
    """If not 0, a new block starts on every multiple of this many ticks."""

    @property
    def rate(self) -> float:
        return float(self.cycle.mean())

    def holds(self, more: int = 0) -> Array:
        """On the lead, two cycles and `more` ticks."""
        return np.concatenate([self.lead, np.resize(self.cycle, 2 * len(self.cycle) + more)])

    def rows(self, ticks: int) -> int:
        """The room that a stack needs, for so many ticks from any start."""
        totals = np.cumsum(np.append(0, self.holds(ticks)))
        return max(int((totals[ticks:] - totals[:-ticks]).max()), 1)

    def spacing(self, other: "Clock") -> int | None:
        """How many ticks of the other go to each of its own, if that is always the same."""
        ticks = np.flatnonzero(self.holds())
        gaps = np.unique(np.diff(np.cumsum(other.holds())[ticks])[self._share_blocks(ticks)])
        return int(gaps.sum()) if len(gaps) < 2 else None

    def is_start_of(self, other: "Clock") -> bool:
        """Whether in any block its ticks are the first of the other's."""
        ticks, own = np.flatnonzero(other.holds()), self.holds()
        comes_back = own[ticks[1:]] & ~own[ticks[:-1]] & self._share_blocks(ticks)
        return own[ticks].sum() == own.sum() and not comes_back.any()

    def _share_blocks(self, ticks: Array) -> Array:
        """Whether each of these and the next can lie in one block."""
        return np.asarray(np.diff(ticks // self.window) == 0) if self.window else np.ones_like(ticks[1:], bool)


Clocks = dict[Guard, Clock]


def clocks_of(machine: Machine) -> Clocks | None:
    """None if some clock depends on the data, or seldom repeats."""
    lines = [line_guards(op) for op in machine.step.ops if op.name == "step.line"]
    guards = list(dict.fromkeys([(), *machine.guards.values(), *chain(*lines)]))
    found = tick_costs(machine, {guard: 1 << bit for bit, guard in enumerate(guards)})
    if found is None:
        return None
    lead, cycle = ([tick for frame in part for tick in frame] for part in found)
    kinds = {tick: number for number, tick in enumerate(dict.fromkeys(lead + cycle))}
    ticks = np.array([kinds[tick] for tick in lead + cycle])
    distinct: dict[tuple[bool, ...], Clock] = {}
    clocks = {}
    for bit, guard in enumerate(guards):
        holds = tuple(bool(tick >> bit & 1) for tick in kinds)
        if holds not in distinct:
            distinct[holds] = Clock(guard, np.array(holds)[ticks[: len(lead)]], np.array(holds)[ticks[len(lead) :]])
        clocks[guard] = distinct[holds]
    window = _window({clocks[restart] for its in lines for restart in its[2:]})
    for clock in distinct.values():
        clock.window = window
    return clocks


def _window(restarts: set[Clock]) -> int:
    """0 unless all the lines restart together, at even intervals from the first tick."""
    holds = next(iter(restarts)).holds() if len(restarts) == 1 else np.zeros(0, bool)
    starts = np.flatnonzero(holds)
    period = int(starts[1]) if len(starts) > 1 else 0
    return period if period and np.array_equal(starts, np.arange(0, len(holds), period)) else 0


def covering(clocks: list[Clock], base: Clock) -> Clock:
    """One of them that ticks whenever any does, or else the base clock."""
    distinct = list(dict.fromkeys(clocks))
    union = np.any([clock.holds() for clock in distinct], 0)
    return next((clock for clock in distinct if np.array_equal(clock.holds(), union)), base)
