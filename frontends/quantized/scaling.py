"""Quantized tensors, and the ways into, out of and between quantizations."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I8, I32, I64, Array, DType, Value
from midlevel_tosa.quantization import formats
from midlevel_tosa.quantization.formats import Fixed, Format

# One real factor, or an array of them that broadcasts as in NumPy: a vector has one for each channel of the last axis.
Factor: TypeAlias = float | Array
Bounds: TypeAlias = tuple[int, int]

_BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


@dataclass(frozen=True)
class Quantization:
    """The real value of an integer q is scale * (q - zero_point). Per-channel scales go to `rescale` as a Factor."""

    scale: float
    zero_point: int
    dtype: DType

    @property
    def limits(self) -> Bounds:
        info = np.iinfo(self.dtype)
        return int(info.min), int(info.max)

    @property
    def format(self) -> Format:
        return Format(self.dtype, np.array(self.scale), self.zero_point)

    def bounds(self, low: float = -np.inf, high: float = np.inf) -> Bounds:
        """The integers that stand for the real range from `low` to `high`."""
        ends = round_away(np.array([low, high], F32) / np.float32(self.scale)) + self.zero_point
        first, last = np.clip(ends, *self.limits)
        return int(first), int(last)


WIDE = Quantization(1.0, 0, I32)  # for intermediate results


@dataclass(frozen=True)
class Quantized:
    """Integers, with what they stand for."""

    value: Value
    scale: float
    zero_point: int

    @property
    def quantization(self) -> Quantization:
        return Quantization(self.scale, self.zero_point, self.value.dtype)

    @property
    def fixed(self) -> Fixed:
        return self.quantization.format.holding([self.value])


def round_away(x: Factor) -> Array:
    """To the nearest whole number, halves away from zero, as C's `round`."""
    fraction, whole = np.modf(np.asarray(x, np.float64))
    return np.asarray(whole + np.trunc(2 * fraction))


def multiplier_and_exponent(factor: Factor) -> tuple[Array, Array]:
    """factor = multiplier * 2**(exponent - 31), with a 31-bit multiplier. A factor below 2**-32 is zero."""
    if not np.isfinite(factor).all():
        raise Refusal("a quantization scale is zero or not finite", "Calibrate and quantize the model again.")
    fraction, exponent = np.frexp(np.asarray(factor, np.float64))
    multiplier = round_away(fraction * 2**31).astype(I64)
    carried = multiplier == 2**31
    multiplier, exponent = np.where(carried, 2**30, multiplier), exponent.astype(I64) + carried
    return np.where(exponent < -31, 0, multiplier), np.where(exponent < -31, 0, exponent)


def rescale(
    b: Builder, x: Value, factor: Factor, to: Quantization = WIDE, bounds: Bounds | None = None, input_zp: int = 0
) -> Value:
    """(x - input_zp) * factor + to.zero_point, as to.dtype, within `bounds`. `to.scale` plays no part."""
    return clamp(b, rescale_by(b, x, *multiplier_and_exponent(factor), to, input_zp), bounds)


def short_multiplier(multiplier: Array) -> Array:
    """The top 16 bits, rounded."""
    return np.asarray(np.minimum((multiplier + 2**15) >> 16, 2**15 - 1))


def rescale_by(
    b: Builder, x: Value, multiplier: Array, exponent: Array, to: Quantization, input_zp: int = 0, twice: bool = True
) -> Value:
    """An int64 is a 48-bit sum: it takes a 16-bit multiplier and is rounded once. Others can round `twice`."""
    shift = 31 - exponent
    if x.dtype == I64:
        multiplier, shift = short_multiplier(multiplier), shift - 16
    if (shift < 1).any():
        raise Refusal("the output's scale is far too small for its inputs", "Calibrate and quantize the model again.")
    constants = (b.with_rank(b.const(array, dtype), x.rank) for array, dtype in ((multiplier, I32), (shift, I8)))
    attrs = {
        "dtype": to.dtype,
        "input_zp": input_zp,
        "output_zp": to.zero_point,
        "double_round": twice and x.dtype != I64,
    }
    return b.op("rescale", x, *constants, **attrs)


def clamp(b: Builder, x: Value, bounds: Bounds | None) -> Value:
    limits = np.iinfo(x.dtype)
    if bounds is None or bounds == (limits.min, limits.max):
        return x
    return b.op("clamp", x, min=bounds[0], max=bounds[1])


def saturate(b: Builder, x: Value, to: Quantization, bounds: Bounds | None = None) -> Value:
    """x + to.zero_point, as to.dtype."""
    return b.cast(clamp(b, b.add(x, to.zero_point), bounds or to.limits), to.dtype)


def centred(b: Builder, x: Quantized) -> Value:
    """q - zero_point, as int32."""
    return formats.centred(b, x.fixed)


def requantize(b: Builder, x: Quantized, to: Quantization, bounds: Bounds | None = None) -> Value:
    if x.quantization == to:
        return clamp(b, x.value, bounds)
    return rescale(b, x.value, x.scale / to.scale, to, bounds, x.zero_point)


def quantize(b: Builder, x: Value, to: Quantization, ties_to_even: bool = False) -> Value:
    """From float32, saturating. Halves go away from zero in TFLite, and to even in ONNX."""
    x = b.pointwise("div", x, to.scale)
    if ties_to_even:
        x = b.op("round", x)
    else:
        half = b.pointwise("select", b.pointwise("greater", x, 0), _BELOW_HALF, b.const(-_BELOW_HALF, F32))
        x = b.op("trunc", b.add(x, half))
    return b.cast(b.add(x, to.zero_point), to.dtype)


def dequantize(b: Builder, x: Quantized) -> Value:
    return b.mul(b.cast(centred(b, x), F32), x.scale)
