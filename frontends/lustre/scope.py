"""The variables of the node that is being built, and the values of expressions in it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeAlias

from frontends.lustre.syntax import Expr
from frontends.lustre.typing_rules import known, mistyped, whole
from midlevel_tosa.errors import InvalidOperation, Place
from midlevel_tosa.ir import Array, Value
from reactive.lus import NodeBuilder

Static: TypeAlias = Array | str
"""A value at compile time. A text exists only then."""


class Scope:
    """An expression gives a list of values, since a tuple or a call may stand for several.

    A subclass reads the kinds of expression: the kind `call` with its method `_call`.
    """

    def __init__(self) -> None:
        self.b = NodeBuilder()
        self.variables: dict[str, Value] = {}

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        with self.b.at(replace(self.b.location, place=place)):
            try:
                yield
            except InvalidOperation as error:
                raise mistyped(error.problem, "Check the operands' types and sizes.") from None

    def values(self, expr: Expr) -> list[Value]:
        with self.at(expr.place):
            result = getattr(self, f"_{expr.kind}")(expr, *expr.operands)
        return [result] if isinstance(result, Value) else list(result)

    def one(self, expr: Expr) -> Value:
        values = self.values(expr)
        if len(values) != 1:
            with self.at(expr.place):
                raise mistyped(f"{len(values)} values stand where one is needed", "Name them: (a, b) = ...")
        return values[0]

    def all(self, exprs: Sequence[Expr]) -> list[Value]:
        return [value for expr in exprs for value in self.values(expr)]

    def text(self, expr: Expr) -> str | None:
        """The text that the expression stands for, if it is one."""
        return expr.text if expr.kind == "string" else None

    def static(self, expr: Expr, what: str) -> Static:
        with self.at(expr.place):
            return known(self.b, self.one(expr), what) if (text := self.text(expr)) is None else text

    def number(self, expr: Expr, what: str, least: int | None = None) -> int:
        with self.at(expr.place):
            return whole(self.b, self.one(expr), what, least)

    def pairs(self, left: Expr, right: Expr, what: str) -> list[tuple[Value, Value]]:
        lefts, rights = self.values(left), self.values(right)
        if len(lefts) != len(rights):
            raise mistyped(f"{what} has {len(lefts)} and {len(rights)} values on its sides", "Give both as many.")
        return list(zip(lefts, rights, strict=True))
