"""Applies `midlevel_tosa/passes/lockstep.py` to a program: to the loops inside a tick, such as those over frequency."""

from dataclasses import replace

from midlevel_tosa.ir import ancestors
from midlevel_tosa.passes.lockstep import in_lockstep
from reactive.lus import NodeBuilder, Program
from reactive.lus.clocks import Calculus
from reactive.lus.ir import Node
from reactive.lus.substitution import substituted


def with_lockstep(program: Program, width: int) -> Program:
    """Joins scans into carries of up to `width` elements. They have one clock, and reach the same outputs, so that a
    NaN in one spoils no further output."""
    b, graph = NodeBuilder(), program.main.graph
    clocks, sources = Calculus().of(program.main).values, [ancestors([output]) for output in graph.results]
    kinds = {
        op: (clocks.get(op.results[0]), *(not its.isdisjoint(op.results) for its in sources))
        for op in graph.ops
        if op.name == "scan"
    }
    new = in_lockstep(b, graph, width, kinds)
    return replace(program, main=Node(program.main.name, substituted(graph, b.graph.ops, new))) if new else program
