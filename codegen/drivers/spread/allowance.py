"""Finds the least work per step with which no output is later than allowed.

It simulates the generated code: each step runs queued pieces while they fit its allowance, and then any that are due.
A larger allowance or a longer delay never hurts, so both are found by bisection.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.ir import Array
from reactive.machine import Guard, Machine
from reactive.sync.periods import tick_costs

# A longer delay must take at least this share off the worst step.
_WORTHWHILE = 0.02


@dataclass(frozen=True)
class Workload:
    """Over a few cycles of the clocks: the cost of all pieces up to each, and how many have come by each step's end."""

    totals: list[int]
    ends: list[int]
    period: int
    """In steps."""

    @staticmethod
    def of(machine: Machine, runs: list[tuple[Guard, int]]) -> "Workload | None":
        """None if the clocks cannot be followed."""
        bits = {guard: 1 << i for i, guard in enumerate(dict.fromkeys(guard for guard, _ in runs))}
        if (found := tick_costs(machine, bits, patient=True)) is None:
            return None
        (lead, cycle), frames = found, machine.pacing.frames
        period = len(cycle) // math.gcd(frames, len(cycle))
        stream = lead + cycle * (4 * period * frames // len(cycle))
        ticks = [tick for frame in stream for tick in frame]
        costs = {tick: np.array([cost for guard, cost in runs if tick & bits[guard]]) for tick in set(ticks)}
        ends = np.cumsum([sum(len(costs[tick]) for tick in frame) for frame in stream])[frames - 1 :: frames]
        return Workload(
            np.cumsum(np.concatenate([[0], *(costs[tick] for tick in ticks)])).tolist(), ends.tolist(), period
        )

    @property
    def steps(self) -> Array:
        return np.diff([self.totals[end] for end in (0, *self.ends)])

    @property
    def mean(self) -> int:
        return math.ceil(float(self.steps[-self.period :].mean()))

    def spread(self, allowance: int, delay: int) -> list[int]:
        """Each step's cost, when it runs the pieces that fit its allowance, and those that are due."""
        done, costs, totals = 0, [], self.totals
        for step, end in enumerate(self.ends):
            fitting = bisect_left(totals, totals[done] + allowance + 1, done, end + 1) - 1
            reached = max(fitting, self.ends[step - delay] if step >= delay else 0)
            costs.append(totals[reached] - totals[done])
            done = reached
        return costs

    def best(self, most_delay: int) -> tuple[int, int]:
        """An allowance with which no backlog grows from cycle to cycle, and the shortest delay that it needs."""
        allowances = range(self.mean, int(self.steps.max()) + 1)
        most_delay = min(most_delay, self.period)

        def suffices(allowance: int, delay: int) -> bool:
            costs = self.spread(allowance, delay)
            keeps_up = sum(costs[-self.period :]) >= self.steps[-self.period :].sum()
            return max(costs) <= allowance and bool(keeps_up)

        least = allowances[bisect_left(allowances, True, key=lambda allowance: suffices(allowance, most_delay))]
        allowance = min(round(least * (1 + _WORTHWHILE)), allowances[-1])
        return allowance, bisect_left(range(most_delay), True, key=lambda delay: suffices(allowance, delay))
