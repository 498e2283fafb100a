"""Applies `midlevel_tosa/passes/lockstep.py` to a program: to the loops inside a tick, such as those over frequency."""

from dataclasses import replace

from midlevel_tosa.passes.lockstep import in_lockstep
from reactive.lus import NodeBuilder, Program
from reactive.lus.clocks import Calculus
from reactive.lus.ir import Node
from reactive.lus.substitution import substituted


def with_lockstep(program: Program, width: int) -> Program:
    """Joins scans on the same clock, into carries of up to `width` elements."""
    b, graph = NodeBuilder(), program.main.graph
    if sum(op.name == "scan" for op in graph.ops) < 2:
        return program
    new = in_lockstep(b, graph, width, Calculus().of(program.main).values)
    return replace(program, main=Node(program.main.name, substituted(graph, b.graph.ops, new))) if new else program
