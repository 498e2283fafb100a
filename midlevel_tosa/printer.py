"""Prints a graph for people, in the style of MLIR. Large constants are elided."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from midlevel_tosa.ir import DTYPE_NAMES, Graph, Operation, Value
from midlevel_tosa.ops import definition

MAX_PRINTED_ELEMENTS = 8


class Printer:
    """Names values as it meets them. A dialect can subclass it to print its own operations."""

    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._taken: set[str] = set()

    def name(self, value: Value) -> str:
        if value not in self._names:
            name = re.sub(r"[^A-Za-z0-9_]+", "_", value.name).strip("_") or str(len(self._names))
            while name in self._taken:
                name += f"_{len(self._names)}"
            self._taken.add(name)
            self._names[value] = f"%{name}"
        return self._names[value]

    def names(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.name, values))

    def declarations(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def operation(self, op: Operation) -> list[str]:
        rules = definition(op)
        shown = {
            key: item for key, item in op.attrs.items() if key != "dtype" and not _is(item, rules.defaults.get(key))
        }
        words = [f"{self.names(op.results)} =" if op.results else ""]
        words += [op.name if "." in op.name else f"{rules.dialect}.{op.name}", self.names(op.operands)]
        if shown:
            words.append("{" + ", ".join(f"{key} = {_attribute(item)}" for key, item in shown.items()) + "}")
        if op.results:
            words.append(": " + ", ".join(str(result.type) for result in op.results))
        lines = [" ".join(filter(None, words))]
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
