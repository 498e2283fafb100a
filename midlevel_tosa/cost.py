"""Counts the work in a graph."""

from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import Graph, Operation
from midlevel_tosa.ops import definition


def op_macs(op: Operation) -> Dim:
    """Multiply-adds of one run. A branch counts its dearer side, and a `while_loop` one iteration or its `macs`."""
    if count := definition(op).macs:
        return count(op)
    inner = [graph_macs(region) for region in op.regions]
    if op.name == "scan":
        length: Dim = op.attrs["length"]
        return inner[0] * length
    return op.attrs.get("macs") or max(inner, default=0)


def graph_macs(graph: Graph) -> Dim:
    total: Dim = 0
    for op in graph.ops:
        total = total + op_macs(op)
    return total
