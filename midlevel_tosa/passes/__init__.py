"""Graph rewrites that keep the meaning and make the code faster."""

from midlevel_tosa.ir import Graph
from midlevel_tosa.passes.folding import fold_into_layers
from midlevel_tosa.passes.framing import recognise_frames
from midlevel_tosa.passes.layout import sink_layouts
from midlevel_tosa.passes.shifts import recognise_shifts
from midlevel_tosa.rewrite import everywhere


def optimize(graph: Graph) -> Graph:
    """Keeps the arguments and results. Operators of other dialects pass through untouched."""
    return everywhere(graph, lambda region: fold_into_layers(sink_layouts(recognise_frames(recognise_shifts(region)))))
