"""Softmax, its logarithm and L2 normalisation of quantized tensors, along the last axis."""

import math

import numpy as np

from frontends.layers.tensors import reduce
from frontends.quantized import fixed_point
from frontends.quantized.fixed_point import ONE, divide_by_power, if_above, times
from frontends.quantized.scaling import (
    Quantization,
    Quantized,
    centred,
    clamp,
    multiplier_and_exponent,
    rescale,
    saturate,
)
from frontends.quantized.tables import folded, interpolate, samples
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I8, I16, I32, I64, Array, Value
from midlevel_tosa.quantization.formats import shift_left, shift_right


def _along_rows(b: Builder, name: str, x: Value) -> Value:
    return reduce(b, name, x, [x.rank - 1])


class _Exponentials:
    """Of each 8-bit value less the largest in its row. The differences wrap in int8, and index tables as they are."""

    def __init__(self, b: Builder, x: Quantized, beta: float) -> None:
        self.b = b
        self.factor = min(beta * x.scale * 2**26, ONE)
        multiplier, exponent = multiplier_and_exponent(self.factor)
        self.multiplier, self.exponent = int(multiplier), int(exponent)
        self.lowest = -math.floor(31 * 2.0 ** (26 - self.exponent))  # lower differences count for nothing
        self.index = b.cast(b.sub(x.value, _along_rows(b, "reduce_max", x.value)), I8)
        self.differences: Array = -(-np.arange(-128, 128) % 256)
        kept = b.const(np.maximum(self.differences, self.lowest), I32)
        self.scaled = times(b, shift_left(b, kept, max(self.exponent, 0)), self.multiplier)  # Q5
        self.scaled = divide_by_power(b, self.scaled, max(-self.exponent, 0))
        powers = folded(fixed_point.exp_of_negative(b, self.scaled, 5))
        self.powers = self.look_up(np.where(self.differences < self.lowest, 0, powers))  # Q0

    def look_up(self, entries: Array) -> Value:
        return self.b.op("table", self.index, table=entries.astype(I32))

    def total(self) -> Value:
        """In Q12, saturating."""
        b, terms = self.b, shift_right(self.b, self.powers, 12)
        length = terms.shape[-1]
        if isinstance(length, int) and length < 2**12:
            return _along_rows(b, "reduce_sum", terms)
        return b.cast(clamp(b, _along_rows(b, "reduce_sum", b.cast(terms, I64)), (0, ONE)), I32)


def softmax(b: Builder, x: Quantized, to: Quantization, beta: float = 1.0) -> Value:
    """From 8 bits, the output's whole range stands for 0 to 1. From int16, its upper half does."""
    if x.value.dtype == I16:
        return _softmax16(b, x, beta)
    exponentials = _Exponentials(b, x, beta)
    inverse, zeros = fixed_point.reciprocal(b, exponentials.total())
    count = b.pointwise("minimum", b.sub(12 + 30 - 8 * to.dtype.itemsize, zeros), 31)
    doubled = shift_right(b, times(b, exponentials.powers, inverse), count, rounds=False)
    return saturate(b, shift_right(b, b.add(doubled, 1), 1, rounds=False), to)


def _softmax16(b: Builder, x: Quantized, beta: float) -> Value:
    unit, short = Quantization(2 / 65535, 0, I16), Quantization(1.0, 0, I16)
    exp = samples(Quantization(10 / 65535, 32767, I16), unit, np.exp)
    inverse = samples(Quantization(1 / 65535, -32768, I16), unit, lambda v: 1 / (1 + v).astype(np.float32))
    difference = b.sub(b.cast(x.value, I32), b.cast(_along_rows(b, "reduce_max", x.value), I32))
    scaled = rescale(b, difference, x.scale * beta / (10 / 65535))
    powers = interpolate(b, saturate(b, b.add(scaled, 32767), short), exp)
    total = _along_rows(b, "reduce_sum", powers)
    zeros = b.op("clz", total)
    normal = shift_right(b, shift_left(b, total, b.sub(zeros, 1)), 14)
    fraction = interpolate(b, saturate(b, b.sub(normal, 3 << 15), short), inverse)
    return saturate(b, shift_right(b, b.mul(powers, fraction), b.sub(31, zeros)), short, (0, 32767))


def log_softmax(b: Builder, x: Quantized, to: Quantization) -> Value:
    """For 8 bits. The output's scale is 1/16, and its zero point the largest value."""
    e = _Exponentials(b, x, 1.0)
    logarithm = fixed_point.log(b, e.total())
    # The difference at which the result would leave Q5.
    limit = rescale(b, b.add(logarithm, -(2**31)), 2.0 ** (31 - e.exponent) / e.multiplier)
    result = divide_by_power(b, b.sub(e.look_up(folded(e.scaled)), logarithm), 22)
    kept = if_above(b, e.look_up(e.differences), b.pointwise("maximum", limit, e.lowest - 1), result, -256)
    return saturate(b, kept, to)


def l2_normalize(b: Builder, x: Quantized, to: Quantization) -> Value:
    """For 8 bits. The output's scale is 1/128."""
    v = centred(b, x)
    multiplier, right = fixed_point.inverse_sqrt(b, _along_rows(b, "reduce_sum", b.mul(v, v)))
    # For int8 the factor of 128 cancels against the shift as far as it can, which changes the rounding.
    shared = b.pointwise("minimum", right, 7 if to.dtype == I8 else 0)
    scaled = times(b, shift_left(b, v, b.sub(7, shared)), multiplier)
    return saturate(b, divide_by_power(b, scaled, b.sub(right, shared)), to)
