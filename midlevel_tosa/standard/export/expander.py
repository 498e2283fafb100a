"""A builder that keeps only what TOSA has: each operation is expanded as it is added, and so is its expansion.

Two types stay that TOSA lacks. uint8 is only moved and cast, so int8 can hold its bits. int64 is a sum of int16
products, which has 48 bits, or else is exported as int32.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array, Attrs, Graph, Operation, Value
from midlevel_tosa.ops import Rules, definition
from midlevel_tosa.ops.definition import DEFINITIONS
from midlevel_tosa.rewrite import inline
from midlevel_tosa.simplify import simplify
from midlevel_tosa.standard.export.division import quotient, rounded_quotients

Expansion: TypeAlias = Callable[..., Value | Sequence[Value] | None]
"""Takes the expander, the operation and its operands. Gives the results, or None if the next rule is to decide."""

EXPANSIONS = Rules[Expansion]()
expands = EXPANSIONS.register


def inexpressible(what: str) -> Refusal:
    return Refusal(f"TOSA 1.0 cannot express {what}", "Use --emit c, llvm or obj for this model.")


class Expander(Builder):
    def nested(self) -> Expander:
        return Expander(self)

    def build(
        self, name: str, operands: Sequence[Value], attrs: Attrs | None = None, regions: Sequence[Graph] = ()
    ) -> list[Value]:
        fallback = DEFINITIONS[name].expansion if DEFINITIONS[name].dialect != "tosa" else None
        if rules := EXPANSIONS.of(name) + ((fallback,) if fallback else ()):
            op = self._typed(name, operands, attrs, regions)
            if definition(op).evaluate and (simpler := self._fold(op) or simplify(self, op)):
                return simpler
            for rule in rules:
                if (results := rule(self, op, *operands)) is not None:
                    return [results] if isinstance(results, Value) else list(results)
        return super().build(name, operands, attrs, regions)

    def native(self, name: str, *operands: Value, **attrs: Any) -> Value:
        """Adds an operation that the caller knows to be within TOSA's rules."""
        return super().build(name, operands, attrs)[0]

    def again(self, op: Operation, *operands: Value, **changes: Any) -> Value:
        """The same operator, on other operands or with other attributes."""
        return self.op(op.name, *operands, **(op.attrs | changes))

    def limit(self, x: Value, low: Array | float, high: Array | float) -> Value:
        return self.pointwise("minimum", self.pointwise("maximum", x, low), high)


def expanded(graph: Graph) -> Graph:
    b, rounded = Expander(), rounded_quotients(graph)

    def rule(b: Builder, op: Operation, operands: list[Value]) -> list[Value]:
        if op in rounded:
            return [quotient(b, operands[0], operands[1], corrected=True)]
        return b.build(op.name, operands, op.attrs, [expanded(region) for region in op.regions])

    return b.finish(inline(b, graph, [b.argument(value.type, value.name) for value in graph.arguments], rule))
