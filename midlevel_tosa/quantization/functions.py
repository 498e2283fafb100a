"""Functions of one value, from TOSA's interpolated table of 513 int16 entries.

A smooth function on a known range is one table. Logarithms, powers and exponentials span too many octaves for that.
They split their argument or their result into a whole number of octaves and a fraction, and only that takes a table:

    log2(x) = exponent + table(mantissa)        2**t = table(t - floor(t)) with the exponent floor(t)

Every root, reciprocal and quotient is then 2**(p * log2(x)), right to about 15 bits at any size.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import F32, I16, I32, Array, Operation, Value
from midlevel_tosa.quantization.arithmetic import limited, multiply, summed
from midlevel_tosa.quantization.flow import POWERS
from midlevel_tosa.quantization.formats import (
    WIDE_LIMIT,
    Fixed,
    Format,
    centred,
    clamped,
    convert,
    normalised,
    shift_left,
    shift_right,
)

Function: TypeAlias = Callable[[Array], Array]

SATURATING = ("tanh", "sigmoid", "erf")
CURVED = {*SATURATING, "exp", "log", "sin", "cos", "pow", *POWERS}
"""The operators that take a table."""

_TOP = 32767
_KNOTS = np.linspace(-1, 1, 513)
_OCTAVE = 1 << 16
_OCTAVES = Format(I32, np.array(1 / _OCTAVE))
_MOST_OCTAVES = 250
_SOFTMAX_REACH = 16  # exp(-16) rounds to 0
_LOGITS = Format(I32, np.array(_SOFTMAX_REACH / _OCTAVE))


@dataclass(frozen=True, eq=False)
class Table:
    """A function from -reach to reach, whose results are `entries` times `step`."""

    reach: float
    step: float
    entries: Array
    error: float
    """The most by which it differs from the function, as a share of the largest entry."""

    @property
    def argument(self) -> Format:
        return Format(I16, np.array(self.reach / 32768))

    def at(self, b: Builder, x: Value) -> Fixed:
        """`x` is in the format `argument`."""
        return Fixed(b.op("table", x, table=self.entries), np.array(self.step / 128), _TOP * 128)


def evaluated(ops: Sequence[Operation], points: Array) -> Array:
    """The last result of pointwise operations that read only each other, single numbers, and these points."""
    known: dict[Value, Array] = {}
    for op in ops:
        operands = [known.get(x, points.astype(F32)) if x.constant is None else x.constant.ravel() for x in op.operands]
        (known[op.result],) = evaluate(op, operands)
    return known[ops[-1].result]


def table_of(function: Function, reach: float = 1, most: float = np.inf) -> Table:
    """Results beyond `most` saturate."""

    def values(points: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(np.clip(function(points * reach).astype(np.float64), -most, most))

    fine = np.linspace(-1, 1, 512 * 8 + 1)
    exact, knots = values(fine), values(_KNOTS)
    if not np.isfinite(exact).all():
        return Table(reach, 1, np.zeros(513, I16), np.inf)
    step = float(np.abs(knots).max()) / _TOP or 1.0
    entries = np.rint(knots / step)
    gaps = np.abs(np.interp(fine, _KNOTS, entries) - exact / step)
    is_free = np.interp(fine, _KNOTS, np.abs(knots) >= most) == 0  # saturation makes a corner of its own
    is_steep = np.abs(np.diff(entries)).max() > _TOP  # TOSA does not define that
    return Table(reach, step, entries.astype(I16), np.inf if is_steep else float(gaps[is_free].max(initial=0)) / _TOP)


def settled_reach(function: Function, reach: float) -> float:
    """`reach` or a half of it, a quarter and so on, beyond which the function hardly changes any more."""
    while reach > 2**-10:
        with np.errstate(all="ignore"):
            ends = function(np.outer([-1, 1], np.linspace(reach / 2, reach, 64))).astype(np.float64)
            if not np.ptp(ends, axis=1).max() < np.abs(function(_KNOTS * reach)).max() / _TOP:
                break
        reach /= 2
    return reach


def _in_turn(b: Builder, x: Value, function: Function) -> Fixed:
    """The function of x / 65536, less its whole part."""
    fraction = b.cast(b.sub(b.pointwise("bitwise_and", x, _OCTAVE - 1), _OCTAVE // 2), I16)
    return table_of(lambda points: function((points + 1) / 2)).at(b, fraction)


def log2(b: Builder, x: Fixed) -> Fixed:
    """Of the size. A zero without an exponent has been rounded from something, and counts as a quarter of a step."""
    size = b.op("abs", centred(b, x))
    zeros = b.op("clz", size)
    mantissa = shift_left(b, size, b.sub(zeros, 1))  # its highest bit is bit 30
    fraction = convert(b, _in_turn(b, shift_right(b, mantissa, 14, rounds=False), lambda f: np.log2(1 + f)), _OCTAVES)
    octaves = b.sub(b.add(x.exponent, 31) if x.exponent else 31, zeros)
    octaves = b.where(b.pointwise("equal", size, 0), -_MOST_OCTAVES if x.exponent else -2, octaves)
    whole = shift_left(b, clamped(b, octaves, -_MOST_OCTAVES, _MOST_OCTAVES), 16)
    offset = np.rint(np.log2(x.scale) * _OCTAVE)
    bound = (_MOST_OCTAVES + 1) * _OCTAVE + int(np.abs(offset).max())
    return Fixed(b.add(b.add(whole, fraction.value), offset), _OCTAVES.scale, bound)


def exp2(b: Builder, x: Fixed) -> Fixed:
    octaves = limited(b, convert(b, x, _OCTAVES), _MOST_OCTAVES * _OCTAVE).value
    return replace(_in_turn(b, octaves, np.exp2), exponent=shift_right(b, octaves, 16, rounds=False))


def power(b: Builder, x: Fixed, exponent: float) -> Fixed:
    """Of the size."""
    logarithm = log2(b, x).times(abs(exponent))
    return exp2(b, logarithm if exponent > 0 else replace(logarithm, value=b.op("negate", logarithm.value)))


def signed_power(b: Builder, x: Fixed, exponent: float) -> Fixed:
    """An odd power keeps the sign."""
    size = power(b, x, exponent)
    if exponent % 2 != 1:
        return size
    is_negative = b.pointwise("greater", 0, centred(b, x))
    return replace(size, value=b.where(is_negative, b.op("negate", size.value), size.value))


def sinusoid(b: Builder, x: Fixed, function: Function) -> Fixed:
    """Whole turns drop out of the angle's low 16 bits."""
    if x.exponent:  # a position or a running phase, which no 32 bits could hold whole
        mantissa, exponent = normalised(b, x.times(_OCTAVE / math.tau)).parts
        low = b.pointwise(
            "bitwise_and", shift_right(b, mantissa, clamped(b, b.op("negate", exponent), 0, 31)), _OCTAVE - 1
        )
        turns = shift_left(b, low, clamped(b, exponent, 0, 15))
    else:
        turns = convert(b, x, Format(I32, np.array(math.tau / _OCTAVE))).value
    return _in_turn(b, turns, lambda turn: function(turn * math.tau))


def softmax(b: Builder, x: Fixed, axis: int, is_precise: bool = False) -> Fixed:
    """If `is_precise`, the shares have exponents, so that the least of them still has a logarithm."""
    logits = convert(b, x, _LOGITS).value
    below = b.sub(logits, b.op("reduce_max", logits, axis=axis))
    if is_precise:
        powers = exp2(b, Fixed(below, _LOGITS.scale, 2 * WIDE_LIMIT).times(math.log2(math.e)))
        return multiply(b, powers, power(b, summed(b, powers, axis), -1))
    below = b.pointwise("maximum", below, 1 - _OCTAVE)
    table = table_of(lambda points: np.exp(points + _LOGITS.scale - _SOFTMAX_REACH / 2), _SOFTMAX_REACH / 2)
    powers = table.at(b, b.cast(b.add(below, _TOP), I16))
    shares = multiply(b, powers, power(b, summed(b, powers, axis), -1))
    return limited(b, convert(b, shares, Format(I32, np.array(2.0**-22))), 1 << 22)
