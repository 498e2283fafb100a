"""Writes a block of a reactive function as a machine's step, which the planner takes."""

from dataclasses import replace

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, Value, types_of
from reactive.machine import Guard, Machine
from reactive.sync.ir import Block, Func, operation

_RENAMED = {"sync.merge": "step.merge", "sync.output": "step.output", "sync.again": "step.again"}
_ACCESSES = {"sync.read": "step.load", "sync.assign": "step.store", "sync.push": "step.push"}


def as_step(func: Func, block: Block, ports: Machine) -> Machine:
    """All versions of a variable become its one slot. An instance becomes a `custom` call that names it."""
    step = Graph([Value(value.type, name=value.name) for value in func.inputs])
    new: dict[Value, Value] = {}
    guards: dict[Operation, Guard] = {}
    for old in block.body:
        if old.name == "sync.input":
            new[old.result] = step.arguments[old.attrs["index"]]
            continue
        if old.name == "sync.undef":  # nothing computes with it, so any value will do
            b = Builder()
            new[old.result] = b.zeros(old.result.type)
            step.ops += b.finish([new[old.result]]).ops
            continue
        if old.name in _ACCESSES:
            types = types_of(old.results) if old.name == "sync.read" else []
            op = operation(_ACCESSES[old.name], [new[x] for x in old.operands[1:]], types, slot=old.attrs["variable"])
        else:
            op = operation(_RENAMED.get(old.name, old.name), [new[x] for x in old.operands], types_of(old.results))
            op.attrs, op.regions = old.attrs, old.regions
        if old.name == "sync.inst":
            op.name = "custom"
            op.attrs = {"function": "resume", "types": types_of(old.results), "instance": old.attrs["instance"]}
        op.location = old.location
        for before, after in zip(old.results, op.results, strict=False):
            new[before], after.name = after, before.name
        step.ops.append(op)
        guards[op] = tuple((new[condition], on) for condition, on in block.guard(old))
    return replace(ports, step=step, slots=func.variables(), guards=guards)
