"""The compile-time names of one node: its parameters, constants and types. Each is computed when first used."""

from collections.abc import Callable, Iterable

from frontends.lustre import generics, syntax
from frontends.lustre.generics import Bindings, CallError
from frontends.lustre.scope import Scope, Static
from frontends.lustre.syntax import Expr
from frontends.lustre.typing_rules import fitted, known, mistyped
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, TensorType

Local = syntax.Parameter | syntax.Constant | syntax.Alias


class Locals:
    def __init__(
        self, scope: Scope, typed: Callable[[Expr], TensorType], items: Iterable[Local], given: Bindings
    ) -> None:
        self._scope, self._typed, self._given = scope, typed, given
        self._items = {item.name: item for item in items}
        self._values: Bindings = {}
        self._open: list[str] = []

    def get(self, name: str) -> Static | TensorType | None:
        if name not in self._items:
            return None
        if name in self._open:
            cycle = " uses ".join([*self._open[self._open.index(name) :], name])
            raise Refusal(f"a definition is recursive: {cycle}", "Remove one of these uses.")
        if name not in self._values:
            self._open.append(name)
            with self._scope.at(self._items[name].place):
                self._values[name] = self.value_of(self._items[name])
            self._open.pop()
        return self._values[name]

    def value_of(self, item: Local) -> Static | TensorType:
        if isinstance(item, syntax.Alias):
            return self._typed(item.type)
        if isinstance(item, syntax.Parameter):
            return self._parameter(item)
        return self._fitted(item, self._scope.static(item.value, item.name))

    def _parameter(self, item: syntax.Parameter) -> Static | TensorType:
        value, choices = self._given.get(item.name), generics.choices(item)
        if isinstance(value, TensorType):
            return value
        if value is None:
            if not item.default:
                remedy = "Use it in an input's type." if item.is_type else f"Add {item.name} = ... to the call."
                raise CallError(f"the parameter {item.name} has no value", remedy)
            value = choices[0] if choices else self._scope.static(item.default, item.name)
        if choices and not (isinstance(value, str) and value in choices):
            listed = " or ".join(map(generics.shown, choices))
            raise CallError(f"{item.name} cannot be {generics.shown(value)}", f"Give {listed}.")
        if item.type and not isinstance(value, str) and value.dtype.kind == "i" and self._typed(item.type).dtype == F32:
            value = value.astype(F32)  # so that `rate = 16000` will do
        try:
            return self._fitted(item, value)
        except Refusal as refusal:
            if refusal.location:  # in the type itself
                raise
            raise CallError(refusal.problem, refusal.remedy) from None

    def _fitted(self, item: syntax.Parameter | syntax.Constant, value: Static) -> Static:
        if not item.type:
            return value
        if isinstance(value, str):
            raise mistyped(f"{item.name} cannot be a text", f"Give a value of type {item.type.text}.")
        b = self._scope.b
        return known(b, fitted(b, b.const(value), self._typed(item.type), item.name), item.name)
