"""Functions of one value as look-up tables."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from frontends.quantized.scaling import Quantization, Quantized, round_away
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I8, I16, U8, Array, DType, Value
from midlevel_tosa.quantization.formats import shift_right

RealFunction: TypeAlias = Callable[[Array], Array]


def every_value(dtype: DType) -> Array:
    """The 256 values of int8 or uint8, in rising order."""
    return (np.arange(256) + np.iinfo(dtype).min).astype(dtype)


def look_up(b: Builder, x: Value, entries: Array) -> Value:
    """`entries` are the results for `every_value` of x's type."""
    if x.dtype == U8:
        x = b.cast(b.pointwise("bitwise_xor", x, 128), I8)
    return b.op("table", x, table=entries)


def tabulated(b: Builder, x: Value, function: Callable[[Value], Value]) -> Value:
    """An element-wise `function`. For 8 bits it runs at convert time, on every value, and leaves only its table."""
    if x.dtype not in (I8, U8):
        return function(x)
    return look_up(b, x, folded(function(b.const(every_value(x.dtype)))))


def folded(x: Value) -> Array:
    """What was computed from constants alone."""
    assert x.constant is not None
    return x.constant


def _in_single(function: RealFunction, x: Array) -> Array:
    """A float32 library function, correctly rounded so that tables are alike on every machine."""
    with np.errstate(all="ignore"):
        results = function(x.astype(np.float64)).astype(F32)
    return np.asarray(np.nan_to_num(results, nan=0, posinf=2**60, neginf=-(2**60)))


def sampled(b: Builder, x: Quantized, to: Quantization, function: RealFunction) -> Value:
    """Any function of real numbers: a table for 8 bits, and an interpolated one for 16."""
    source = x.quantization
    if source.dtype == I16:
        return b.cast(interpolate(b, x.value, samples(source, to, function)), I16)
    inputs = (every_value(source.dtype).astype(F32) - x.zero_point) * np.float32(x.scale)
    with np.errstate(over="ignore"):
        results = round_away(_in_single(function, inputs) * (1 / np.float32(to.scale))) + to.zero_point
    return look_up(b, x.value, np.clip(results, *to.limits).astype(to.dtype))


def samples(source: Quantization, to: Quantization, function: RealFunction) -> Array:
    """513 int16 samples, each moved by half the error that interpolation makes midway to the next one."""
    (first, last), (low, high) = ((np.array(q.limits, F32) - q.zero_point) * np.float32(q.scale) for q in (source, to))
    step, gain = (last - first) / np.float32(512), np.float32(65536) / (high - low)
    points = first + np.arange(513, dtype=F32) * step
    values, middles, end = (
        _in_single(function, at) * gain for at in (points, points[:-1] + step / np.float32(2), np.array([last]))
    )
    rounded = round_away(values[:-1]).astype(F32)
    error = round_away((values[1:] + rounded) / np.float32(2)) - round_away(middles)
    return np.asarray(np.clip(np.append(rounded - round_away(error / 2), round_away(end)), *to.limits), I16)


def interpolate(b: Builder, x: Value, entries: Array) -> Value:
    """From int16 to the nearest whole number, as int32."""
    return shift_right(b, b.add(b.op("table", x, table=entries), 64), 7, rounds=False)
