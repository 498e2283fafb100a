"""Prints a graph for people, in the style of MLIR. Large constants are elided."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from midlevel_tosa.ir import DTYPE_NAMES, Graph, Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.definition import DEFINITIONS

MAX_PRINTED_ELEMENTS = 8


class Names:
    """Unique names. Each is a hint, a hint with `.N` after it, or a number where there is no hint."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._taken: set[str] = set()

    def of(self, item: object, hint: str) -> str:
        if item not in self._names:
            name, number = re.sub(r"[^A-Za-z0-9_]+", "_", hint).strip("_"), len(self._names)
            if name and (name in self._taken or name.isdigit()):
                name += f".{number}"
            self._taken.add(name)
            self._names[item] = name or str(number)
        return self._names[item]

    @staticmethod
    def hint(name: str) -> str:
        return "" if name.isdigit() else name.partition(".")[0]


class Printer:
    """Names values as it meets them. A dialect can subclass it to print its own operations."""

    def __init__(self) -> None:
        self._names = Names()

    def name(self, value: Value) -> str:
        return f"%{self._names.of(value, value.name)}"

    def names(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def declarations(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def attributes(self, op: Operation) -> dict[str, str]:
        """Those that differ from their defaults."""
        defaults = definition(op).defaults
        shown = {key: item for key, item in op.attrs.items() if key != "dtype" and not _is(item, defaults.get(key))}
        return {key: _attribute(item) for key, item in shown.items()}

    def operands(self, op: Operation) -> str:
        """What stands between an operation's name and its types."""
        attributes = self.attributes(op)
        return f"{self.names(op.operands)} {dictionary(attributes) if attributes else ''}".strip()

    def remark(self, op: Operation) -> str:
        """What follows an operation's types."""
        return ""

    def operation(self, op: Operation) -> list[str]:
        words = [f"{self.names(op.results)} =" if op.results else "", full_name(op.name), self.operands(op)]
        if op.results:
            words.append(": " + ", ".join(str(result.type) for result in op.results))
        lines = [" ".join(filter(None, [*words, self.remark(op)]))]
        for region in op.regions:
            lines += [f"  ({self.declarations(region.arguments)}) {{", *_indented(self.body(region, "yield")), "  }"]
        return lines

    def body(self, graph: Graph, terminator: str) -> list[str]:
        lines = [line for op in graph.ops for line in self.operation(op)]
        return _indented([*lines, f"{terminator} {self.names(graph.results)}"])

    def function(self, graph: Graph, name: str, keyword: str = "func", terminator: str = "return") -> str:
        results = ", ".join(str(result.type) for result in graph.results)
        head = f"{keyword} @{name}({self.declarations(graph.arguments)}) -> ({results}) {{"
        return "\n".join([head, *self.body(graph, terminator), "}", ""])


def to_text(graph: Graph, name: str = "main") -> str:
    return Printer().function(graph, name)


def full_name(name: str) -> str:
    """An operator's name with its dialect."""
    return name if "." in name else f"{DEFINITIONS[name].dialect}.{name}"


def dictionary(items: dict[str, str]) -> str:
    return "{" + ", ".join(f"{key} = {text}" for key, text in items.items()) + "}"


def _indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _is(item: Any, default: Any) -> bool:
    return not isinstance(item, np.ndarray) and bool(item == default)


def _attribute(item: Any) -> str:
    if isinstance(item, np.ndarray):
        if item.size and (item == item.flat[0]).all():
            return f"dense<{item.flat[0]!s}>"
        return f"dense<[{', '.join(map(str, item.flat))}]>" if item.size <= MAX_PRINTED_ELEMENTS else "dense<...>"
    if isinstance(item, tuple):
        return f"[{', '.join(map(_attribute, item))}]"
    if isinstance(item, np.dtype):
        return DTYPE_NAMES[item]
    return str(item).lower() if isinstance(item, bool) else str(item)
