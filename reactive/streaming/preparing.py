"""The graph passes that come before streaming."""

from midlevel_tosa.ir import Graph
from midlevel_tosa.passes import optimize
from midlevel_tosa.passes.hoisting import hoist_from_scans
from midlevel_tosa.passes.rolling import roll_loops
from reactive.streaming.plan import StreamOptions


def prepared(graph: Graph, options: StreamOptions, spends_memory: bool) -> Graph:
    """`spends_memory` says whether the target trades memory for speed."""
    graph = optimize(roll_loops(graph))
    return hoist_from_scans(graph) if options.hop or (spends_memory and not options.streaming) else graph
