"""Turns the parallel forms in which recurrences are trained back into the recurrences, for streaming."""

from midlevel_tosa.ir import Graph
from midlevel_tosa.passes.parallel.batches import split_batches
from midlevel_tosa.passes.parallel.convolutions import restore_convolutions
from midlevel_tosa.passes.parallel.first_frames import start_from_first_frames
from midlevel_tosa.passes.parallel.moving_sums import restore_moving_sums
from midlevel_tosa.passes.parallel.peeling import peel_initial_states
from midlevel_tosa.passes.parallel.recurrences import restore_recurrences
from midlevel_tosa.passes.parallel.triangles import restore_triangles


def to_recurrent(graph: Graph, overlapping: bool = False) -> Graph:
    """Keeps the arguments and results. `overlapping` windows share nothing of a filter that is as long as they are,
    so there the FFT stays."""
    if all(x.type.is_static for x in graph.arguments):  # otherwise no fixed axis is time
        graph = restore_triangles(graph if overlapping else restore_convolutions(graph))
    if not any(op.name == "scan" for op in graph.ops):
        return graph
    graph = restore_moving_sums(restore_recurrences(split_batches(graph)))
    return start_from_first_frames(peel_initial_states(graph))
