"""Spells equal computations alike, however an exporter folded constants into them, so that they can be compared."""

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.rewrite import copy


class NormalForm:
    """A rewrite rule. Two results in one builder that are the same Value are equal for all finite numbers, up to the
    order in which constants are added."""

    def __init__(self) -> None:
        self._order: dict[Value, int] = {}

    def __call__(self, b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        if len(op.results) != 1 or op.result.dtype != F32 or all(x.constant is not None for x in operands):
            return None
        if op.name == "linear" and operands[2].constant is not None:
            product = b.op("linear", *operands[:2], b.zeros(operands[2].type), **op.attrs)
            return self._sum(b, [product, operands[2]])
        if op.name == "add":
            return self._sum(b, operands)
        if op.name == "sub" and operands[1].constant is not None:
            return self._sum(b, [operands[0], b.const(-operands[1].constant)])
        if op.name == "mul" and any(x.constant is not None and not x.constant.any() for x in operands):
            return b.const(np.zeros(op.result.type.static_shape, F32))
        if has(op, Trait.RELAYOUT) or op.name == "slice":
            return self._sum(b, [copy(b, op, [term])[0] for term in _terms(operands[0])])
        return b.op(op.name, *self._sorted(operands), **op.attrs) if has(op, Trait.COMMUTATIVE) else None

    def _sum(self, b: Builder, operands: list[Value]) -> Value:
        """The constants come last, as one of the full shape."""
        terms = [term for x in operands for term in _terms(x)]
        varying = self._sorted([term for term in terms if term.constant is None])
        shape = np.broadcast_shapes(*(term.type.static_shape for term in terms))
        offset = sum((term.constant for term in terms if term.constant is not None), np.zeros(shape, F32))
        if not varying:
            return b.const(offset)
        return b.add(varying[0] if len(varying) == 1 else b.add(*varying), b.const(offset))

    def _sorted(self, values: list[Value]) -> list[Value]:
        return sorted(values, key=lambda x: self._order.setdefault(x, len(self._order)))


def _terms(x: Value) -> list[Value]:
    op = x.made_by("add")
    return (
        op.operands
        if op and op.operands[0].type == op.operands[1].type and op.operands[1].constant is not None
        else [x]
    )
