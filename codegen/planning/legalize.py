"""Rewrites a step until every operation in it is one that the kernels' rules can compile."""

from dataclasses import replace
from functools import partial

from codegen.kernels.rules import RULES, KernelRule, RewriteRule, rule_for
from codegen.planning.narrowing import narrow_sums
from codegen.policy import Policy
from codegen.targets.description import Target
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import behind_views, definition
from midlevel_tosa.rewrite import everywhere, inline, rebuild
from reactive.machine import Guard, Machine


def legalize(machine: Machine, target: Target, policy: Policy) -> Machine:
    """What replaces an operation keeps its guard."""
    step = Graph([Value(argument.type, name=argument.name) for argument in machine.step.arguments])
    new = dict(zip(machine.step.arguments, step.arguments, strict=True))
    guards: dict[Operation, Guard] = {}
    rule = partial(_legal, target, policy)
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
    narrow_sums(step, guards)
    return replace(machine, step=step, guards=guards)


def _legal(target: Target, policy: Policy, b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """None if the operation stays as it is."""
    rules = RULES.of(op)
    for rule in rules:
        if isinstance(rule, RewriteRule) and (result := rule.apply(b, op, operands)):
            return result
    if (kernel := rule_for(op, KernelRule)) and kernel.prepare and policy.spends_memory:
        # The kernel reads a ring or a tape where it lies.
        is_ring = operands[0].made_by("cyclic_slice") or behind_views(op.operands[0]).made_by("step.line")
        return None if is_ring else kernel.prepare(target, b, op, operands)
    if (expansion := definition(op).expansion) and all(isinstance(rule, RewriteRule) for rule in rules):
        inner = b.nested()  # its operations may need rewriting in their turn
        return inline(b, inner.finish([expansion(inner, op, *operands)]), [], partial(_legal, target, policy))[0]
    return None
