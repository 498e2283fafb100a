"""How integers stand for real numbers, and the way from one such format to another.

    real = (value - zero_point) * scale * 2**exponent

The scale is known when converting: one number, or one for each channel of the last axis. Few values have an exponent,
which is a tensor of its own. It serves where no range can be fixed: a sum over an endless stream, or a reciprocal.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I8, I32, Array, DType, Value

WIDE_LIMIT = 1 << 29
"""TOSA defines `rescale` only for results below this, before they saturate."""
INT32_MAX = (1 << 31) - 1
_MANTISSA = 1 << 30
_LEAST_EXPONENT = -1000  # that of zero, so that it never decides how two terms are aligned


def compact(scale: Array | float) -> Array:
    """One number, if all the channels have the same."""
    array = np.asarray(scale, np.float64)
    return np.asarray(array.flat[0]) if (array == array.flat[0]).all() else array.ravel()


@dataclass(frozen=True)
class Format:
    dtype: DType
    scale: Array = field(compare=False)
    zero_point: int = 0
    has_exponent: bool = False
    _scale_bytes: bytes = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "scale", compact(self.scale))
        object.__setattr__(self, "_scale_bytes", self.scale.tobytes())

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def limits(self) -> tuple[int, int]:
        info = np.iinfo(self.dtype)
        return max(int(info.min), -WIDE_LIMIT), min(int(info.max), WIDE_LIMIT)

    def holding(self, parts: list[Value]) -> "Fixed":
        """`parts` are the value, and its exponent if it has one."""
        if self.has_exponent:
            return Fixed(parts[0], self.scale, _MANTISSA, exponent=parts[1], is_normal=True)
        low, high = self.limits
        return Fixed(parts[0], self.scale, max(high - self.zero_point, self.zero_point - low), self.zero_point)

    def encode(self, real: Array | float) -> list[Array]:
        """The parts of a constant."""
        array = np.nan_to_num(np.asarray(real, F32)).astype(np.float64)
        if self.has_exponent:
            fraction, exponent = np.frexp(array)
            exponent = np.where(array == 0, _LEAST_EXPONENT, exponent - 30)
            return [np.asarray(np.rint(fraction * _MANTISSA), I32), np.asarray(exponent, I32)]
        return [np.asarray(np.clip(np.rint(array / self.scale) + self.zero_point, *self.limits), self.dtype)]


FLOATING = Format(I32, np.ones(()), has_exponent=True)


@dataclass(frozen=True, eq=False)
class Fixed:
    """`bound` is the most that value - zero_point can be in size. `exponent` broadcasts to the value."""

    value: Value
    scale: Array
    bound: int
    zero_point: int = 0
    exponent: Value | None = None
    is_normal: bool = False
    """Whether it is in the format FLOATING, with 30 bits in each value but zero."""

    @property
    def parts(self) -> list[Value]:
        return [self.value, *([self.exponent] if self.exponent else [])]

    @property
    def reach(self) -> Array:
        """The greatest real number that it can hold, without its exponent."""
        return np.asarray(self.bound * self.scale)

    def fits(self, bits: int) -> bool:
        return self.value.dtype.kind == "i" and 8 * self.value.dtype.itemsize <= bits and not self.exponent

    def times(self, factor: Array | float) -> "Fixed":
        """A positive factor costs nothing."""
        return replace(self, scale=compact(self.scale * factor), is_normal=False)


def constant(b: Builder, array: Array, to: Format, rank: int) -> Fixed:
    """Its bound is its own largest element."""
    parts = to.encode(array)
    x = to.holding([b.with_rank(b.const(part), rank) for part in parts])
    return x if to.has_exponent else replace(x, bound=max(int(np.abs(parts[0] - np.int64(to.zero_point)).max()), 1))


def centred(b: Builder, x: Fixed) -> Value:
    """value - zero_point, as int32."""
    return b.sub(b.cast(x.value, I32), x.zero_point)


def shift_right(b: Builder, x: Value, count: Value | Array | int, rounds: bool = True) -> Value:
    if not isinstance(count, Value) and not np.any(count):
        return x
    return b.pointwise("arithmetic_right_shift", x, count, round=rounds)


def shift_left(b: Builder, x: Value, count: Value | Array | int) -> Value:
    return b.pointwise("logical_left_shift", x, count) if isinstance(count, Value) or np.any(count) else x


def clamped(b: Builder, x: Value, low: Array | int, high: Array | int) -> Value:
    """Each limit is one number, or one for each channel."""
    if np.ptp(low) == np.ptp(high) == 0:
        return b.op("clamp", x, min=int(np.max(low)), max=int(np.max(high)))
    return b.pointwise("minimum", b.pointwise("maximum", x, low), high)


def is_power_of_two(factor: Array) -> bool:
    return bool((np.frexp(factor)[0] == 0.5).all())


def at_scale(b: Builder, x: Fixed, scale: Array) -> Fixed:
    """As int32, with no saturation. The caller has made sure that it fits, under WIDE_LIMIT if it takes a `rescale`."""
    factor = compact(x.scale / scale)
    if is_power_of_two(factor):
        power = np.frexp(factor)[1] - 1
        value = shift_right(b, shift_left(b, centred(b, x), np.clip(power, 0, 31)), np.clip(-power, 0, 31))
    else:
        value = _rescale(b, x, factor, Format(I32, scale))
    return Fixed(value, compact(scale), max(int(np.ceil(x.bound * factor.max())), 1), exponent=x.exponent)


def convert(b: Builder, x: Fixed, to: Format) -> Fixed:
    """Rounds to the nearest, and saturates."""
    if x.value.dtype == F32:
        return _from_float(b, x.value, to)
    if to.has_exponent:
        return normalised(b, x)
    if x.exponent:
        x = _without_exponent(b, x, to.scale)
    factor, (low, high) = compact(x.scale / to.scale), to.limits
    if (x.value.dtype, x.zero_point) == (to.dtype, to.zero_point) and (factor == 1).all() and to.dtype != I32:
        return x
    bound = int(min(np.ceil(x.bound * factor.max()), INT32_MAX))
    if is_power_of_two(factor) and low <= to.zero_point - bound and to.zero_point + bound <= high:
        value = b.cast(b.add(at_scale(b, x, to.scale).value, to.zero_point), to.dtype)
    elif (factor == 1).all():
        value = b.cast(
            b.add(clamped(b, centred(b, x), low - to.zero_point, high - to.zero_point), to.zero_point), to.dtype
        )
    else:
        value = _rescale(b, x, factor, to)
    result = to.holding([value])
    return replace(result, bound=max(min(result.bound, bound), 1))


def _rescale(b: Builder, x: Fixed, factor: Array, to: Format) -> Value:
    factor, value, zero_point = np.minimum(factor, WIDE_LIMIT - 1), x.value, x.zero_point
    shift = np.minimum(31 - np.frexp(factor * (1 + 2**-30))[1], 62)
    if x.bound * factor.max() >= WIDE_LIMIT:
        limit = np.minimum(np.floor((WIDE_LIMIT - 1) / factor), INT32_MAX).astype(np.int64)
        value, zero_point = clamped(b, centred(b, x), -limit, limit), 0
    elif np.ptp(shift) < 12:  # one shift for all channels saves an array, and leaves each multiplier 19 bits
        shift = shift.min()
    operands = b.const(np.rint(np.ldexp(factor, shift)), I32), b.const(shift, I8)
    attrs = {"dtype": to.dtype, "input_zp": zero_point, "output_zp": to.zero_point}
    return b.op("rescale", value, *(b.with_rank(operand, value.rank) for operand in operands), **attrs)


def normalised(b: Builder, x: Fixed) -> Fixed:
    """In the format FLOATING."""
    if x.is_normal:
        return x
    value = centred(b, x)
    zeros = b.op("clz", b.op("abs", value))
    mantissa = shift_right(b, shift_left(b, value, b.sub(zeros, 1)), 1, rounds=False)
    fraction, power = np.frexp(x.scale)
    if is_power_of_two(x.scale):
        power = power - 1
    else:
        mantissa = b.pointwise("mul", mantissa, np.rint(fraction * _MANTISSA), shift=30)
    exponent = b.sub(b.add(x.exponent, power + 2) if x.exponent else power + 2, zeros)
    exponent = b.where(b.pointwise("equal", value, 0), _LEAST_EXPONENT, exponent)
    return FLOATING.holding([mantissa, clamped(b, exponent, _LEAST_EXPONENT, -_LEAST_EXPONENT)])


def _without_exponent(b: Builder, x: Fixed, scale: Array) -> Fixed:
    """At this scale, saturated to WIDE_LIMIT."""
    assert x.exponent
    fraction, power = np.frexp(compact(x.scale / scale))
    value = x.value
    if (fraction == 0.5).all() and x.bound <= _MANTISSA:
        power = power - 1
    else:
        value, power = b.pointwise("mul", value, np.rint(fraction * _MANTISSA), shift=31), power + 1
    exponent = b.add(x.exponent, power)
    left, right = clamped(b, exponent, 0, 29), clamped(b, b.op("negate", exponent), 0, 31)
    limit = b.pointwise("arithmetic_right_shift", WIDE_LIMIT, left)
    value = b.pointwise("minimum", b.pointwise("maximum", shift_right(b, value, right), b.op("negate", limit)), limit)
    return Fixed(shift_left(b, value, left), compact(scale), WIDE_LIMIT)


def from_port(x: Value) -> Fixed:
    """A float input, which only `convert` can read."""
    return Fixed(x, np.ones(()), INT32_MAX)


def _from_float(b: Builder, x: Value, to: Format) -> Fixed:
    """One multiplication and one rounding, which no compiler can fuse, so every target gives the same integers."""
    low, high = (limit - to.zero_point for limit in to.limits)
    steps = b.cast(b.op("clamp", b.mul(x, 1 / to.scale), min=float(low), max=float(high)), I32)
    return to.holding([b.cast(b.add(steps, to.zero_point), to.dtype)])


def to_port(b: Builder, x: Fixed) -> Value:
    """As a float output."""
    real = b.mul(b.cast(centred(b, x), F32), x.scale)
    if not x.exponent:
        return real
    powers = b.const(2.0 ** np.arange(-126, 128), F32)
    return b.mul(real, b.op("take", powers, clamped(b, b.add(x.exponent, 126), 0, 253), axis=0))
