"""Rounds float32 values to those that float16 or bfloat16 can hold: to the nearest, with ties to even."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Array, Value


@dataclass(frozen=True)
class _Format:
    fraction_bits: int
    finest: int
    """The exponent of the smallest spacing between two numbers."""
    largest: float
    leaps: tuple[int, ...]
    """Some of these add up to any exponent of a spacing, counted from the finest."""


_FORMATS: dict[int, _Format] = {
    TensorProto.FLOAT16: _Format(10, -24, 65504.0, (16, 8, 4, 2, 1)),
    TensorProto.BFLOAT16: _Format(7, -133, 255 * 2.0**120, (64, 64, 64, 32, 16, 8, 4, 2, 1)),
}
_FINEST_NORMAL = -126  # targets may flush smaller float32 numbers to zero


def rounded_array(array: Array, code: int) -> Array:
    form, wide = _FORMATS[code], array.astype(np.float64)
    with np.errstate(all="ignore"):
        spacing = np.ldexp(1.0, np.maximum(np.frexp(wide)[1] - 1 - form.fraction_bits, form.finest))
        nearest = np.rint(wide / spacing) * spacing
        return np.asarray(np.where(np.abs(nearest) > form.largest, nearest * np.inf, nearest), F32)


def rounded(b: Builder, x: Value, code: int) -> Value:
    """Finds the spacing of the numbers around x by bisection, and rounds to a multiple of it.

    All products are by powers of two, so they stay exact however a C compiler rearranges them.
    """
    form = _FORMATS[code]
    finest = max(form.finest, _FINEST_NORMAL)
    size = b.mul(b.op("abs", x), 2.0**-form.fraction_bits)
    spacing, inverse = b.const(2.0**finest, F32), b.const(2.0**-finest, F32)
    for leap in form.leaps:
        wider = b.mul(spacing, 2.0**leap)
        fits = b.pointwise("greater", size, wider)
        spacing = b.pointwise("select", fits, wider, spacing)
        inverse = b.pointwise("select", fits, b.mul(inverse, 2.0**-leap), inverse)
    nearest = b.mul(b.op("round", b.mul(x, inverse)), spacing)
    overflows = b.pointwise("greater", b.op("abs", nearest), form.largest)
    return b.op("select", overflows, b.mul(nearest, 2.0**127), nearest)
