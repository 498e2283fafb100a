"""Functions of int32 fixed-point numbers, with the roundings of the gemmlowp library, which TFLite's kernels use.

Qn has n integer bits and 31 - n fraction bits. On constants these fold, and so fill tables.
"""

import math

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I32, Value
from midlevel_tosa.quantization.formats import shift_left, shift_right

ONE = 2**31 - 1  # the nearest in Q0


def raw(real: float, integer_bits: int = 0) -> int:
    return round(real * 2.0 ** (31 - integer_bits))


def times(b: Builder, x: Value, y: Value | int) -> Value:
    """Qm times Qn, in Q(m + n)."""
    return b.pointwise("mul", x, y, shift=31)


def divide_by_power(b: Builder, x: Value, count: Value | int) -> Value:
    """x / 2**count, with halves away from zero. `count` is from 0 to 31."""
    nudge = b.pointwise(
        "bitwise_and", shift_right(b, x, 31, rounds=False), b.pointwise("minimum", b.const(1, I32), count)
    )
    return shift_right(b, b.sub(x, nudge), count)


def saturating_shift_left(b: Builder, x: Value, count: int) -> Value:
    limit = ONE >> count
    return if_above(b, x, limit, ONE, shift_left(b, b.pointwise("maximum", x, -limit - 1), count))


def if_above(b: Builder, x: Value, limit: Value | int, then: Value | int, otherwise: Value | int) -> Value:
    choices = (item if isinstance(item, Value) else b.const(item, I32) for item in (then, otherwise))
    return b.pointwise("select", b.pointwise("greater", x, limit), *choices)


def exp_of_negative(b: Builder, x: Value, integer_bits: int) -> Value:
    """exp(x) in Q0, for x <= 0 with at most 5 integer bits.

    x is split into a part from -1/4 to 0, which takes a Taylor series around -1/8, and whole quarters.
    """
    quarter = raw(0.25, integer_bits)
    part = b.sub(b.pointwise("bitwise_and", x, quarter - 1), quarter)
    t = b.add(shift_left(b, part, integer_bits), raw(1 / 8))
    t2 = times(b, t, t)
    higher = times(b, b.add(divide_by_power(b, times(b, t2, t2), 2), times(b, t2, t)), raw(1 / 3))
    series, centre = b.add(t, divide_by_power(b, b.add(higher, t2), 1)), raw(math.exp(-1 / 8))
    result, quarters = b.add(times(b, series, centre), centre), b.sub(part, x)
    for power in range(-2, integer_bits):
        bit = b.pointwise("bitwise_and", quarters, raw(2.0**power, integer_bits))
        result = if_above(b, bit, 0, times(b, result, raw(math.exp(-(2.0**power)))), result)
    return if_above(b, x, -1, ONE, result)


def _two_over_one_plus(b: Builder, x: Value) -> Value:
    """2 / (1 + x) in Q2, for x from 0 to 1 in Q0, by Newton's method."""
    half = b.add(shift_right(b, x, 1, rounds=False), raw(0.5))
    estimate = b.add(times(b, half, raw(-32 / 17, 2)), raw(48 / 17, 2))
    for _ in range(3):
        error = b.sub(raw(1, 2), times(b, half, estimate))
        estimate = b.add(estimate, shift_left(b, times(b, estimate, error), 2))
    return estimate


def one_over_one_plus(b: Builder, x: Value) -> Value:
    return saturating_shift_left(b, _two_over_one_plus(b, x), 1)


def reciprocal(b: Builder, x: Value) -> tuple[Value, Value]:
    """For x > 0: the reciprocal in Q0 of x brought between 1 and 2, and the leading zeros of x."""
    zeros = b.op("clz", x)
    return one_over_one_plus(b, b.pointwise("bitwise_and", shift_left(b, x, zeros), ONE)), zeros


def sigmoid(b: Builder, x: Value) -> Value:
    """From Q4 to Q0."""
    upper = one_over_one_plus(b, exp_of_negative(b, b.op("negate", b.op("abs", x)), 4))
    return if_above(b, x, 0, upper, if_above(b, x, -1, raw(0.5), b.sub(ONE, upper)))


def tanh(b: Builder, x: Value) -> Value:
    """From Q4 to Q0."""
    decay = exp_of_negative(b, b.op("negate", b.op("abs", x)), 5)  # read as Q5, x is doubled
    upper = saturating_shift_left(b, b.sub(_two_over_one_plus(b, decay), raw(1, 2)), 2)
    return if_above(b, x, 0, upper, if_above(b, x, -1, 0, b.op("negate", upper)))


def inverse_sqrt(b: Builder, x: Value) -> tuple[Value, Value]:
    """For a whole number x: a multiplier in Q0, and the right shift that makes it 1 / sqrt(x). Below 1, x acts as 1."""
    whole = b.pointwise("maximum", x, 1)
    pairs = shift_right(b, b.sub(b.op("clz", whole), 1), 1, rounds=False)
    normal = shift_right(b, shift_left(b, whole, shift_left(b, pairs, 1)), 3, rounds=False)
    half, estimate = shift_right(b, normal, 1), b.const(raw(1, 3), I32)
    for _ in range(5):
        cube = saturating_shift_left(b, times(b, times(b, estimate, estimate), estimate), 6)
        estimate = saturating_shift_left(b, b.sub(times(b, estimate, raw(1.5, 3)), times(b, half, cube)), 3)
    count = b.sub(12, pairs)
    right = b.pointwise("maximum", count, 0)
    multiplier = shift_left(b, times(b, estimate, raw(math.sqrt(0.5))), b.sub(right, count))
    return if_above(b, x, 1, multiplier, ONE), if_above(b, x, 1, right, 0)


def log(b: Builder, x: Value) -> Value:
    """From Q12 to Q5, for x >= 1.

    x is r * 2**(n ± 1/4), with r near 2**(-1/4). The logarithm of r comes from a rational approximation.
    """
    root, quarter = 2**0.25, raw(0.25, 6)
    zeros = b.op("clz", x)
    first = saturating_shift_left(b, times(b, shift_left(b, x, b.sub(zeros, 1)), raw(math.sqrt(0.5))), 1)
    room = b.sub(b.op("clz", times(b, x, raw(math.sqrt(0.5)))), 1)
    second = if_above(b, zeros, room, shift_left(b, x, room), ONE)
    powers = [b.add(shift_left(b, b.sub(12, n), 25), offset) for n, offset in ((zeros, quarter), (room, -quarter))]
    r = b.pointwise("minimum", first, second)
    p = b.pointwise("logical_right_shift", b.add(r, raw(1 / root) + 1), 1)
    q = shift_left(b, b.sub(r, raw(1 / root)), 1)
    q2 = times(b, q, q)
    numerator = b.add(times(b, q, r), times(b, times(b, q, q2), raw(11 / 240 * root)))
    inner = b.add(b.add(q, raw(2 / root - root)), times(b, q2, raw(root / 20)))
    denominator = b.add(times(b, p, inner), times(b, q, raw(root / 4)))
    fraction = times(b, divide_by_power(b, numerator, 6), one_over_one_plus(b, denominator))
    return shift_left(b, b.add(times(b, b.pointwise("maximum", *powers), raw(math.log(2))), fraction), 1)
