"""Passes rebuild a graph in one walk, so the builder folds and simplifies whatever they produce."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from midlevel_tosa import dims
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, TensorType, Value

Rule: TypeAlias = Callable[[Builder, Operation, list[Value]], Value | Sequence[Value] | None]
"""Gets an old operation and its new operands. Gives the new results, or None to copy the operation."""


def copy(b: Builder, op: Operation, operands: Sequence[Value]) -> list[Value]:
    return b.build(op.name, operands, op.attrs, op.regions)


def inline(b: Builder, graph: Graph, arguments: Sequence[Value], rule: Rule | None = None) -> list[Value]:
    """Builds `graph` on `arguments`, and gives its results. Values that it does not define stand for themselves."""
    new = dict(zip(graph.arguments, arguments, strict=True))
    for op in graph.ops:
        operands = [new.get(operand, operand) for operand in op.operands]
        with b.at(op.location):
            results = rule(b, op, operands) if rule else None
            if results is None:
                results = copy(b, op, operands)
        for old, value in zip(op.results, [results] if isinstance(results, Value) else results, strict=True):
            new[old] = value
            value.name = value.name or old.name
    return [new.get(result, result) for result in graph.results]


def rebuild(graph: Graph, rule: Rule | None = None, types: Sequence[TensorType] | None = None) -> Graph:
    """A new graph, with `rule` applied to the top-level operations. `types` replaces the arguments' types."""
    b = Builder()
    types = [argument.type for argument in graph.arguments] if types is None else types
    arguments = [b.argument(type, old.name) for type, old in zip(types, graph.arguments, strict=True)]
    return b.finish(inline(b, graph, arguments, rule))


def everywhere(graph: Graph, transform: Callable[[Graph], Graph]) -> Graph:
    """Applies a pass inside every region, and then to the graph itself."""

    def rule(b: Builder, op: Operation, operands: list[Value]) -> list[Value]:
        return b.build(op.name, operands, op.attrs, [everywhere(region, transform) for region in op.regions])

    return transform(rebuild(graph, rule) if any(op.regions for op in graph.ops) else graph)


def with_length(graph: Graph, frames: int) -> Graph:
    """The graph for exactly this many input frames."""

    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | list[Value]:
        if op.name == "const" and op.attrs["value"].dtype == object:
            return b.const(np.frompyfunc(dims.resolve, 2, 1)(op.attrs["value"], frames), op.result.dtype)
        attrs = {key: dims.resolve(item, frames) for key, item in op.attrs.items()}
        return b.build(op.name, operands, attrs, [with_length(region, frames) for region in op.regions])

    return rebuild(graph, rule, [TensorType(v.dtype, dims.resolve(v.shape, frames)) for v in graph.arguments])
