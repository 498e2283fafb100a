"""Builds operations with regions from Python callbacks, which may freely use values from outside."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import Graph, TensorType, Value
from midlevel_tosa.rewrite import inline

Body: TypeAlias = Callable[[Builder, list[Value]], Sequence[Value]]


def trace(b: Builder, types: Sequence[TensorType], body: Body) -> Graph:
    """A graph of what `body` builds from arguments of these types. It may still refer to outer values."""
    inner = b.nested()
    return inner.finish(body(inner, [inner.argument(type) for type in types]))


def free_values(graph: Graph) -> list[Value]:
    """The outer values that a traced graph uses, in order of first use."""
    own = {*graph.arguments, *(result for op in graph.ops for result in op.results)}
    used = [*(operand for op in graph.ops for operand in op.operands), *graph.results]
    return list(dict.fromkeys(value for value in used if value not in own))


def isolate(graphs: Sequence[Graph]) -> tuple[list[Graph], list[Value]]:
    """Copies outer constants in, and turns the other outer values into extra arguments, alike for all the graphs."""
    free = list(dict.fromkeys(value for graph in graphs for value in free_values(graph)))
    captures = [value for value in free if value.constant is None]
    regions = []
    for graph in graphs:
        b = Builder()
        arguments = [b.argument(value.type, value.name) for value in graph.arguments + captures]
        constants = {value: b.const(value.constant, value.dtype) for value in free if value.constant is not None}
        closed = Graph(graph.arguments + captures + list(constants), graph.ops, graph.results)
        regions.append(b.finish(inline(b, closed, arguments + list(constants.values()))))
    return regions, captures


def scan(
    b: Builder, carries: Sequence[Value], sequences: Sequence[Value], body: Body, length: Dim, reverse: bool = False
) -> list[Value]:
    """A `scan`. `body` gets the carries, then one element of each sequence. A single step needs no loop."""
    if length == 1:
        results = list(body(b, [*carries, *(b.squeeze(sequence, 0) for sequence in sequences)]))
        return results[: len(carries)] + [b.unsqueeze(element, 0) for element in results[len(carries) :]]
    types = [carry.type for carry in carries] + [TensorType(item.dtype, item.shape[1:]) for item in sequences]
    regions, captures = isolate([trace(b, types, body)])
    attrs = {"carries": len(carries), "sequences": len(sequences), "length": length, "reverse": reverse}
    return b.build("scan", [*carries, *sequences, *captures], attrs, regions)


def cond_if(
    b: Builder,
    condition: Value,
    then: Callable[[Builder], Sequence[Value]],
    otherwise: Callable[[Builder], Sequence[Value]],
) -> list[Value]:
    """A `cond_if`. With a constant condition, the other branch is never built."""
    condition = b.reshape(condition, ())
    if condition.constant is not None:
        return list(then(b) if condition.constant else otherwise(b))
    branches = [trace(b, [], lambda inner, _: then(inner)), trace(b, [], lambda inner, _: otherwise(inner))]
    regions, captures = isolate(branches)
    return b.build("cond_if", [condition, *captures], {}, regions)


def while_loop(b: Builder, carries: Sequence[Value], test: Body, body: Body, macs: int = 0) -> list[Value]:
    """`macs` are the most multiply-adds of all the iterations together, if the caller knows them."""
    types = [carry.type for carry in carries]
    regions, captures = isolate([trace(b, types, test), trace(b, types, body)])
    regions[1].results += regions[1].arguments[len(carries) :]
    return b.build("while_loop", [*carries, *captures], {"macs": macs}, regions)[: len(carries)]
