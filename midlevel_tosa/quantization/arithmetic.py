"""Sums and products in 32 bits. Each result has a scale at which the largest operands that there can be still fit."""

from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I8, I32, I64, Array, Value
from midlevel_tosa.quantization.formats import (
    FLOATING,
    INT32_MAX,
    WIDE_LIMIT,
    Fixed,
    at_scale,
    centred,
    clamped,
    compact,
    constant,
    is_power_of_two,
    normalised,
    shift_right,
)

_FINE_ENOUGH = 1 << 22  # an operand with this bound is not worth a shift to give it more bits


def _bits(bound: int) -> int:
    return (bound - 1).bit_length()


def _common_scale(x: Fixed, y: Fixed) -> Array:
    """The larger operand's, times a power of two, so that it needs at most a shift."""
    large, small = sorted((x, y), key=lambda side: (side.value.constant is not None, -side.reach.max()))
    scale, total = large.scale, x.reach + y.reach
    if any(side.value.shape[-1:] == (1,) and side.value.constant is None for side in (x, y)):
        scale, total = np.asarray(scale.max()), total.max()  # an operand that broadcasts has no channels
    least = total / (INT32_MAX - 2)
    for side in (large, small):
        if not is_power_of_two(side.scale / scale):
            least = np.maximum(least, side.reach.max(None if np.ndim(total) == 0 else ()) / (WIDE_LIMIT - 1))
    power = np.ceil(np.log2(least / scale))
    if large.bound >= _FINE_ENOUGH:
        power = np.maximum(power, 0)
    return compact(scale * 2 ** (power.max() if np.ptp(power) < 4 else power))


def aligned(b: Builder, x: Fixed, y: Fixed) -> tuple[Fixed, Fixed]:
    """With one scale and one exponent, at which their sum fits."""
    if not x.exponent and not y.exponent:
        scale = _common_scale(x, y)
        return at_scale(b, x, scale), at_scale(b, y, scale)
    x, y = normalised(b, x), normalised(b, y)
    assert x.exponent and y.exponent
    exponent = b.add(b.pointwise("maximum", x.exponent, y.exponent), 1)
    return at_exponent(b, x, exponent, 1), at_exponent(b, y, exponent, 1)


def at_exponent(b: Builder, x: Fixed, exponent: Value, least_shift: int) -> Fixed:
    """`exponent` exceeds each of x's own by at least `least_shift`."""
    assert x.exponent
    count = b.pointwise("minimum", b.sub(exponent, x.exponent), 31)
    return Fixed(shift_right(b, x.value, count), x.scale, -(-x.bound >> least_shift), exponent=exponent)


def add(b: Builder, x: Fixed, y: Fixed, operator: str = "add") -> Fixed:
    """`operator` is "add" or "sub"."""
    x, y = aligned(b, x, y)
    total = replace(x, value=b.pointwise(operator, x.value, y.value), bound=x.bound + y.bound)
    return normalised(b, total) if total.exponent else total


def extreme(b: Builder, x: Fixed, y: Fixed, operator: str) -> Fixed:
    """The "maximum" or "minimum" of numbers with exponents. Choosing one whole keeps a tiny one's digits."""
    x, y = normalised(b, x), normalised(b, y)
    left, right = (side.value for side in aligned(b, x, y))
    first = b.pointwise("greater", *((left, right) if operator == "maximum" else (right, left)))
    value, exponent = (b.where(first, *pair) for pair in zip(x.parts, y.parts, strict=True))
    return replace(x, value=value, exponent=exponent)


def between(b: Builder, x: Fixed, low: float, high: float) -> Fixed:
    """A clamp to limits of any size, which may be infinite."""
    for limit, operator in ((low, "maximum"), (high, "minimum")):
        if np.isfinite(limit):
            x = extreme(b, x, constant(b, np.array(limit), FLOATING, x.value.rank), operator)
    return x


def from_sums(b: Builder, value: Value, scale: Array, bound: int) -> Fixed:
    """A contraction's result. A 48-bit sum is cut to 32 bits, by as short a shift as its `bound` allows."""
    shift = max((bound + 1).bit_length() - 31, 0)
    if value.dtype == I64:
        value = b.pointwise("rescale", value, b.const(1 << 14, I32), b.const(14 + shift, I8), dtype=I32)
    return Fixed(value, compact(scale * 2**shift), min(max(-(-bound >> shift), 1), INT32_MAX))


def unary(b: Builder, x: Fixed, operator: str) -> Fixed:
    """`operator` is "negate" or "abs"."""
    return replace(x, value=b.op(operator, centred(b, x)), zero_point=0)


def multiply(b: Builder, x: Fixed, y: Fixed) -> Fixed:
    shift = max(_bits(x.bound * y.bound) - 30, 0)
    exponent = b.add(x.exponent, y.exponent) if x.exponent and y.exponent else x.exponent or y.exponent
    value = b.pointwise("mul", centred(b, x), centred(b, y), shift=shift)
    return Fixed(value, compact(x.scale * y.scale * 2**shift), -(-x.bound * y.bound >> shift), exponent=exponent)


def one_scale(b: Builder, x: Fixed) -> Fixed:
    """With the same scale for all channels."""
    if not x.scale.ndim:
        return x
    return at_scale(b, x, x.scale.max() * 2.0 ** (_bits(x.bound) - 28))


def summed(b: Builder, x: Fixed, axis: int, is_exact: bool = False) -> Fixed:
    """Each term is first rounded to make room for the others. If `is_exact`, what it loses is summed too."""
    count = x.value.shape[axis]
    assert isinstance(count, int)
    x = one_scale(b, x) if axis == x.value.rank - 1 else x
    if x.exponent and x.exponent.shape[axis] != 1:
        x = normalised(b, x)
        assert x.exponent
        x = at_exponent(b, x, b.op("reduce_max", x.exponent, axis=axis), 0)
    shift, terms = max((x.bound * count).bit_length() - 31, 0), centred(b, x)
    shift += (-(-x.bound >> shift) * count) > INT32_MAX

    def total(parts: Value, bound: int, factor: int) -> Fixed:
        return Fixed(b.op("reduce_sum", parts, axis=axis), x.scale * factor, bound * count, exponent=x.exponent)

    if not is_exact or not shift or count << shift > INT32_MAX:
        return total(shift_right(b, terms, shift), -(-x.bound >> shift), 1 << shift)
    high = total(shift_right(b, terms, shift, rounds=False), -(-x.bound >> shift), 1 << shift)
    low = total(b.pointwise("bitwise_and", terms, (1 << shift) - 1), 1 << shift, 1)
    return add(b, normalised(b, high), low)


def limited(b: Builder, x: Fixed, limit: int) -> Fixed:
    return x if x.bound <= limit else replace(x, value=clamped(b, centred(b, x), -limit, limit), bound=limit)
