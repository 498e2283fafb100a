"""Graph rewrites that keep the meaning and make the code faster."""

from midlevel_tosa.ir import Graph
from midlevel_tosa.rewrite import everywhere, rebuild


def optimize(graph: Graph) -> Graph:
    """Keeps the arguments and results. Operators of other dialects pass through untouched."""
    return everywhere(graph, rebuild)
