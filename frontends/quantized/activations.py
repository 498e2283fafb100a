"""Activation functions of quantized tensors. Each 8-bit one is a single table, or less."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from frontends.quantized import fixed_point
from frontends.quantized.fixed_point import divide_by_power, if_above, times
from frontends.quantized.scaling import (
    Bounds,
    Quantization,
    Quantized,
    centred,
    clamp,
    multiplier_and_exponent,
    rescale,
    saturate,
    short_multiplier,
)
from frontends.quantized.tables import every_value, look_up, tabulated
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I8, I16, I32, I64, U8, Array, Value
from midlevel_tosa.quantization.formats import shift_left, shift_right


def _of_centred(b: Builder, x: Quantized, to: Quantization, function: Callable[[Value], Value]) -> Value:
    """`function` maps int32 to int32, both without their zero points."""
    return tabulated(b, x.value, lambda q: saturate(b, function(centred(b, replace(x, value=q))), to))


def relu(b: Builder, x: Quantized, to: Quantization, bounds: Bounds) -> Value:
    if x.quantization == to:
        return clamp(b, x.value, bounds)
    return tabulated(b, x.value, lambda q: rescale(b, q, x.scale / to.scale, to, bounds, x.zero_point))


def leaky_relu(b: Builder, x: Quantized, to: Quantization, slope: float) -> Value:
    def function(v: Value) -> Value:
        below = rescale(b, v, abs(x.scale * slope / to.scale))
        above = rescale(b, v, x.scale / to.scale)
        return if_above(b, v, -1, above, b.op("negate", below) if slope < 0 else below)

    return _of_centred(b, x, to, function)


def prelu(b: Builder, x: Quantized, slopes: Quantized, to: Quantization) -> Value:
    v = centred(b, x)
    below = rescale(b, b.mul(v, centred(b, slopes)), x.scale * slopes.scale / to.scale)
    return saturate(b, if_above(b, v, -1, rescale(b, v, x.scale / to.scale), below), to)


def absolute(b: Builder, x: Quantized, to: Quantization) -> Value:
    return _of_centred(b, x, to, lambda v: rescale(b, b.op("abs", v), x.scale / to.scale))


def rsqrt(b: Builder, x: Quantized, to: Quantization) -> Value:
    """Zero and negative inputs give the largest value."""

    def function(v: Value) -> Value:
        multiplier, right = fixed_point.inverse_sqrt(b, v)
        fraction = times(b, shift_left(b, b.const(1, I32), b.sub(20, right)), multiplier)
        return if_above(b, v, 0, rescale(b, fraction, 2**-20 / (math.sqrt(x.scale) * to.scale)), 2**16)

    return _of_centred(b, x, to, function)


def hard_swish(b: Builder, x: Quantized, to: Quantization) -> Value:
    """For 8 bits. The entries come from 16-bit fixed-point arithmetic."""

    def product(v: Array, multiplier: Array) -> Array:
        return np.asarray((v * short_multiplier(multiplier) + 2**14) >> 15)

    def shifted(v: Array, count: int) -> Array:
        if count >= 0:
            return np.asarray(np.clip(v << count, -(2**15), 2**15 - 1))
        return np.asarray(np.sign(v) * ((np.abs(v) + (1 << (-count - 1))) >> -count))

    precision = np.float32 if to.dtype == U8 else np.float64  # LiteRT's and TFLite Micro's
    fine = (every_value(x.value.dtype).astype(I64) - x.zero_point) << 7
    multiplier, exponent = multiplier_and_exponent(float(precision(x.scale / 128 / (3 / 2**15))))
    before = max(int(exponent) - 1, 0)
    gate = (shifted(product(shifted(fine, before), multiplier), int(exponent) - before) + 2**15) >> 1
    multiplier, exponent = multiplier_and_exponent(float(precision(x.scale / 128 / to.scale)))
    gated = gate * product(fine, multiplier)
    results = shifted(np.sign(gated) * (np.abs(gated) >> 15), int(exponent)) + to.zero_point
    return look_up(b, x.value, np.clip(results, *to.limits).astype(to.dtype))


def sigmoid(b: Builder, x: Quantized, to: Quantization) -> Value:
    """The output's scale is 1/256 for int8, and 1/32768 for int16."""
    if to.dtype == I16:
        return b.cast(sigmoid16(b, *_input_gain(b, x, (0,))), I16)
    return _saturating_curve(b, x, to, lambda v: divide_by_power(b, fixed_point.sigmoid(b, v), 23))


def tanh(b: Builder, x: Quantized, to: Quantization) -> Value:
    """The output's scale is 1/128 for int8, and 1/32768 for int16."""
    if to.dtype == I16:
        return b.cast(tanh16(b, *_input_gain(b, x, (0, 1))), I16)
    return _saturating_curve(b, x, to, lambda v: divide_by_power(b, fixed_point.tanh(b, v), 24))


def _saturating_curve(b: Builder, x: Quantized, to: Quantization, curve: Callable[[Value], Value]) -> Value:
    """`curve` takes Q4. Inputs that might not fit in Q4 give the ends of the range."""
    factor = min(x.scale, 7.5) * 2**27
    radius = math.floor(15 * 2.0 ** (27 - math.frexp(x.scale * 2**27)[1]))

    def function(v: Value) -> Value:
        return if_above(b, v, -radius, if_above(b, v, radius - 1, 256, curve(rescale(b, v, factor))), -256)

    return _of_centred(b, x, to, function)


def _input_gain(b: Builder, x: Quantized, exact_shifts: tuple[int, ...]) -> tuple[Value, int, int]:
    """An int16 tensor as int32, and the multiplier and right shift that bring it to 3 * 4096 steps per unit."""
    require(x.zero_point == 0, "an int16 tensor has a zero point")
    power = math.log2(x.scale) + 12
    if round(power) in exact_shifts and abs(power - round(power)) < 1e-3:
        return b.cast(x.value, I32), 3 << round(power), 0
    multiplier, shift = x.scale * 4096 * 3, 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = 2 * multiplier, shift + 1
    return b.cast(x.value, I32), int(multiplier), shift


def sigmoid16(b: Builder, x: Value, multiplier: int = 3, shift: int = 0) -> Value:
    """With 15 fraction bits. By default x has 12. Both are int16 values held as int32."""
    positive, upper = _upper_half(b, x, multiplier, shift, is_tanh=False)
    return b.op("select", positive, upper, b.sub(2**15, upper))


def tanh16(b: Builder, x: Value, multiplier: int = 3, shift: int = 0) -> Value:
    """As `sigmoid16`."""
    positive, upper = _upper_half(b, x, multiplier, shift, is_tanh=True)
    return b.op("select", positive, upper, b.op("negate", upper))


def _upper_half(b: Builder, x: Value, multiplier: int, shift: int, is_tanh: bool) -> tuple[Value, Value]:
    """Whether the input is positive, and the function of its size, from 256 straight segments."""
    width, spare = (8, 3) if is_tanh else (9, 1)  # the bits of a segment, and those that align it with `_segments`
    if shift == 0 and multiplier < 2**12:
        size = b.op("abs", b.mul(x, multiplier << spare))
        if multiplier << 15 > 255 << width:
            size = b.pointwise("minimum", size, 255 << (width + spare))
    else:
        x = shift_right(b, b.add(b.mul(x, multiplier), (1 << shift) >> 1), shift, rounds=False)
        size = shift_left(b, b.pointwise("minimum", b.op("abs", x), 255 << width), spare)
    line = b.op("table", b.cast(shift_right(b, size, width + spare, rounds=False), I8), table=_segments(is_tanh))
    slope = b.pointwise("bitwise_and", line, 1023)
    return b.pointwise("greater", x, -1), shift_right(b, b.add(line, b.mul(slope, b.sub(size, 1))), 11, rounds=False)


@cache
def _segments(is_tanh: bool) -> Array:
    """Each segment's intercept (rounding included) above bit 10, and its slope below: one look-up serves for both.

    The corners sample the sigmoid every 1/24, raised by half the error midway to the next. Tanh stretches that curve.
    """
    index = np.arange(256)
    here, middle, following = (65536 / (1 + np.exp(-(index + offset) / 24)) for offset in (0, 0.5, 1))
    corners = np.append(np.rint(here + (middle - (here + following) / 2) / 2)[:-1], 65535).astype(I64)
    slopes = np.append(np.diff(corners), 0)
    intercepts = corners - slopes * index
    intercepts = 2 * intercepts - 65535 if is_tanh else np.where(index < 255, intercepts + 1, 65535)
    return np.asarray(np.roll(intercepts * 1024 + slopes, 128), I32)  # the index wraps around in int8
