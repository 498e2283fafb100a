"""Stores a float model's weights in fewer bits. Unlike the other passes, this one changes the results a little."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I8, Array, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.rewrite import everywhere, rebuild

_MIN_WEIGHTS = 1024  # smaller layers cost little to read, and would only lose precision
_HALF = np.finfo(np.float16)


def compress_weights(graph: Graph, kind: str) -> Graph:
    """Dense layers and convolutions get int8 weights and a scale for each channel, or weights that float16 holds."""
    return everywhere(graph, partial(rebuild, rule=partial(_compress, kind)))


def fits_half(weights: Array) -> bool:
    """Whether float16 holds them, and they are enough to be worth it. Some processors read its subnormals as zero."""
    if weights.dtype != F32 or weights.size < _MIN_WEIGHTS or weights.flat[0].view(np.int32) & 0x1FFF:
        return False
    sizes = np.abs(weights)
    in_range = ((sizes == 0) | ((sizes >= _HALF.smallest_normal) & (sizes <= _HALF.max))).all()
    return bool(in_range and (weights.astype(np.float16) == weights).all())


def compressible(graph: Graph) -> int:
    """How many layers `compress_weights` narrows."""
    return sum((_weights(op, op.operands) is not None) + sum(map(compressible, op.regions)) for op in graph.ops)


def _weights(op: Operation, operands: Sequence[Value]) -> Array | None:
    """Those with a row for each output channel. A depthwise layer has too few in each to gain from a scale."""
    if not has(op, Trait.WEIGHTED) or definition(op).weight_channels != (0,) or op.attrs["weight_zp"]:
        return None
    weights = operands[1].constant
    if weights is None or weights.dtype != F32 or weights.size < _MIN_WEIGHTS or not np.isfinite(weights).all():
        return None
    return weights


def _compress(kind: str, b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    if (weights := _weights(op, operands)) is None:
        return None
    x, bias = operands[0], operands[2]
    peaks = np.abs(weights).max(tuple(range(1, weights.ndim)), keepdims=True).astype(np.float64)
    peaks[peaks < np.finfo(F32).smallest_normal * 2**16] = 1
    if kind == "int8":
        scales = peaks / 127
        stored = np.rint(weights / scales).astype(I8)
    else:
        # A power of two brings a channel into float16's range, where it would otherwise lose precision.
        fits = peaks.min() > _HALF.smallest_normal * 2**9 and peaks.max() < _HALF.max / 2
        scales = np.ones(1) if fits else 2 ** np.floor(np.log2(peaks) - 8)
        half = (weights / scales).astype(np.float16)
        stored = np.where(np.abs(half) < _HALF.smallest_normal, 0, half).astype(F32)
    if (scales == 1).all():
        return b.op(op.name, x, b.const(stored), bias, **op.attrs)
    sums = b.op(op.name, x, b.const(stored), b.zeros(bias.type), **op.attrs)
    return b.add(b.mul(sums, scales.ravel().astype(F32)), bias)
