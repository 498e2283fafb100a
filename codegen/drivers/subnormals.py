"""Keeps a recurrence that decays on silence from slowing the step.

`y = 0.99 * y + 0.01 * x` falls into the subnormal floats some 8,700 ticks after x falls silent, and rounding then keeps
it there for ever. Many x86 processors take over a hundred cycles for each product of such numbers. So the entry points
turn on flush-to-zero, which makes every subnormal result 0, and put the caller's mode back before they return.

That takes some nanoseconds, so it is done only where a value that may *vanish* feeds back into itself. Inputs may
vanish, and so may a product of one. A sum with a bias does not, so an LSTM with biases settles away from zero and is
left alone. So is a model that divides by a value or takes its logarithm with no epsilon, as 0 would not be close there.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from codegen.loops.function import Call, Function, statements
from codegen.program import Program
from midlevel_tosa.ir import F32, Operation, Value
from midlevel_tosa.ops import Trait, has
from reactive.machine import Machine, Slot

_Node = Value | Slot
_Rule = Callable[[list[bool]], bool]
_LEAST_POWER = 0.25  # from here, a subnormal's power is below 1e-9
_TINY = 1e-30  # a constant below this counts as zero
_NEVER_VANISH = ("sigmoid", "exp", "softmax", "cos", "reciprocal", "rsqrt")
_MAKE_ZEROS = ("log", "minimum", "select", "cast", "custom")
_SINGULAR = {"div": 1, "rem": 1, "reciprocal": 0, "rsqrt": 0, "log": 0, "pow": 0}  # the operand that must not become 0


@dataclass(frozen=True)
class _Flow:
    """What a float is computed from. Told which of those may vanish, `rule` says whether it may."""

    sources: list[_Node] = field(default_factory=list)
    rule: _Rule = any


def with_subnormals_flushed(program: Program, machine: Machine) -> Program:
    if not program.target.flush_to_zero or not decays(machine):
        return program
    kernels = {kernel.name for kernel in program.kernels}

    def computes(entry: Function) -> bool:
        calls = {statement.name for statement in statements(entry.body) if isinstance(statement, Call)}
        return bool(calls & kernels) and any(parameter.name == "scratch" for parameter in entry.parameters)

    return replace(program, entries=[replace(e, flushes_subnormals=computes(e)) for e in program.entries])


def decays(machine: Machine) -> bool:
    """Whether some state may sink to zero, and no result would change much if it got there early."""
    ops = list(machine.step.walk())
    flows = _flows(ops)
    lasting, count = set[_Node](), -1
    while count < len(lasting):
        count = len(lasting)
        for node, flow in flows.items():
            if node not in lasting and not flow.rule([source not in lasting for source in flow.sources]):
                lasting.add(node)
    floors = _floors(ops)
    if any(_is_singular(op, floors) for op in ops):
        return False
    try:
        TopologicalSorter({node: flow.sources for node, flow in flows.items() if node not in lasting}).prepare()
    except CycleError:
        return True
    return False


def _flows(ops: list[Operation]) -> dict[_Node, _Flow]:
    """Of the floats. A first value, at a reset or at a loop's start, does not count: it is soon forgotten."""
    flows = defaultdict[_Node, _Flow](_Flow)

    def feed(nodes: Sequence[_Node], sources: Sequence[_Node]) -> None:
        for node, source in zip(nodes, sources, strict=False):
            if node.type.dtype == F32:
                flows[node].sources.append(source)

    for op in ops:
        if op.name == "step.load":
            feed(op.results, [op.attrs["slot"]])
        elif op.name in ("step.store", "step.push"):
            feed([op.attrs["slot"]], op.operands)
        elif op.name in ("scan", "while_loop"):
            body, count = op.regions[-1], op.attrs.get("carries", len(op.operands))
            feed(body.arguments, [*body.results[:count], *op.operands[count:]])
            feed(op.results, body.results)
        elif op.name == "cond_if":
            for branch in op.regions:
                feed(branch.arguments, op.operands[1:])
                feed(op.results, branch.results)
        else:
            sources: list[_Node] = [operand for operand in op.operands if operand.dtype == F32]
            flows.update({result: _Flow(sources, _rule(op)) for result in op.results if result.dtype == F32})
    return dict(flows)


def _rule(op: Operation) -> _Rule:
    if op.name == "add":
        return all
    if op.name == "decay_add":
        return lambda operands: operands[-1]
    if op.name == "const":
        may_vanish = not _is_far_from_zero(op.result)
    elif op.name == "sub":  # two equal values may cancel, as in a filter that blocks DC
        may_vanish = not any(map(_is_far_from_zero, op.operands))
    elif has(op, Trait.WEIGHTED):
        may_vanish = not _is_far_from_zero(op.operands[-1])
    elif op.name == "clamp":
        may_vanish = op.attrs["min"] < _TINY and op.attrs["max"] > -_TINY
    elif op.name == "maximum":
        may_vanish = not any(x.constant is not None and (x.constant >= _TINY).all() for x in op.operands)
    elif op.name in _NEVER_VANISH or op.name in _MAKE_ZEROS or has(op, Trait.ROUNDS):
        may_vanish = op.name not in _NEVER_VANISH
    else:
        return any
    return lambda _: may_vanish


def _is_far_from_zero(value: Value) -> bool:
    return value.constant is not None and value.dtype == F32 and bool((np.abs(value.constant) >= _TINY).all())


def _floors(ops: list[Operation]) -> defaultdict[Value, float]:
    """The size below which a float falls only by cancelling, as an epsilon sees to. 0 where none is known."""
    floors = defaultdict[Value, float](float)
    for op in (op for op in ops if len(op.results) == 1 and op.result.dtype == F32):
        given = [floors[operand] for operand in op.operands]
        if (constant := op.result.constant) is not None:
            floors[op.result] = float(np.abs(constant).min(initial=1))
        elif has(op, Trait.ADDITIVE, Trait.WEIGHTED):
            floors[op.result] = given[-1] if has(op, Trait.WEIGHTED) else max(given)
        elif op.name == "maximum":
            floors[op.result] = max(min(_least(x), 1) for x in op.operands)
        elif op.name == "clamp":
            floors[op.result] = min(max(op.attrs["min"], -op.attrs["max"], 0), 1)
        elif op.name == "mul":
            floors[op.result] = math.prod(given)
        elif op.name == "pow" and (power := op.operands[1].constant) is not None and (power > 0).all():
            floors[op.result] = given[0] ** float(power.max())
        elif op.name in ("abs", "negate", "sqrt", "reduce_sum", "reduce_mean") or has(op, Trait.VIEW):
            floors[op.result] = given[0]
    return floors


def _least(value: Value) -> float:
    return 0 if value.constant is None else float(value.constant.min())


def _is_singular(op: Operation, floors: Mapping[Value, float]) -> bool:
    if op.name not in _SINGULAR or op.result.dtype != F32:
        return False
    if op.name == "pow" and (power := op.operands[1].constant) is not None and (power >= _LEAST_POWER).all():
        return False
    return floors[op.operands[_SINGULAR[op.name]]] < _TINY
