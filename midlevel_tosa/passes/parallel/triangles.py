"""Finds products with a constant lower triangular matrix, which mix a fixed number of frames causally.

    1 . .                 a . .                    a . .
    1 1 .   cumulative    b a .   convolution      b c .   each frame adds its column to the sums still to come
    1 1 1   sum           c b a   (Toeplitz)       d e f

Rows that are each constant, as in a running mean, scale a cumulative sum. Geometric taps are a recurrence.
"""

import numpy as np

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Array, Graph, Operation, TensorType, Value
from midlevel_tosa.passes.parallel.filters import convolved, running, trimmed
from midlevel_tosa.passes.parallel.linear_maps import static_value
from midlevel_tosa.rewrite import rebuild

MIN_FRAMES = 4
# Of each weight: a few roundings, as between powers that were computed one by one.
_TOLERANCE = 2e-6


def restore_triangles(graph: Graph) -> Graph:
    signals = set(graph.arguments)
    for op in graph.ops:
        if not signals.isdisjoint(op.operands):
            signals.update(op.results)

    def matrices(x: Value) -> Array | None:
        is_square = x.dtype == F32 and x.type.is_static and x.shape[-1] == x.shape[-2] >= MIN_FRAMES
        return static_value(x) if is_square and x not in signals else None

    def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
        if op.name not in ("linear", "matmul") or op.result not in signals or any(op.attrs.values()):
            return None
        x = operands[0]
        if op.name == "linear":
            if not _is_causal(weights := matrices(op.operands[1])) or op.operands[2] in signals:
                return None
            assert weights is not None
            y = _causal(b, b.move_axis(x, x.rank - 1, 0), weights.reshape(*weights.shape, *[1] * (x.rank - 1)))
            return b.add(b.move_axis(y, 0, x.rank - 1), operands[2])
        for side, axis in ((0, 1), (1, 2)):
            weights = matrices(op.operands[side])
            if weights is not None and _is_causal(weights := weights.swapaxes(1, 2) if side else weights):
                y = _causal(b, b.move_axis(operands[1 - side], axis, 0), weights.transpose(1, 2, 0)[..., None])
                return b.move_axis(y, 0, axis)
        return None

    return rebuild(graph, rule)


def _is_causal(matrices: Array | None) -> bool:
    """A few weights below the diagonal, as in a shuffle of channels, are no sign of time."""
    if matrices is None or matrices[..., 0, 1:].any() or np.triu(matrices, 1).any():
        return False
    below = np.asarray(np.tril(matrices, -1).reshape(-1, *matrices.shape[-2:]).any((0, 2)))
    return bool(np.isfinite(matrices).all() and 2 * below.sum() >= len(below) and below[-1])


def _causal(b: Builder, x: Value, weights: Array) -> Value:
    """y[t] = the sum of weights[t, s] * x[s]. The weights' other axes broadcast to an element of x."""
    size = len(weights)
    rows, columns = np.tril_indices(size)
    taps, lower = weights[:, 0], weights[rows, columns]

    def fits(guess: Array) -> bool:
        return bool(np.all(np.abs(guess - lower) <= _TOLERANCE * np.abs(lower) + 1e-9 * np.abs(lower).max(0)))

    if fits(taps[rows]):
        return b.mul(running(b, x, 0), taps[:1] if np.all(taps == taps[0]) else taps)
    if fits(taps[rows - columns]):
        with np.errstate(all="ignore"):
            decay = (taps[1:] * taps[:-1].astype(np.float64)).sum(0) / np.square(taps[:-1], dtype=np.float64).sum(0)
            powers = decay.astype(F32).astype(np.float64) ** np.arange(size).reshape(-1, *[1] * decay.ndim)
            if fits((taps[0] * powers)[rows - columns]):
                return running(b, b.mul(x, taps[:1]), 0, decay)
        return convolved(b, x, 0, trimmed(taps))
    ahead = np.zeros_like(weights)
    ahead[columns, rows - columns] = lower

    def body(inner: Builder, values: list[Value]) -> list[Value]:
        pending, element, column = values
        sums = inner.add(pending, inner.mul(column, element))
        padding = ((0, 1), *[(0, 0)] * element.rank)
        return [inner.op("pad", inner.slice(sums, 0, 1, size - 1), padding=padding), inner.index(sums, 0, 0)]

    return regions.scan(b, [b.zeros(TensorType(F32, x.shape))], [x, b.const(ahead)], body, size)[1]
