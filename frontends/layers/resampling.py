"""Reads a tensor between its elements. A position is in elements, and the first element's centre is at 0."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from frontends.layers import activations
from frontends.layers.tensors import along, fixed
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I32, Array, Value

# A filter with more taps than this is summed by a reduction, so that its code does not grow with it.
_MAX_UNROLLED_TAPS = 4


def filter_weights(distances: Array, cubic: float | None) -> Array:
    """The triangle, or with a coefficient, Keys's cubic."""
    d = np.abs(distances)
    if cubic is None:
        return np.asarray(np.maximum(1 - d, 0))
    inner, outer = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, cubic * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, inner, np.where(d < 2, outer, 0))


def filtered(b: Builder, x: Value, axis: int, sources: Array, weights: Array) -> Value:
    """Output i along `axis` is the sum over k of weights[i, k] * x[sources[i, k]]."""
    # A tap without weight reads the heaviest one's element, so that an infinity does not spread to its neighbours.
    heaviest = np.take_along_axis(sources, np.abs(weights).argmax(1)[:, None], 1)
    needed = (weights != 0).any(0)
    sources, weights = np.where(weights == 0, heaviest, sources)[:, needed], weights[:, needed]
    if sources.shape[1] > _MAX_UNROLLED_TAPS:
        taps = b.op("take", x, b.const(sources, I32), axis=axis)
        products = b.mul(taps, weights.reshape(*weights.shape, *[1] * (x.rank - axis - 1)))
        return b.squeeze(b.op("reduce_sum", products, axis=axis + 1), axis + 1)
    terms = [
        b.mul(b.op("take", x, b.const(source, I32), axis=axis), along(b, b.const(weight, F32), axis, x.rank))
        for source, weight in zip(sources.T, weights.T, strict=True)
    ]
    return reduce(b.add, terms)


def reflected(b: Builder, position: Value, low: float, high: float) -> Value:
    """Folds a position back and forth between two mirrors."""
    if low == high:
        return b.broadcast(b.const(low, F32), position.shape)
    period, distance = 2 * (high - low), b.op("abs", b.sub(position, low))
    phase = b.sub(distance, b.mul(b.op("floor", b.pointwise("div", distance, period)), period))
    return b.add(b.pointwise("minimum", phase, b.sub(period, phase)), low)


def taps(b: Builder, position: Value, mode: str) -> list[tuple[Value, Value]]:
    """The whole positions that "nearest", "linear" or "cubic" sampling reads, each with its weight."""
    if mode == "nearest":
        return [(b.op("round", position), b.const(1, F32))]
    below = b.op("floor", position)
    t = b.sub(position, below)
    if mode == "linear":
        return [(below, b.sub(1, t)), (b.add(below, 1), t)]
    a, rest = -0.75, b.sub(1, t)
    inner = [b.add(b.mul(b.mul(activations.affine(b, d, a + 2, -a - 3), d), d), 1) for d in (t, rest)]
    outer = [b.mul(b.mul(b.mul(t, rest), d), a) for d in (rest, t)]
    return [(b.add(below, i), weight) for i, weight in enumerate((outer[0], *inner, outer[1]), -1)]


def sample(b: Builder, x: Value, axes: Sequence[Sequence[tuple[Value, Value]]], zero_outside: bool) -> Value:
    """x is [N, *sizes, C], and each axis has taps of shape [N, P]. Gives [N, P, C].

    Outside, the image is zero or repeats its border.
    """
    sizes = [fixed(dim, "the size of a sampled image") for dim in x.shape[1:-1]]
    limits.unrolled(math.prod(map(len, axes)))
    table = b.reshape(x, (x.shape[0], -1, x.shape[-1]))
    terms = []
    for corner in itertools.product(*axes):
        flat, weight, inside = b.const(0, I32), b.const(1, F32), b.const(True)
        for size, (position, share) in zip(sizes, corner, strict=True):
            held = activations.clip(b, position, 0, size - 1)
            flat, weight = b.add(b.mul(flat, size), b.cast(held, I32)), b.mul(weight, share)
            if zero_outside:
                inside = b.pointwise("logical_and", inside, b.op("equal", held, position))
        term = b.mul(b.op("gather", table, flat), b.unsqueeze(weight, weight.rank))
        terms.append(b.pointwise("select", b.unsqueeze(inside, 2), term, 0) if zero_outside else term)
    return reduce(b.add, terms)
