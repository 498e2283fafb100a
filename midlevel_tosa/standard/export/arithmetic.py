"""Expansions of pointwise operators and reductions."""

from functools import reduce

import numpy as np

from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, U8, Operation, Value
from midlevel_tosa.ops import Trait
from midlevel_tosa.ops.pointwise import is_odd
from midlevel_tosa.standard.export.division import quotient
from midlevel_tosa.standard.export.expander import Expander, expands, inexpressible


@expands(Trait.RING, "negate", "abs", "intdiv", "rem", "reduce_sum", "reduce_product")
@expands("maximum", "minimum", "equal", "greater", "greater_equal")
def _widened(b: Expander, op: Operation, *operands: Value) -> Value | None:
    """TOSA computes integers in 32 bits. The cast back wraps, as the narrow operation does."""
    if operands[0].dtype not in (BOOL, I8, U8, I16):
        return None
    return b.cast(b.again(op, *(b.cast(x, I32) for x in operands)), op.result.dtype)


@expands("reduce_max", "reduce_min")
def _unsigned_extreme(b: Expander, op: Operation, x: Value) -> Value | None:
    return b.cast(b.again(op, b.cast(x, I16)), U8) if x.dtype == U8 else None


@expands("cast")
def _cast(b: Expander, op: Operation, x: Value) -> Value | None:
    source, target = x.dtype, op.result.dtype
    if source == U8 and target != I8:
        return b.cast(b.pointwise("bitwise_and", b.native("cast", x, dtype=I32), 255), target)
    if (source, target) == (F32, U8):
        return b.cast(b.cast(b.op("clamp", x, min=0.0, max=255.0), I32), U8)
    if (source, target) == (F32, BOOL):
        return b.op("logical_not", b.pointwise("equal", x, 0))
    return b.cast(b.cast(x, I8), F32) if (source, target) == (BOOL, F32) else None


@expands("clamp")
def _clamp(b: Expander, op: Operation, x: Value) -> Value:
    low, high = op.attrs["min"], op.attrs["max"]
    if x.dtype != F32:
        limits = np.iinfo(I32 if x.dtype == I64 else x.dtype)
        low, high = (int(min(max(bound, limits.min), limits.max)) for bound in (low, high))
    if x.dtype in (F32, I8, I16) and low <= high:
        return b.native("clamp", x, min=low, max=high)
    return b.limit(x, low, high)


@expands("clz", "arithmetic_right_shift", "logical_left_shift", "logical_right_shift")
def _bit_width(b: Expander, op: Operation, x: Value, *count: Value) -> Value:
    if x.dtype == I64:
        raise inexpressible(f"{op.name} on int64")
    if not count:
        return b.cast(b.native("clz", b.cast(x, I32)), x.dtype)
    within = b.pointwise("bitwise_and", count[0], 8 * x.dtype.itemsize - 1)
    if x.dtype == U8:
        return b.cast(b.again(op, b.cast(x, I32), b.cast(within, I32)), U8)
    return b.native(op.name, x, within, **op.attrs)


@expands("intdiv")
def _intdiv(b: Expander, op: Operation, x: Value, divisor: Value) -> Value:
    """TOSA leaves division by zero open; ours gives 0."""
    by_zero = b.pointwise("equal", divisor, 0)
    return b.where(by_zero, 0, b.native("intdiv", x, b.where(by_zero, 1, divisor)))


@expands("rem")
def _remainder(b: Expander, op: Operation, x: Value, divisor: Value) -> Value:
    if x.dtype == F32:
        raise inexpressible("the exact remainder of floats")
    return b.sub(x, b.mul(b.op("intdiv", x, divisor), divisor))


@expands("div")
def _divide(b: Expander, op: Operation, x: Value, divisor: Value) -> Value:
    return quotient(b, x, divisor)


@expands("sqrt")
def _square_root(b: Expander, op: Operation, x: Value) -> Value:
    return b.op("reciprocal", b.op("rsqrt", x))  # x * rsqrt(x) would be NaN at 0


@expands("pow")
def _power(b: Expander, op: Operation, x: Value, exponent: Value) -> Value:
    """TOSA's takes no negative base, and 0 only to a positive power."""
    if exponent.constant is not None and (exponent.constant == 2).all():
        return b.broadcast(b.mul(x, x), op.result.shape)
    zero = b.pointwise("equal", x, 0)
    size = b.native("pow", b.where(zero, 1, b.op("abs", x)), exponent)
    signed = b.where(is_odd(b, exponent), b.op("negate", size), size)
    of_negative = b.where(b.op("greater", exponent, b.op("floor", exponent)), np.nan, signed)
    of_zero = b.where(
        b.pointwise("greater", exponent, 0), 0, b.where(b.pointwise("greater", 0, exponent), np.inf, size)
    )
    return b.where(zero, of_zero, b.where(b.pointwise("greater", 0, x), of_negative, size))


@expands("table")
def _table(b: Expander, op: Operation, x: Value) -> Value:
    table = op.attrs["table"]
    if x.dtype == table.dtype == I8:
        return b.native("table", x, table=table)
    if x.dtype == I8:
        return b.op("take", b.const(table), b.add(b.cast(x, I32), 128), axis=0)
    slopes = np.diff(table.astype(I32))
    if table.dtype == I16 and np.array_equal(slopes, slopes.astype(I16)):
        return b.native("table", x, table=table)
    position = b.add(b.cast(x, I32), 32768)
    index, fraction = b.pointwise("logical_right_shift", position, 7), b.pointwise("bitwise_and", position, 127)
    low, slope = (b.op("take", b.const(entries, I32), index, axis=0) for entries in (table, slopes))
    return b.add(b.mul(low, 128), b.mul(slope, fraction))


@expands("reduce_product")
def _integer_product(b: Expander, op: Operation, x: Value) -> Value | None:
    axis = op.attrs["axis"]
    if x.dtype == F32:
        return None
    return reduce(b.mul, [b.slice(x, axis, i, 1) for i in range(x.type.static_shape[axis])])


@expands("softmax")
def _softmax(b: Expander, op: Operation, x: Value) -> Value:
    powers = b.op("exp", b.sub(x, b.op("reduce_max", x, **op.attrs)))
    return b.mul(powers, b.op("reciprocal", b.op("reduce_sum", powers, **op.attrs)))  # the sum is of moderate size


@expands("argmax")
def _wide_argmax(b: Expander, op: Operation, x: Value) -> Value | None:
    if x.dtype in (F32, I8, I16):
        return None
    axis = op.attrs["axis"]
    length = x.type.static_shape[axis]
    places = b.const(np.arange(length).reshape([-1 if i == axis else 1 for i in range(x.rank)]), I32)
    candidates = b.where(b.op("greater", b.op("reduce_max", x, axis=axis), x), length, places)
    return b.squeeze(b.op("reduce_min", candidates, axis=axis), axis)
