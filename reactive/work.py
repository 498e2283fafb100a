"""Counts the multiply-adds of a step, by following its clocks until they repeat.

With a layer of 100 on every frame and one of 60 on every second, the busiest step has 160, and the mean is 130.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.ir import Array, Value
from reactive.machine import Guard, Machine
from reactive.streaming import Mode, Plan
from reactive.sync.periods import tick_costs


@dataclass(frozen=True)
class Work:
    """Where the clocks cannot be followed, `busiest_step` is an upper bound and `per_frame` is None."""

    busiest_step: int
    per_frame: Fraction | None
    """The mean, once the stream is under way."""


def work_of(machine: Machine, plan: Plan) -> Work:
    costs: defaultdict[Guard, int] = defaultdict(int)
    for op in machine.step.ops:
        if macs := at(op_macs(op), 0):
            costs[machine.guard(op)] += macs
    frames = machine.pacing.frames
    if (found := _frame_costs(machine, costs)) is None:
        window_ends = -(-frames // plan.window) if plan.window and plan.mode == Mode.WINDOWS else 0
        return Work((frames + window_ends * plan.drain) * _busiest_tick(costs), None)
    lead, cycle = found
    totals = np.cumsum([0, *lead, *cycle])

    def before(frame: Array) -> Array:
        laps = np.maximum(frame - len(lead), 0) // len(cycle)
        return np.asarray(totals[frame - laps * len(cycle)] + laps * sum(cycle))

    steps = len(lead) // frames + 1 + len(cycle) // math.gcd(frames, len(cycle))  # one starts at each place it can
    return Work(int(np.diff(before(np.arange(steps + 1) * frames)).max()), Fraction(sum(cycle), len(cycle)))


def clock_rates(machine: Machine, guards: Iterable[Guard]) -> dict[Guard, Fraction] | None:
    """How often each guard holds per step, once the stream is under way. None if the clocks cannot be followed."""
    shifts = {guard: 32 * index for index, guard in enumerate(dict.fromkeys(guards))}  # one sum holds all the counts
    if (found := _frame_costs(machine, {guard: 1 << shift for guard, shift in shifts.items()})) is None:
        return None
    total, steps = sum(found[1]), Fraction(len(found[1]), machine.pacing.frames)
    return {guard: (total >> shift) % 2**32 / steps for guard, shift in shifts.items()}


def _frame_costs(machine: Machine, costs: dict[Guard, int]) -> tuple[list[int], list[int]] | None:
    """The work that each frame brings: a lead, then a cycle."""
    found = tick_costs(machine, costs)
    return found and ([*map(sum, found[0])], [*map(sum, found[1])])


def _busiest_tick(by_guard: dict[Guard, int]) -> int:
    """Multiply-adds when all clocks tick together. Of the two sides of one condition, the dearer counts."""
    costs = defaultdict(int, by_guard)
    for depth in range(max(map(len, costs), default=0), 0, -1):
        dearer: defaultdict[tuple[Guard, Value], int] = defaultdict(int)
        for guard in [guard for guard in costs if len(guard) == depth]:
            branch = guard[:-1], guard[-1][0]
            dearer[branch] = max(dearer[branch], costs[guard])
        for (outer, _), macs in dearer.items():
            costs[outer] += macs
    return costs[()]
