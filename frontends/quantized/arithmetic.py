"""Arithmetic on two quantized tensors. They broadcast as in NumPy."""

import math

from frontends.quantized import fixed_point
from frontends.quantized.fixed_point import divide_by_power, if_above, times
from frontends.quantized.scaling import (
    Bounds,
    Quantization,
    Quantized,
    centred,
    multiplier_and_exponent,
    rescale,
    saturate,
)
from frontends.quantized.tables import tabulated
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I16, I32, Value
from midlevel_tosa.quantization.formats import shift_left, shift_right


def aligned(b: Builder, x: Quantized, factor: float, headroom: int) -> Value:
    """(q - zero_point) * 2**headroom * factor, as int32."""
    whole = factor * 2**headroom
    if math.frexp(factor)[0] == 0.5 and whole >= 1:  # a power of two needs no rounding
        return shift_left(b, centred(b, x), int(math.log2(whole)))
    return rescale(b, shift_left(b, centred(b, x), headroom), factor)


def add(
    b: Builder, x: Quantized, y: Quantized, to: Quantization, bounds: Bounds | None = None, operator: str = "add"
) -> Value:
    """`operator` is "add" or "sub". Both sides first go to a fine common scale."""
    headroom = 15 if I16 in (x.value.dtype, y.value.dtype) else 20
    common = 2 * max(x.scale, y.scale)
    terms = [aligned(b, side, side.scale / common, headroom) for side in (x, y)]
    return rescale(b, b.pointwise(operator, *terms), common / (2**headroom * to.scale), to, bounds)


def multiply(b: Builder, x: Quantized, y: Quantized, to: Quantization, bounds: Bounds | None = None) -> Value:
    return rescale(b, b.mul(centred(b, x), centred(b, y)), x.scale * y.scale / to.scale, to, bounds)


def squared_difference(b: Builder, x: Quantized, y: Quantized, to: Quantization) -> Value:
    headroom = 0 if x.value.dtype == I16 else 7
    common = 2 * max(x.scale, y.scale)
    difference = b.sub(*(aligned(b, side, side.scale / common, headroom) for side in (x, y)))
    return rescale(b, b.mul(difference, difference), common * common / (4**headroom * to.scale), to)


def divide(b: Builder, x: Quantized, y: Quantized, to: Quantization, bounds: Bounds | None = None) -> Value:
    """For 8 bits. A divisor of zero acts as the smallest positive one.

    For tiny quotients TFLite Micro shifts by more than 31 bits. A dividend of zero then gives 1 on every processor,
    and so it does here. What other dividends give is undefined there, and 0 here.
    """

    def inverse(q: Value) -> tuple[Value, Value]:
        size = b.op("abs", centred(b, Quantized(q, y.scale, y.zero_point)))
        return fixed_point.reciprocal(b, b.pointwise("maximum", size, 1))

    fraction, zeros = (tabulated(b, y.value, part) for part in (lambda q: inverse(q)[0], lambda q: inverse(q)[1]))
    dividend = if_above(b, centred(b, y), -1, centred(b, x), b.op("negate", centred(b, x)))
    headroom = b.sub(b.op("clz", b.pointwise("bitwise_xor", dividend, shift_right(b, dividend, 31, rounds=False))), 1)
    multiplier, exponent = multiplier_and_exponent(x.scale / (y.scale * to.scale))
    quotient = times(b, times(b, shift_left(b, dividend, headroom), fraction), int(multiplier))
    count = b.sub(b.add(headroom, 31 - int(exponent)), zeros)
    rounded = divide_by_power(b, quotient, b.op("clamp", count, min=0, max=31))
    tiny = b.cast(b.pointwise("equal", dividend, 0), I32)
    return saturate(b, if_above(b, count, 31, tiny, rounded), to, bounds)


def comparable(b: Builder, x: Quantized, y: Quantized) -> tuple[Value, Value]:
    """Integers whose order is that of the real values, to the nearest 1/256."""
    if x.quantization == y.quantization and x.scale >= 1 / 128:  # no two values fall together
        return x.value, y.value
    return aligned(b, x, x.scale, 8), aligned(b, y, y.scale, 8)
