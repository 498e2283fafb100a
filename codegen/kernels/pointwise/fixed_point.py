"""Exact fixed-point arithmetic: zero points, products that need 64 bits, and `rescale`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from codegen.kernels.kernel import Kernel
from codegen.kernels.pointwise.intervals import Interval, Intervals
from codegen.loops.expr import (
    Const,
    Expr,
    Type,
    Var,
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
from midlevel_tosa.ir import F32, I8, I16, I32, I64, Array, DType, Operation

_LOWEST, _HIGHEST = -(1 << 31), (1 << 31) - 1


def centred(weights: Array, zero_point: int) -> Array:
    """Integer weights less their zero point, in the narrowest type that holds them."""
    if weights.dtype == F32:
        return weights
    wide = weights.astype(np.int64) - zero_point
    fitting = (
        dtype for dtype in (I8, I16, I32) if np.iinfo(dtype).min <= wide.min() <= wide.max() <= np.iinfo(dtype).max
    )
    return wide.astype(next(fitting, wide.dtype))


def magnitude(dtype: DType, zero_point: int) -> int:
    """The furthest that a number of this type can lie from the zero point."""
    limits = np.iinfo(dtype)
    return max(int(limits.max) - zero_point, zero_point - int(limits.min))


def rounding_shift(k: Kernel, x: Expr, count: Expr) -> Expr:
    """To the right, with halves rounded up. It cannot overflow."""
    if (known := number(count)) == 0:
        return x
    if k.target.has("round_shift", x.type):
        return apply("round_shift", x, const(-known, x.type) if known else 0 - count)
    if known and known > 1:
        return ((x >> (known - 1)) + 1) >> 1
    x, count = k.let(x), k.let(count, "count")
    return (x >> count) + (((x << 1) >> count) & 1)


def rounded_product(k: Kernel, a: Expr, b: Expr, shift: int) -> Expr:
    """The low 32 bits of a * b / 2**shift, with halves rounded up."""
    if a.type.lanes == 1 or (shift <= 32 and not k.target.has("mul_high", a.type)):
        return shifted_product(k, a, b, 1 << (shift - 1), shift)
    high = _high_word(k, a, b)
    if shift > 32:
        return rounding_shift(k, high, const(shift - 32, a.type))
    halves = k.let(apply("lshr", a * b, shift - 1), "halves")
    return (high << (32 - shift)) + (apply("lshr", halves + 1, 1) if shift > 1 else halves - apply("lshr", halves, 1))


def in_one_word(k: Kernel, op: Operation, args: list[Expr], intervals: Intervals) -> Expr | None:
    """A shorter form of a shifted product or a rounding shift, if adding the half cannot overflow."""
    if op.result.dtype != I32:
        return None
    if op.name == "mul":
        value, count, reach = args[0] * args[1], int(op.attrs["shift"]), intervals.product(op)
    elif op.name == "arithmetic_right_shift" and op.attrs["round"]:
        value, count, reach = args[0], int(number(args[1]) or 0), intervals[op.operands[0]]
    else:
        return None
    if not 0 < count < 32 or reach.bits > 32:
        return None
    if k.target.has("round_shift", value.type) or (reach + (1 << (count - 1))).bits > 32:
        return rounding_shift(k, value, const(count, value.type))
    return (value + (1 << (count - 1))) >> count


def saturated(k: Kernel, value: Expr, reach: Interval, low: int, high: int) -> Expr:
    """`reach` holds the value."""
    is_low, is_high = low > max(reach.low, _LOWEST), high < min(reach.high, _HIGHEST)
    bits = {(-128, 127): 8, (-32768, 32767): 16}.get((low, high))
    if (is_low or is_high) and k.target.has(f"saturate{bits}", value.type):
        return apply(f"saturate{bits}", value)
    value = maximum(value, low) if is_low else value
    return minimum(value, high) if is_high else value


def _high_word(k: Kernel, a: Expr, b: Expr) -> Expr:
    return apply("mul_high", a, b) if k.target.has("mul_high", a.type) else shifted_product(k, a, b, 0, 32)


def shifted_product(k: Kernel, a: Expr, b: Expr, nudge: int, shift: int) -> Expr:
    """The low 32 bits of (a * b + nudge) >> shift, computed in 64. For vectors the shift is at most 32."""
    if a.type.lanes == 1:
        return convert((apply("mul_low", convert(a, I64), convert(b, I64)) + nudge) >> shift, I32)
    if not _multiplies_in_pairs(k, a):
        return convert((convert(a, I64) * convert(b, I64) + nudge) >> shift, I32)
    even, odd = _wide_products(k, a, b)
    return _joined(k, even + nudge, odd + nudge, shift)


def _multiplies_in_pairs(k: Kernel, x: Expr) -> bool:
    return x.type.lanes > 1 and k.target.has("mul_low", Type(I64, x.type.lanes // 2))


def _wide_products(k: Kernel, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The even and the odd lanes each take one widening multiply."""
    x, y = k.let(bitcast(a, I64), "x"), k.let(bitcast(b, I64), "y")
    odd = apply("mul_low", apply("lshr", x, 32), y if number(b) is not None else apply("lshr", y, 32))
    return apply("mul_low", x, y), odd


def _joined(k: Kernel, even: Expr, odd: Expr, shift: int) -> Expr:
    """32 bits of each, from bit `shift`."""
    if shift == 32 and k.target.has("join_highs", even.type):
        return bitcast(apply("join_highs", even, odd), I32)
    return bitcast(apply("join_halves", apply("lshr", even, shift), odd << (32 - shift)), I32)


def _product_plus(k: Kernel, x: Expr, multiplier: Expr, offset: Expr, shift: int) -> Expr:
    """(x * multiplier + offset * 2**32 + 2**30) >> shift. The addends join first, once for all of a tile's rows."""
    pairs, (even, odd) = k.let(bitcast(offset, I64), "offsets"), _wide_products(k, x, multiplier)
    return _joined(k, even + ((pairs << 32) | 1 << 30), odd + ((pairs & -(1 << 32)) | 1 << 30), shift)


def _scaled(k: Kernel, x: Expr, multiplier: Expr, rounds: bool, shift: int) -> Expr:
    """(x * multiplier + rounds * 2**30) >> shift, for a multiplier that is not negative and a shift of 31 or 32."""
    name = "mul_q31" if rounds else "mul_q31_down"
    if k.target.has(name, x.type):
        return apply(name, x, multiplier) >> (shift - 31)
    return shifted_product(k, x, multiplier, rounds << 30, shift)


@dataclass(frozen=True)
class _Scale:
    """The constants of a `rescale`, in an equal form whose shifts are as near as they can come to the high word."""

    multiplier: Array
    shift: Array
    is_double: bool
    bits: int
    """Those of the input less its zero point, with the sign."""
    overflows: bool
    """Whether shifting the input left, to where a product with 31 fraction bits needs it, could change a result."""

    @staticmethod
    def of(op: Operation, x: Interval) -> "_Scale":
        multiplier, shift = (operand.constant for operand in op.operands[1:])
        assert multiplier is not None and shift is not None
        # A dead channel may take any shift, so it need not keep the others from a short form.
        shift = np.where(multiplier == 0, shift.max(), shift).astype(I64)
        is_double = bool(op.attrs["double_round"] and shift.max() > 31)
        if not is_double:
            spare = max(0, min(31 - int(multiplier.max()).bit_length(), 33 - int(shift.min()), 62 - int(shift.max())))
            multiplier, shift = multiplier << spare, shift + spare
        bits, left = (x + -op.attrs["input_zp"]).bits, np.maximum(31 - shift, 0)
        # An input that is saturated first does no harm if the result then saturates too.
        saturates = multiplier * ((_HIGHEST >> left) << left) >> 31 > magnitude(op.result.dtype, op.attrs["output_zp"])
        overflows = (left > 0) & (bits + left > 32) & (multiplier > 0) & ~saturates
        return _Scale(multiplier, shift, is_double, bits, bool(overflows.any()))


def needs_64_bits(op: Operation) -> bool:
    """Whether a `rescale` takes the general form. The usual one has constant scales and 32-bit steps."""
    x, multiplier, shift = op.operands
    if x.dtype == I64 or multiplier.constant is None or shift.constant is None:
        return True
    if (multiplier.constant < 0).any() or (x.dtype == I32 and op.attrs["input_zp"] != 0):
        return True
    scale = _Scale.of(op, Interval.of_type(x.dtype))
    has_plain_limits = op.result.dtype.itemsize < 4 or (op.result.dtype == I32 and not op.attrs["output_zp"])
    return scale.overflows and not (has_plain_limits and scale.shift.max() <= 31)


def wide_rescale(k: Kernel, op: Operation, x: Expr, multiplier: Expr, shift: Expr, low: int, high: int) -> Expr:
    value, count = k.let(convert(x, I64) - op.attrs["input_zp"]), k.let(convert(shift, I64), "shift")
    nudge = const(1, value.type) << (count - 1)
    if op.attrs["double_round"]:
        nudge = nudge + select(count > 31, select(value >= 0, const(1 << 30, value.type), -(1 << 30)), 0)
    scaled = ((value * convert(multiplier, I64) + nudge) >> count) + op.attrs["output_zp"]
    return convert(clamp(scaled, low, high), I32)


@dataclass
class Rescale:
    """A `rescale` with constant scales that saturates to `low` and `high`.

    `fetch` gives the current element of an array that is broadcast to the result. Each array has a name of its own.
    """

    k: Kernel
    op: Operation
    fetch: Callable[[Array, str], Expr]
    low: int
    high: int
    intervals: Intervals

    def __post_init__(self) -> None:
        self.scale = _Scale.of(self.op, self.intervals[self.op.operands[0]])
        self.reach = self.intervals.unlimited(self.op) or Interval(_LOWEST - 1, _HIGHEST + 1)

    def of(self, x: Expr) -> Expr:
        multiplier, shift, bits = self.scale.multiplier, self.scale.shift, self.scale.bits
        x, zero_point = x - self.op.attrs["input_zp"], int(self.op.attrs["output_zp"])
        if ((multiplier > 0) & (multiplier & (multiplier - 1) == 0)).all():
            right = (shift - np.log2(multiplier).astype(I64)).astype(I32)
            if (right <= 0).all() and bits - right.min() + bool(zero_point) <= 32 and abs(zero_point) < 1 << 30:
                # A power of two that only shifts a narrow value left, as before an addition, rounds nothing.
                return self._saturated((x << self.fetch(-right, "left")) + zero_point)
            if 0 < right.min() <= right.max() < 32 and abs(zero_point) < 1 << 30 and not self.scale.is_double:
                return self._saturated(rounding_shift(self.k, x, self.fetch(right, "right")) + zero_point)
        if shift.min() > 31 and self.k.target.has("round_shift", x.type):
            return self._saturated(self._with_rounding_shift(self.k.let(x), multiplier, shift) + zero_point)
        if (value := self._in_one_instruction(x, zero_point)) is not None:
            return self._saturated(value)
        left = max(32 - int(shift.min()), 0)
        if (
            x.type.lanes == 1
            and not self.scale.is_double
            and bits + left <= 32
            and shift.max() + left < 55
            and abs(zero_point) < 256
        ):
            return self._saturated(self._in_one_multiply_add(x << left, multiplier, shift + left, zero_point))
        offset = (1 << np.maximum(shift - 33, 0)) + (zero_point << np.maximum(shift - 32, 0))
        if shift.min() > 32 and np.abs(offset).max() < 1 << 30:
            return self._saturated(self._from_high_word(self.k.let(x), multiplier, shift, offset.astype(I32)))
        if self.scale.overflows and x.type.lanes == 1:
            nudge, count = self.fetch(1 << (shift - 1), "nudge"), convert(self.fetch(shift.astype(I32), "shift"), I64)
            product = apply("mul_low", convert(x, I64), convert(self.fetch(multiplier, "multiplier"), I64))
            return convert(clamp(((product + nudge) >> count) + zero_point, self.low, self.high), I32)
        if self.scale.overflows:
            value = self._from_both_words(self.k.let(x), multiplier, shift.astype(I32))
        else:
            value = self._in_two_steps(x, multiplier, shift, bits)
        return (
            saturated(self.k, value, self.reach + -zero_point, self.low - zero_point, self.high - zero_point)
            + zero_point
        )

    def _saturated(self, value: Expr) -> Expr:
        value = self.k.let(value) if self.k.target.has("pack", value.type) else value  # which a store may use instead
        return saturated(self.k, value, self.reach, self.low, self.high)

    def _in_one_instruction(self, x: Expr, zero_point: int) -> Expr | None:
        """With a multiply-add that keeps only the high word. Doubling the input puts the first rounding at its edge."""
        scale = self.scale
        left = max(33 - int(scale.shift.min()), int(scale.is_double))
        right = scale.shift + left - 32
        fits = scale.bits + left <= 32 and right.max() < 22 and abs(zero_point) < 256
        if not (fits and self.k.target.has("fma_high", x.type)) or (scale.is_double and left > 1):
            return None
        x, offset = self.k.let(x << left), (2 * zero_point + 1) << (right - 1)
        constants = self.fetch(scale.multiplier.astype(I32), "multiplier"), self.fetch(offset.astype(I32), "offset")
        word = apply("fma_high_rounded" if scale.is_double else "fma_high", x, *constants)
        word = word + (x >> 31) if scale.is_double and self.low < zero_point else word
        return word >> self.fetch(right.astype(I32), "right")

    def _in_one_multiply_add(self, x: Expr, multiplier: Array, shift: Array, zero_point: int) -> Expr:
        """For scalars and shifts from 32. The 64-bit addend rounds, once or twice, and adds the zero point."""
        nudge = (1 << (shift - 1)) + (zero_point << shift) + (self.scale.is_double << 30)
        product = apply("mul_low", convert(x, I64), convert(self.fetch(multiplier, "multiplier"), I64))
        word = convert((product + self.fetch(nudge, "nudge")) >> 32, I32)
        return word >> self.fetch((shift - 32).astype(I32), "right")

    def _with_rounding_shift(self, x: Expr, multiplier: Array, shift: Array) -> Expr:
        is_double = self.scale.is_double
        value = _scaled(self.k, x, self.fetch(multiplier, "multiplier"), is_double, 31)
        if is_double and self.low < self.op.attrs["output_zp"]:
            value = value + (x >> 31)
        return apply("round_shift", value, self.fetch((31 - shift).astype(I32), "shift"))

    def _from_high_word(self, x: Expr, multiplier: Array, shift: Array, offset: Array) -> Expr:
        """Below 1/4, the result lies in the product's high word, where one addition rounds and adds the zero point."""
        scale, is_double = self.fetch(multiplier, "multiplier"), self.scale.is_double
        # The first rounding leans away from zero. After a ReLU the negative side does not matter.
        is_signed = is_double and self.low < self.op.attrs["output_zp"]
        has_room = int(multiplier.max()) + 2 * int(np.abs(offset).max()) + 2 <= _HIGHEST
        is_paired = is_double and _multiplies_in_pairs(self.k, x) and (has_room or not is_signed)
        if is_paired and isinstance(shared := self.fetch(offset, "offset"), Var | Const):
            edge = 31 if is_signed else 32
            word = _product_plus(self.k, x, scale, shared, edge)
            return (word + (x >> 31) if is_signed else word) >> self.fetch((shift - edge).astype(I32), "right")
        if is_signed:
            word = (_scaled(self.k, x, scale, True, 31) + (x >> 31)) >> 1
        elif x.type.lanes == 1:
            return self._in_one_multiply_add(x, multiplier, shift, int(self.op.attrs["output_zp"]))
        else:
            word = _scaled(self.k, x, scale, is_double, 32)
        return self._shifted_right(word + self.fetch(offset, "offset"), (shift - 32).astype(I32))

    def _shifted_right(self, x: Expr, counts: Array) -> Expr:
        """By 1 to 31 bits. A product with a power of two is faster than taking the lanes apart."""
        if self.k.target.shifts_each_lane or x.type.lanes == 1 or counts.min() == counts.max():
            return x >> self.fetch(counts, "right")
        name, edge = ("mul_high", 32) if counts.min() > 1 else ("mul_q31_down", 31)
        return apply(name, x, self.fetch((1 << (edge - counts)).astype(I32), "power"))

    def _from_both_words(self, x: Expr, multiplier: Array, shift: Array) -> Expr:
        """For shifts below 32, saturated to 32 bits."""
        k = self.k
        scale, most = k.let(self.fetch(multiplier, "multiplier"), "scale"), k.let(self.fetch(shift - 1, "most"), "most")
        high, halves = k.let(_high_word(k, x, scale), "high"), k.let(apply("lshr", x * scale, most), "halves")
        floor = k.let((high << (31 - most)) | apply("lshr", halves, 1), "floor")
        rounded = minimum(floor, _HIGHEST - (halves & 1)) + (halves & 1)
        return select(apply("eq", high >> most, high >> 31), rounded, (high >> 31) ^ _HIGHEST)

    def _in_two_steps(self, value: Expr, multiplier: Array, shift: Array, bits: int) -> Expr:
        """A product rounded to 31 fraction bits, between a left and a right shift."""
        k, is_double = self.k, self.scale.is_double
        left, right = np.maximum(31 - shift, 0).astype(I32), np.maximum(shift - 31, 0).astype(I32)
        if left.any() and bits + left.max() > 32:
            limit = k.let(self.fetch(_HIGHEST >> left, "limit"), "limit")
            value = clamp(value, limit ^ -1, limit)
        value, scale = k.let(value << self.fetch(left, "left")), k.let(self.fetch(multiplier, "multiplier"), "scale")
        rounded = _scaled(k, value, scale, True, 31)
        if not right.any():
            return rounded
        if is_double and k.target.has("round_shift", value.type):
            count = k.let(self.fetch(-right, "shift"), "shift")
            return apply("round_shift", rounded + ((value & count) >> 31), count)
        rounded, count = k.let(rounded), k.let(self.fetch(right, "right"), "right")
        # Rounding the last bit separately cannot overflow. Double rounding takes halves away from zero.
        halves = rounded + (rounded >> 31) if is_double else _scaled(k, value, scale, False, 31)
        halves = k.let(halves >> self.fetch(np.maximum(right - 1, 0), "most"), "halves")
        result = (halves >> 1) + (halves & 1)
        return result if right.all() else select(count > 0, result, rounded)
