"""Between a node and a plain graph, whose state is read and written and whose instances are regions."""

from collections.abc import Iterator
from itertools import count

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.quantization.state import CALL, READ, WRITE
from midlevel_tosa.rewrite import copy, inline
from reactive.lus import NodeBuilder
from reactive.lus.ir import Node, instance_parts


def as_graph(node: Node, keys: Iterator[int] | None = None) -> Graph:
    """The node's equations are in order, but for what a `fby` is fed, as streaming leaves them."""
    b, graph, keys = Builder(), node.graph, keys or count()
    new = {x: b.argument(x.type, x.name) for x in graph.arguments}
    copies = {op.result: op.operands[0] for op in graph.ops if op.name == "lus.copy"}
    fed: dict[tuple[int], Operation] = {}

    def built(x: Value) -> Value:
        return built(copies[x]) if x in copies else new[x]

    for op in (op for op in graph.ops if op.name != "lus.copy"):
        with b.at(op.location):
            if op.name == "lus.fby":
                fed[key := (next(keys),)] = op
                results = [b.op(READ, built(op.operands[0]), key=key)]
            elif op.name == "lus.instance":
                (arguments, restart), inner = instance_parts(op), op.attrs["node"]
                operands = list(map(built, [restart, *arguments] if restart else arguments))
                attrs = {"name": inner.name, "restarts": restart is not None}
                results = b.build(CALL, operands, attrs, [as_graph(inner, keys)])
            else:
                results = copy(b, op, list(map(built, op.operands)))
        for old, value in zip(op.results, results, strict=True):
            new[old], value.name = value, value.name or old.name
    for key, op in fed.items():
        with b.at(op.location):
            b.build(WRITE, [built(op.operands[1])], {"key": key})
    return b.finish(list(map(built, graph.results)))


def build(b: NodeBuilder, graph: Graph) -> list[Value]:
    """Gives the builder the graph's arguments and equations, and returns its results."""
    states: dict[tuple[int, ...], Value] = {}

    def rule(_: Builder, op: Operation, operands: list[Value]) -> Value | list[Value] | None:
        if op.name == READ:
            return states.setdefault(op.attrs["key"], b.fby(operands[0]))
        if op.name == WRITE:
            if op.attrs["key"] in states:  # or else nothing reads it
                b.feed(states[op.attrs["key"]], operands[0])
            return []
        if op.name == CALL:
            restart = operands.pop(0) if op.attrs["restarts"] else None
            return b.instance(as_node(op.attrs["name"], op.regions[0]), operands, restart)
        return b.when(operands[0], operands[1], op.attrs["on"]) if op.name == "lus.when" else None

    return inline(b, graph, [b.argument(x.type, x.name) for x in graph.arguments], rule)


def as_node(name: str, graph: Graph) -> Node:
    b = NodeBuilder()
    return b.node(name, build(b, graph))
