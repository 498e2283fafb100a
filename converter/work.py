"""Counts the multiply-adds of a step, by running its clocks alone until they repeat."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise

import numpy as np

from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.ir import BOOL, Graph, Operation, TensorType, Value
from reactive.interpreter import MachineInterpreter
from reactive.machine import Guard, Machine
from reactive.streaming import Mode, Plan

_MAX_OPERATIONS = 300_000  # that the clocks may take to repeat; a few seconds at most
_WRITES = ("step.store", "step.push")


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
    laps = frames // math.gcd(frames, len(cycle)) + frames // len(cycle) + 1  # a step starts at each place it can
    totals = [0, *accumulate(lead + cycle * laps)][::frames]
    return Work(max(b - a for a, b in pairwise(totals)), Fraction(sum(cycle), len(cycle)))


class _Clocks(MachineInterpreter):
    def state(self) -> tuple[bytes, ...]:
        return tuple(np.asarray(value).tobytes() for value in self._slots.values())


def _frame_costs(machine: Machine, costs: dict[Guard, int]) -> tuple[list[int], list[int]] | None:
    """The work that each frame brings, with any ticks that drain a window: a lead, then a cycle."""
    ops = _clock_operations(machine, costs)
    arguments = machine.step.arguments[len(machine.inputs) :]  # whether the tick has a frame
    used = {value for op in ops for value in op.operands} | {value for guard in costs for value, _ in guard}
    if used.intersection(machine.step.arguments[: len(machine.inputs)]):
        return None
    # One output for each guard shows when it holds.
    mark = Value(TensorType(BOOL, ()))
    probes = {Operation("step.output", [mark], {"index": index}): guard for index, guard in enumerate(costs)}
    slots = list(dict.fromkeys(op.attrs["slot"] for op in ops if op.name == "step.load"))
    graph = Graph([*arguments, mark], [*ops, *probes])
    clocks = _Clocks(Machine(graph, [], machine.outputs[:1] * len(probes), slots, machine.guards | probes))

    seen: dict[tuple[bytes, ...], int] = {}
    totals: list[int] = []
    while (state := clocks.state()) not in seen:
        if len(totals) * len(graph.ops) > _MAX_OPERATIONS:
            return None
        seen[state], total, again = len(totals), 0, True
        while again:
            marks, again = clocks.tick([np.array(True)] * len(graph.arguments))
            total += sum(macs for macs, value in zip(costs.values(), marks, strict=True) if value is not None)
        totals.append(total)
    return totals[: seen[state]], totals[seen[state] :]


def _clock_operations(machine: Machine, guards: Iterable[Guard]) -> list[Operation]:
    """All that decides these guards, and whether another tick follows."""
    pending = [value.op for guard in guards for value, _ in guard]
    pending += [op for op in machine.step.ops if op.name == "step.again"]
    needed = set()
    while pending:
        if (op := pending.pop()) is None or op in needed:
            continue
        needed.add(op)
        pending += [value.op for value in (*op.operands, *(condition for condition, _ in machine.guard(op)))]
        if op.name == "step.load":
            pending += [x for x in machine.step.ops if x.name in _WRITES and x.attrs["slot"] is op.attrs["slot"]]
    return [op for op in machine.step.ops if op in needed]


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
