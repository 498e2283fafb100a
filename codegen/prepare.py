"""Brings a machine into the form that the planner takes."""

from dataclasses import replace
from functools import partial

from codegen.expand import expand
from codegen.targets import Target
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.rewrite import everywhere, rebuild
from reactive.machine import Guard, Machine


def prepare(machine: Machine, target: Target) -> Machine:
    """Expands composite operators. What replaces an operation keeps its guard."""
    step = Graph([Value(argument.type, name=argument.name) for argument in machine.step.arguments])
    new = dict(zip(machine.step.arguments, step.arguments, strict=True))
    guards: dict[Operation, Guard] = {}
    rule = partial(expand, target)
    for op in machine.step.ops:
        # A builder for each, as operations under different guards must not be merged.
        b, operands = Builder(), [new[operand] for operand in op.operands]
        if op.name == "step.merge" and (sides := [on for test, on in machine.guard(op) if test is op.operands[0]]):
            # Its guard has chosen already. The other operand lies in the opposite branch, which may come later.
            new[op.result] = operands[1 if sides[0] else 2]
            continue
        with b.at(op.location):
            regions = [everywhere(region, partial(rebuild, rule=rule)) for region in op.regions]
            result = rule(b, op, operands)
            results = [result] if result else b.build(op.name, operands, op.attrs, regions)
        new.update(zip(op.results, results, strict=True))
        ops = b.finish(results).ops
        step.ops += ops
        guards |= dict.fromkeys(ops, tuple((new[value], side) for value, side in machine.guard(op)))
    return replace(machine, step=step, guards=guards)
