"""Sums and products of two quantized tensors. They broadcast as in NumPy."""

import math

from frontends.quantized.scaling import Bounds, Quantization, Quantized, centred, rescale
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I16, Value


def aligned(b: Builder, x: Quantized, factor: float, headroom: int) -> Value:
    """(q - zero_point) * 2**headroom * factor, as int32."""
    whole = factor * 2**headroom
    if math.frexp(factor)[0] == 0.5 and whole >= 1:  # a power of two needs no rounding
        return b.pointwise("logical_left_shift", centred(b, x), int(math.log2(whole)))
    return rescale(b, b.pointwise("logical_left_shift", centred(b, x), headroom), factor)


def add(
    b: Builder,
    x: Quantized,
    y: Quantized,
    to: Quantization,
    bounds: Bounds | None = None,
    operator: str = "add",
    precision: type = float,
) -> Value:
    """`operator` is "add" or "sub". Both sides first go to a fine common scale; `precision` holds the scales' ratios."""
    headroom = 15 if I16 in (x.value.dtype, y.value.dtype) else 20
    common = 2 * max(x.scale, y.scale)
    terms = [aligned(b, side, float(precision(side.scale / common)), headroom) for side in (x, y)]
    return rescale(b, b.pointwise(operator, *terms), float(precision(common / (2**headroom * to.scale))), to, bounds)


def multiply(b: Builder, x: Quantized, y: Quantized, to: Quantization, bounds: Bounds | None = None) -> Value:
    return rescale(b, b.mul(centred(b, x), centred(b, y)), x.scale * y.scale / to.scale, to, bounds)
