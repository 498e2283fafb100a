"""Exact fixed-point arithmetic: products that need 64 bits, and `rescale`."""

from collections.abc import Callable

import numpy as np

from codegen.kernels.kernel import Kernel
from codegen.loops.expr import (
    Const,
    Expr,
    Type,
    apply,
    bitcast,
    clamp,
    const,
    convert,
    maximum,
    minimum,
    number,
    select,
)
from midlevel_tosa.ir import I32, I64, Array, Operation


def shifted_product(k: Kernel, a: Expr, b: Expr, nudge: int, shift: int) -> Expr:
    """The low 32 bits of (a * b + nudge) >> shift, computed in 64."""
    lanes = a.type.lanes
    if shift > 32 or f"mul_low_{Type(I64, lanes // 2)}" not in k.target.natives:
        return convert((convert(a, I64) * convert(b, I64) + nudge) >> shift, I32)
    # The even and the odd lanes each take one widening multiply.
    x, y = k.let(bitcast(a, I64), "x"), k.let(bitcast(b, I64), "y")
    even = apply("lshr", apply("mul_low", x, y) + nudge, shift)
    odd = apply("mul_low", apply("lshr", x, 32), y if number(b) is not None else apply("lshr", y, 32)) + nudge
    keep = Const(a.type, (-1, 0) * (lanes // 2))
    return (bitcast(even, I32) & keep) | (bitcast(odd << (32 - shift), I32) & (keep ^ -1))


def needs_64_bits(op: Operation) -> bool:
    """Whether a `rescale` takes the general form. The usual one has constant scales and 32-bit steps."""
    x, multiplier, shift = op.operands
    if x.dtype == I64 or multiplier.constant is None or shift.constant is None:
        return True
    return bool((multiplier.constant < 0).any()) or (x.dtype == I32 and op.attrs["input_zp"] != 0)


def wide_rescale(k: Kernel, op: Operation, x: Expr, multiplier: Expr, shift: Expr, low: int, high: int) -> Expr:
    value, count = k.let(convert(x, I64) - op.attrs["input_zp"]), k.let(convert(shift, I64), "shift")
    nudge = const(1, value.type) << (count - 1)
    if op.attrs["double_round"]:
        nudge = nudge + select(count > 31, select(value >= 0, const(1 << 30, value.type), -(1 << 30)), 0)
    scaled = ((value * convert(multiplier, I64) + nudge) >> count) + op.attrs["output_zp"]
    return convert(clamp(scaled, low, high), I32)


def rescale(k: Kernel, op: Operation, x: Expr, fetch: Callable[[Array, str], Expr], low: int, high: int) -> Expr:
    """Saturates to `low` and `high`. `fetch` gives the current element of an array that is broadcast."""
    multiplier, shift = op.operands[1].constant, op.operands[2].constant
    assert multiplier is not None and shift is not None
    left, right = np.maximum(31 - shift.astype(I32), 0), np.maximum(shift.astype(I32) - 31, 0)
    zero_point, double = int(op.attrs["output_zp"]), op.attrs["double_round"]
    value = x - op.attrs["input_zp"]
    if left.any():
        # TOSA leaves the result open if this shift overflows. Saturating first keeps a narrow result right anyway.
        if 8 * op.operands[0].dtype.itemsize + left.max() >= 31:
            limit = k.let(const(np.iinfo(I32).max, x.type) >> fetch(left, "left"), "limit")
            value = clamp(value, limit ^ -1, limit)
        value = value << fetch(left, "left")
    value, scale = k.let(value), fetch(multiplier, "multiplier")
    if double or not right.any():
        value = shifted_product(k, value, scale, 1 << 30, 31)
    else:
        floored = shifted_product(k, value, scale, 0, 31)
        value = (
            floored
            if right.all()
            else select(fetch(right, "right") > 0, floored, shifted_product(k, value, scale, 1 << 30, 31))
        )
    if right.any():
        value, count = k.let(value), k.let(fetch(right, "right"), "right")
        # Rounding the last bit separately cannot overflow. Double rounding takes halves away from zero.
        halved = (value + (value >> 31) if double else value) >> (
            maximum(count, 1) - 1 if not right.all() else count - 1
        )
        rounded = (halved + 1) >> 1 if right.min() > 1 else (k.let(halved) >> 1) + (halved & 1)
        value = rounded if right.all() else select(count > 0, rounded, value)
    limits = np.iinfo(I32)
    if low - zero_point > limits.min:
        value = maximum(value, low - zero_point)
    if high - zero_point < limits.max:
        value = minimum(value, high - zero_point)
    return value + zero_point
