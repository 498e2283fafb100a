"""A registry of one concern's rules, such as kernels, streaming or export."""

from collections.abc import Callable
from typing import Generic, TypeVar

from midlevel_tosa.ir import Operation
from midlevel_tosa.ops.definition import DEFINITIONS
from midlevel_tosa.ops.traits import Trait

Rule = TypeVar("Rule")


class Rules(Generic[Rule]):
    """A rule is registered for operators by name, or for all that have a trait, whenever those are defined."""

    def __init__(self) -> None:
        self._entries: list[tuple[frozenset[str], Rule]] = []
        self._by_operator: dict[str, tuple[Rule, ...]] = {}

    def register(self, *keys: str | Trait) -> Callable[[Rule], Rule]:
        if unknown := [key for key in keys if not isinstance(key, Trait) and key not in DEFINITIONS]:
            raise LookupError(f"there is no operator {unknown[0]}")

        def add(rule: Rule) -> Rule:
            self._entries.append((frozenset(keys), rule))
            self._by_operator.clear()
            return rule

        return add

    def of(self, op: Operation | str) -> tuple[Rule, ...]:
        """The rules for an operation or an operator's name, in the order of their registration."""
        name = op if isinstance(op, str) else op.name
        if name not in self._by_operator:
            keys = {name, *DEFINITIONS[name].traits}
            self._by_operator[name] = tuple(rule for served, rule in self._entries if served & keys)
        return self._by_operator[name]
