"""Finds the part of a graph that is a linear function of one value, and runs it."""

from dataclasses import dataclass

import numpy as np

from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import F32, Array, Operation, Value
from midlevel_tosa.ops import Trait, definition, has


def static_value(x: Value, known: dict[Value, Array | None] | None = None) -> Array | None:
    """The contents of a value that no input affects. The builder does not fold one that outgrows its parts."""
    known = {} if known is None else known
    pending = [x]
    while pending:
        value, op = pending[-1], pending[-1].op
        if value in known:
            pending.pop()
        elif op is None or not definition(op).evaluate or op.name == "custom" or not value.type.is_static:
            known[value] = None
        elif missing := [operand for operand in op.operands if operand not in known]:
            pending += missing
        else:
            arrays = [array for operand in op.operands if (array := known[operand]) is not None]
            results = evaluate(op, arrays) if len(arrays) == len(op.operands) else [None] * len(op.results)
            known.update(zip(op.results, results, strict=True))
    return known[x]


@dataclass
class LinearMap:
    """Operations whose results are all linear in `source`, with no constant part."""

    source: Value
    ops: list[Operation]
    constants: dict[Value, Array]

    def up_to(self, result: Value) -> "LinearMap":
        needed, ops = {result}, []
        for op in reversed(self.ops):
            if op.result in needed:
                needed.update(op.operands)
                ops.append(op)
        return LinearMap(self.source, ops[::-1], self.constants)

    def __call__(self, x: Array) -> Array:
        """The last operation's result."""
        values = self.constants | {self.source: x.astype(F32)}
        for op in self.ops:
            (values[op.result],) = evaluate(op, [values[operand] for operand in op.operands])
        return values[self.ops[-1].result].astype(np.float64)


def linear_map(source: Value, ops: list[Operation], signals: set[Value], known: dict[Value, Array | None]) -> LinearMap:
    """All of `ops` that are linear in `source`. `signals` are the values that depend on any input."""
    found, inside = LinearMap(source, [], {}), {source}
    for op in ops:
        if inside.isdisjoint(op.operands) or len(op.results) != 1 or op.result.dtype != F32:
            continue
        others = [x for x in op.operands if x not in inside]
        if not signals.isdisjoint(others) or (zeros := _must_be_zero(op, [x in inside for x in op.operands])) is None:
            continue
        arrays = {x: array for x in others if (array := static_value(x, known)) is not None}
        if all(x in arrays for x in others) and not any(arrays[x].any() for x in zeros if x in arrays):
            found.ops.append(op)
            found.constants |= arrays
            inside.add(op.result)
    return found


def _must_be_zero(op: Operation, varies: list[bool]) -> list[Value] | None:
    """The operands that make it linear by being zero, where they are constant. None if it is not linear."""
    if has(op, Trait.ADDITIVE) or op.name in ("concat", "fft", "negate", "reduce_sum", "reduce_mean"):
        return op.operands
    if op.name in ("mul", "matmul"):
        return [] if sum(varies) == 1 else None
    if any(varies[1:]):
        return None
    if op.name == "linear":
        return op.operands[2:]
    is_linear = has(op, Trait.VIEW, Trait.REPEATS) or op.name in ("div", "take")
    return [] if is_linear or (op.name == "pad" and op.attrs["value"] == 0) else None
