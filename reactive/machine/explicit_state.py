"""From a step machine to a pure graph of one tick, whose state comes in and goes out through ports."""

from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, Value
from reactive.machine.ir import Machine, Slot


@dataclass(frozen=True)
class Role:
    """What a port of the graph is for. `index` counts the machine's inputs, outputs or slots.

    Arguments are "input", "has_frame" (false in a flush) and "state". Results are "output", "present" (whether that
    output exists on this tick; an absent one is zeros), "mask" (which of its frames do), "again" (another tick is to
    follow at once) and "next_state".
    """

    kind: str
    index: int = 0


@dataclass(frozen=True)
class Tick:
    graph: Graph
    arguments: list[Role]
    results: list[Role]


_Place: TypeAlias = Value | Slot | Role
_Contents: TypeAlias = dict[_Place, Value]


def pure_tick(machine: Machine) -> Tick:
    b, step = Builder(), machine.step
    contents: _Contents = {value: b.argument(value.type) for value in step.arguments}
    contents.update({slot: b.argument(slot.type) for slot in machine.slots})
    contents.update({op.result: b.const(op.attrs["value"], op.result.dtype) for op in step.ops if op.name == "const"})
    outputs = {op.attrs["index"]: op for op in step.ops if op.name == "step.output"}
    roles = [Role("output", index) for index in sorted(outputs)]
    roles += [Role("present", index) for index in sorted(outputs) if machine.guard(outputs[index])]
    roles += [Role("mask", index) for index in machine.pacing.masked]
    roles += [Role("again")] * machine.pacing.drains
    _run(b, machine, [op for op in step.ops if op.name != "const"], 0, contents, {*roles, *machine.slots})
    arguments = [Role("input", index) for index in range(len(machine.inputs))]
    arguments += [Role("has_frame")] * machine.pacing.flushes
    slots = range(len(machine.slots))
    return Tick(
        b.finish([contents[role] for role in roles] + [contents[slot] for slot in machine.slots]),
        arguments + [Role("state", index) for index in slots],
        roles + [Role("next_state", index) for index in slots],
    )


def _run(
    b: Builder, machine: Machine, ops: list[Operation], depth: int, contents: _Contents, kept: set[_Place]
) -> None:
    """Builds operations whose first `depth` conditions hold. What is in `kept` is read after them."""
    runs = [(key, list(run)) for key, run in groupby(ops, lambda op: machine.guard(op)[depth : depth + 1])]
    for index, (conditions, run) in enumerate(runs):
        if conditions:
            later = [op for _, rest in runs[index + 1 :] for op in rest]
            read = {value for op in later for value in (*op.operands, *(clock for clock, _ in machine.guard(op)))}
            _run_guarded(b, machine, run, depth, contents, kept | read)
        else:
            for op in run:
                with b.at(op.location):
                    contents.update(_effect(b, op, contents))


def _run_guarded(
    b: Builder, machine: Machine, ops: list[Operation], depth: int, contents: _Contents, kept: set[_Place]
) -> None:
    """One `cond_if`. Its idle branch leaves the slots as they are, and gives zeros for what is not computed."""
    condition, on = machine.guard(ops[0])[depth]
    inner, after = b.nested(), dict(contents)
    _run(inner, machine, ops, depth + 1, after, kept)
    changed = [place for place, value in after.items() if place in kept and contents.get(place) is not value]
    if not changed:
        return
    busy = inner.finish([after[place] for place in changed])
    idle = regions.trace(b, [], lambda b, _: [contents.get(place) or b.zeros(after[place].type) for place in changed])
    branches, captures = regions.isolate([busy, idle] if on else [idle, busy])
    contents.update(zip(changed, b.build("cond_if", [contents[condition], *captures], {}, branches), strict=True))


def _effect(b: Builder, op: Operation, contents: _Contents) -> _Contents:
    operands, attrs = [contents[value] for value in op.operands], op.attrs
    match op.name:
        case "step.load":
            return {op.result: contents[attrs["slot"]]}
        case "step.store":
            return {attrs["slot"]: operands[0]}
        case "step.push":
            return {attrs["slot"]: b.op("dynamic_update", contents[attrs["slot"]], *operands, axis=0)}
        case "step.merge":
            return {op.result: b.pointwise("select", *operands)}
        case "step.again":
            return {Role("again"): operands[0]}
        case "step.output":
            parts = zip(("present", "output", "mask"), [b.const(True), *operands], strict=False)
            return {Role(kind, attrs["index"]): value for kind, value in parts}
    return dict(zip(op.results, b.build(op.name, operands, attrs, op.regions), strict=True))
