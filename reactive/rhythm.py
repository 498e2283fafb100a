"""Runs a machine's clocks alone until they repeat, to tell which guards hold on which ticks."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import pairwise
from typing import Any, TypeAlias

from midlevel_tosa.ir import BOOL, I32, Operation
from reactive.machine import Guard, Machine, Pacing, StepPort

State: TypeAlias = tuple[int, ...]
Tick: TypeAlias = Callable[..., tuple[State, int, bool]]
"""From a state to the next, the tick's cost, and whether another tick follows."""

_MAX_OPERATIONS = 12_000_000  # that the clocks may take to repeat; a fraction of a second
_FRAME_OVERHEAD = 30  # noting a frame's state takes as long as this many operations
_WRITES = ("step.store", "step.push")
_WRAPPED = "{y} = (... + 0x80000000 & 0xFFFFFFFF) - 0x80000000"
# All that clocks are made of. Only numbers and names of our own are filled in, never text from a model.
_STATEMENTS = {
    "step.load": "{y} = {slot}",
    "step.store": "{slot} = {0}",
    "step.again": "again = {0}",
    "step.merge": "{y} = {1} if {0} else {2}",
    "select": "{y} = {1} if {0} else {2}",
    "add": _WRAPPED.replace("...", "{0} + {1}"),
    "sub": _WRAPPED.replace("...", "{0} - {1}"),
    "mul": _WRAPPED.replace("...", "{0} * {1}"),
    "intdiv": _WRAPPED.replace("...", "(int({0} / {1}) if {1} else 0)"),
    "rem": "{y} = {0} - int({0} / {1}) * {1} if {1} else {0}",
    "minimum": "{y} = min({0}, {1})",
    "maximum": "{y} = max({0}, {1})",
    "equal": "{y} = {0} == {1}",
    "greater": "{y} = {0} > {1}",
    "greater_equal": "{y} = {0} >= {1}",
    "logical_and": "{y} = {0} and {1}",
    "logical_or": "{y} = {0} or {1}",
    "logical_not": "{y} = not {0}",
}


def trace(machine: Machine, costs: dict[Guard, int]) -> tuple[list[list[int]], list[list[int]]] | None:
    """A lead of frames, then a cycle. Each has its tick and any that drain a window, as the costs of their true guards.

    None if the clocks depend on the data, or take too long to repeat.
    """
    ops = _clock_operations(machine, costs)
    used = {value for op in ops for value in op.operands}
    used |= {value for guard in (*costs, *map(machine.guard, ops)) for value, _ in guard}
    if used.intersection(machine.step.arguments[: len(machine.inputs)]):
        return None
    if (compiled := _as_python(machine, ops, costs)) is None:
        return None
    tick, state = compiled
    seen: dict[State, int] = {}
    totals: list[list[int]] = []
    while state not in seen:
        if len(totals) * (len(ops) + len(costs) + _FRAME_OVERHEAD) > _MAX_OPERATIONS:
            return None
        seen[state], total, again = len(totals), [], True
        while again:
            state, macs, again = tick(*state)
            total.append(macs)
        totals.append(total)
    return totals[: seen[state]], totals[seen[state] :]


def timed_outputs(machine: Machine) -> list[StepPort]:
    """The outputs, each with the period and first tick that its clock gives it."""
    outputs = list(machine.outputs)
    for op in machine.step.ops:
        if op.name != "step.output" or not machine.guard(op):
            continue
        port = outputs[op.attrs["index"]]
        if machine.pacing != Pacing() or port != StepPort(port.port, port.type):
            continue  # a printed model states what its streaming worked out
        period, first = 0, 0
        if found := trace(machine, {machine.guard(op): 1}):
            lead, cycle = found
            ticks = [tick for tick, costs in enumerate(lead + cycle * 2) if any(costs)]
            gaps = {later - earlier for earlier, later in pairwise(ticks)}
            if any(map(any, cycle)) and len(gaps) == 1:
                period, first = gaps.pop(), ticks[0]
        outputs[op.attrs["index"]] = replace(outputs[op.attrs["index"]], period=period, first_tick=first + 1)
    return outputs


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
