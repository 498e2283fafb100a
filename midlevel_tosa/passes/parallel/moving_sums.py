"""Finds moving sums that are written as the difference of a cumulative sum at two places, c[k:] - c[:-k].

After hours of frames c is so large that its rounding error exceeds that difference. So a short window is summed as it
is, and a long one keeps its own total, of what enters less what leaves.
"""

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import replaced
from midlevel_tosa.ir import F32, Graph, Operation, Value
from midlevel_tosa.passes.parallel.cumulative import cumulative, delayed, increments, left_padding
from midlevel_tosa.passes.parallel.filters import convolved, running
from midlevel_tosa.rewrite import rebuild

_MAX_TAPS = 256


def restore_moving_sums(graph: Graph) -> Graph:
    return rebuild(graph, _moving_sum) if any(map(cumulative, graph.ops)) else graph


def _moving_sum(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    if op.name != "sub" or operands[0].type != operands[1].type or op.result.dtype != F32:
        return None
    for axis, size in enumerate(op.result.shape):
        (total, late), (other, early) = (_origin(x, axis) for x in operands)
        if total is other and late >= 0 and late > early and (x := increments(b, total, axis, exact=True)):
            if (width := late - early) <= _MAX_TAPS:
                sums = convolved(b, x, axis, np.ones((width, *[1] * (x.rank - 1))))
            else:
                sums = running(b, b.sub(x, delayed(b, x, axis, width)), axis)
            return b.slice(sums, axis, late, size)
    return None


def _origin(x: Value, axis: int) -> tuple[Value, int]:
    """The value that `x` is a stretch of, and where that starts. Before its start, the value counts as zero."""
    if padding := left_padding(x, axis, 0):
        source, start = _origin(padding[0], axis)
        return (source, start - padding[1]) if start <= 0 else (x, 0)
    op = x.made_by("slice")
    if not op or x.shape != replaced(op.operands[0].shape, axis, x.shape[axis]):
        return x, 0
    offset, (source, start) = op.attrs["start"][axis], _origin(op.operands[0], axis)
    return (source, start + offset) if isinstance(offset, int) and op.attrs["stride"][axis] == 1 else (x, 0)
