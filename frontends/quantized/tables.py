"""Functions of one 8-bit value as look-up tables."""

from collections.abc import Callable

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I8, U8, Array, DType, Value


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
    entries = function(b.const(every_value(x.dtype))).constant
    assert entries is not None
    return look_up(b, x, entries)
