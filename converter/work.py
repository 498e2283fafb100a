"""Counts the multiply-adds of a step, by running its clocks alone until they repeat."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.ir import BOOL, I32, Array, Operation, Value
from reactive.machine import Guard, Machine
from reactive.streaming import Mode, Plan

State: TypeAlias = tuple[int, ...]
Tick: TypeAlias = Callable[..., tuple[State, int, bool]]
"""From a state to the next, the tick's multiply-adds, and whether another tick follows."""

_MAX_OPERATIONS = 12_000_000  # that the clocks may take to repeat; a fraction of a second
_FRAME_OVERHEAD = 30  # noting a frame's state takes as long as this many operations
_WRITES = ("step.store", "step.push")
# All that clocks are made of. Only numbers and names of our own are filled in, never text from a model.
_STATEMENTS = {
    "step.load": "{y} = {slot}",
    "step.store": "{slot} = {0}",
    "step.again": "again = {0}",
    "step.merge": "{y} = {1} if {0} else {2}",
    "select": "{y} = {1} if {0} else {2}",
    "add": "{y} = {0} + {1}",
    "sub": "{y} = {0} - {1}",
    "mul": "{y} = {0} * {1}",
    "intdiv": "{y} = int({0} / {1})",
    "rem": "{y} = {0} - int({0} / {1}) * {1}",
    "minimum": "{y} = min({0}, {1})",
    "maximum": "{y} = max({0}, {1})",
    "equal": "{y} = {0} == {1}",
    "greater": "{y} = {0} > {1}",
    "greater_equal": "{y} = {0} >= {1}",
    "logical_and": "{y} = {0} and {1}",
    "logical_or": "{y} = {0} or {1}",
    "logical_not": "{y} = not {0}",
}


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
    """The work that each frame brings, with any ticks that drain a window: a lead, then a cycle."""
    ops = _clock_operations(machine, costs)
    used = {value for op in ops for value in op.operands}
    used |= {value for guard in (*costs, *map(machine.guard, ops)) for value, _ in guard}
    if used.intersection(machine.step.arguments[: len(machine.inputs)]):
        return None
    if (compiled := _as_python(machine, ops, costs)) is None:
        return None
    tick, state = compiled
    seen: dict[State, int] = {}
    totals: list[int] = []
    while state not in seen:
        if len(totals) * (len(ops) + len(costs) + _FRAME_OVERHEAD) > _MAX_OPERATIONS:
            return None
        seen[state], total, again = len(totals), 0, True
        while again:
            state, macs, again = tick(*state)
            total += macs
        totals.append(total)
    return totals[: seen[state]], totals[seen[state] :]


def _as_python(machine: Machine, ops: list[Operation], costs: dict[Guard, int]) -> tuple[Tick, State] | None:
    """One tick of the clocks, and their first state. Plain Python is a hundred times faster than NumPy on scalars."""
    slots = list(dict.fromkeys(op.attrs["slot"] for op in ops if op.name == "step.load"))
    names = dict.fromkeys(machine.step.arguments[len(machine.inputs) :], "True")  # whether the tick has a frame
    lines, state = ["macs, again = 0, False"], "".join(f"s{index}, " for index in range(len(slots)))

    def guarded(guard: Guard, statement: str) -> str:
        return f"if {' and '.join(f'{names[value]} == {on}' for value, on in guard) or True}: {statement}"

    for index, op in enumerate(ops):
        if any(value.type.static_shape or value.dtype not in (BOOL, I32) for value in op.results):
            return None
        if op.name == "const":
            names[op.result] = f"({op.attrs['value'].item()})"
        elif op.name in _STATEMENTS and not op.attrs.get("shift"):
            names |= dict.fromkeys(op.results, f"v{index}")
            slot = f"s{slots.index(op.attrs['slot'])}" if "slot" in op.attrs else None
            statement = _STATEMENTS[op.name].format(*(names[value] for value in op.operands), y=f"v{index}", slot=slot)
            lines.append(guarded(machine.guard(op), statement))
        else:
            return None
    lines += [guarded(guard, f"macs += {macs:#x}") for guard, macs in costs.items()]
    scope: dict[str, Any] = {}
    exec("\n ".join([f"def tick({state}):", *lines, f"return ({state}), macs, again"]), scope)
    return scope["tick"], tuple(slot.initial.item() for slot in slots)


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
