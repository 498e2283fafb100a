"""On which ticks each guard of a machine holds, as long as frames come.

Guards that differ only during a flush share a clock. A flush runs one tick at a time, whose row is 0 on every clock.
"""

from dataclasses import dataclass

import numpy as np

from midlevel_tosa.ir import Array
from reactive.machine import Guard, Machine
from reactive.machine.ir import line_guards
from reactive.sync.periods import tick_costs


@dataclass(frozen=True, eq=False)
class Clock:
    """`guard` is one that holds on its ticks: those of the `lead`, and then those of the `cycle` for ever."""

    guard: Guard
    lead: Array
    cycle: Array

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
        gaps = np.unique(np.diff(np.cumsum(other.holds())[self.holds()]))
        return int(gaps.sum()) if len(gaps) < 2 else None


Clocks = dict[Guard, Clock]


def clocks_of(machine: Machine) -> Clocks | None:
    """None if some clock depends on the data, or seldom repeats."""
    lines = (guard for op in machine.step.ops if op.name == "step.line" for guard in line_guards(op))
    guards = list(dict.fromkeys([(), *machine.guards.values(), *lines]))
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
            distinct[holds] = Clock(guard, *np.split(np.array(holds)[ticks], [len(lead)]))
        clocks[guard] = distinct[holds]
    return clocks


def covering(clocks: list[Clock], base: Clock) -> Clock:
    """One of them that ticks whenever any does, or else the base clock."""
    distinct = list(dict.fromkeys(clocks))
    union = np.any([clock.holds() for clock in distinct], 0)
    return next((clock for clock in distinct if np.array_equal(clock.holds(), union)), base)
