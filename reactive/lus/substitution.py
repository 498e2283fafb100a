"""Puts other values in the place of some of a node's, wherever their equations stand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ordering import post_order
from midlevel_tosa.rewrite import inline
from reactive.lus.ir import NodeBuilder


def substituted(graph: Graph, added: Sequence[Operation], new: Mapping[Value, Value]) -> Graph:
    """The `added` equations may use the graph's values. All come out in order, or else it raises CycleError."""

    def final(value: Value) -> Value:
        while value in new:
            value = new[value]
        return value

    def needs(op: Operation) -> list[Operation]:
        operands = op.operands[:1] if op.name == "lus.fby" else [] if op.name == "lus.copy" else op.operands
        return [source for x in reversed(operands) if (source := final(x).op)]

    ops = [*graph.ops, *added]
    TopologicalSorter({op: needs(op) for op in ops}).prepare()
    equations = [replace(op, operands=list(map(final, op.operands))) for op in post_order(ops, needs)]
    b, defined = NodeBuilder(), [result for op in equations for result in op.results]
    arguments = [b.argument(x.type, x.name) for x in graph.arguments]
    built = inline(b, Graph(graph.arguments, equations, [*map(final, graph.results), *defined]), arguments)
    later = dict(zip(defined, built[len(graph.results) :], strict=True))
    for op in b.graph.ops:  # what a fby is fed may come further down
        op.operands = [later.get(operand, operand) for operand in op.operands]
    return b.finish(built[: len(graph.results)])
