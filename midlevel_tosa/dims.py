"""Dimensions: plain integers, or lengths that depend on the one symbol, the number of input frames T.

A model that is free in time has shapes that depend on T, and streaming needs them exactly: they say on which frame each
output exists. Layers only add, multiply and floor-divide by constants, so every such length repeats with some period
while it grows. A convolution with kernel 3 and stride 2 gives (T - 3) // 2 + 1 outputs:

    T         2  3  4  5  6  7
    outputs   0  1  1  2  2  3        Length(table=(-1, 0), growth=1): one more output for every two frames

Arithmetic evaluates both sides over a common period and tabulates the result, so there are no expressions to simplify.
What leaves this form, such as an axis of T * T elements, is refused.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from numbers import Integral
from typing import Any, TypeAlias

from midlevel_tosa.errors import Refusal

_REMEDY = "Give the input a fixed length with --input-shape."
MAX_PERIOD = 1 << 16
# Exporters write the size of x[:2] as min(T, 2), and a slice takes its stream to be that long. min(T, 512) is a limit.
SHORT_STREAM = 32


@dataclass(frozen=True)
class Length:
    """The function f(T) = table[T % P] + growth * (T // P), where P = len(table).

    Sums, multiples and floor divisions of T all have this form. P is kept minimal, so equal functions compare equal.
    """

    table: tuple[int, ...]
    growth: int

    def at(self, frames: int) -> int:
        laps, phase = divmod(frames, len(self.table))
        return self.table[phase] + self.growth * laps

    @property
    def rate(self) -> Fraction:
        """Elements per input frame, in the long run."""
        return Fraction(self.growth, len(self.table))

    def frames_for(self, count: int) -> int:
        """The least T, possibly negative, at which this growing length reaches `count`."""
        period = len(self.table)
        return min(phase - period * ((start - count) // self.growth) for phase, start in enumerate(self.table))

    def __add__(self, other: Dim) -> Dim:
        return _combine(operator.add, self, other)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return _combine(operator.sub, self, other)

    def __rsub__(self, other: Dim) -> Dim:
        return _combine(operator.sub, other, self)

    def __neg__(self) -> Dim:
        return self * -1

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Length):
            raise Refusal("a size grows with the square of the unbounded length", _REMEDY)
        return _combine(operator.mul, self, other)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        if isinstance(other, Length):
            ratio = self.rate / other.rate if other.growth else Fraction(0)
            if other * ratio.numerator != self:
                raise Refusal(f"cannot divide the length {self} by {other}", _REMEDY)
            return ratio.numerator
        divisor = _whole(other)
        laps = abs(divisor) // math.gcd(self.growth, divisor)
        return _tabulate(lambda frames: self.at(frames) // divisor, len(self.table) * laps)

    def __rfloordiv__(self, other: int) -> Dim:
        raise Refusal(f"cannot divide {other} by the unbounded length {self}", _REMEDY)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: int) -> Dim:
        """An index that goes round once, as in a roll. The stream is taken to be longer than it."""
        if self.growth <= 0:
            raise Refusal(f"cannot divide {other} by the unbounded length {self}", _REMEDY)
        return self + other if other < 0 else other

    def __lt__(self, other: Dim | float) -> bool:
        return decide(operator.lt, self, other)

    def __le__(self, other: Dim | float) -> bool:
        return decide(operator.le, self, other)

    def __gt__(self, other: Dim | float) -> bool:
        return decide(operator.gt, self, other)

    def __ge__(self, other: Dim | float) -> bool:
        return decide(operator.ge, self, other)

    def __repr__(self) -> str:
        period, start = len(self.table), self.table[0]
        steps = [phase for phase in range(1, period) if self.table[phase] != self.table[phase - 1]]
        if len(steps) > 1 or (steps and self.table[-1] != start + self.growth):
            return f"T~{self.rate}"
        inner = f"(T+{period - steps[0]})" if steps else "T"
        text = inner if period == 1 else f"{inner}/{period}"
        return (text if self.growth == 1 else f"{text}*{self.growth}") + (f"{start:+}" if start else "")


Dim: TypeAlias = int | Length
Shape: TypeAlias = tuple[Dim, ...]
T = Length((0,), 1)


def at(dim: Dim, frames: int) -> int:
    return dim.at(frames) if isinstance(dim, Length) else dim


def period_of(dim: Dim) -> int:
    """After how many frames the growth of a length repeats: 2 for both T/2 and T/2*2."""
    return len(dim.table) if isinstance(dim, Length) else 1


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


@dataclass(frozen=True)
class Area:
    """The size of a tensor with time on several axes, such as attention's scores. No axis can be that long."""

    values: tuple[int, ...]
    """For a few lengths T. Sizes that agree on them are taken to be equal."""


def volume(shape: Shape) -> Dim | Area:
    """The number of elements, for comparing."""
    if sum(isinstance(dim, Length) for dim in shape) < 2:
        return product(shape)
    return Area(tuple(math.prod(at(dim, frames) for dim in shape) for frames in range(MAX_PERIOD - 4, MAX_PERIOD)))


def quotient(shape: Shape, divisors: Shape) -> Dim:
    """The product of the one by that of the other. Lengths that grow alike cancel first, so [T, T] by [T] is T."""
    above, below = list(shape), list(divisors)
    for dim in divisors if isinstance(volume(shape), Area) else ():
        if isinstance(dim, Length) and dim in above:
            above.remove(dim)
            below.remove(dim)
    return product(above) // product(below)


def decide(compare: Callable[[Any, Any], Any], left: Dim | float, right: Dim | float) -> bool:
    """The outcome of a comparison, which must be the same for every stream that makes its lengths positive."""
    lengths = [side for side in (left, right) if isinstance(side, Length)]
    first = max([1] + [length.frames_for(1) for length in lengths if length.growth > 0])
    period = math.lcm(*(len(length.table) for length in lengths))
    # Exporters write "no limit" as the largest int32 or more, so the longest stream considered stays below that.
    last = max(first, (1 << 30) // max([1] + [math.ceil(abs(length.rate)) for length in lengths]))
    signs, outcomes = set(), set()
    for frames in (*range(first, first + period), *range(last, last + period)):
        a, b = (side.at(frames) if isinstance(side, Length) else side for side in (left, right))
        outcomes.add(bool(compare(a, b)))
        signs.add(int(a > b) - int(a < b))
    if {-1, 1} <= signs:
        outcomes.add(bool(compare(0, 0)))
    if len(outcomes) > 1:
        raise Refusal(f"the model compares {left} with {right}, which depends on the stream's length", _REMEDY)
    return outcomes.pop()


def never_less(left: Dim, right: Dim) -> bool:
    """Whether left >= right on every stream that is long enough."""
    gap = left - right
    if isinstance(gap, Length):
        return gap.growth > 0 or (gap.growth == 0 and min(gap.table) >= 0)
    return gap >= 0


def least(left: Dim, right: Dim) -> Dim:
    """The lesser, on every stream that is long enough. Of two that grow alike, it may be each in turn."""
    if never_less(left, right) or never_less(right, left):
        return right if never_less(left, right) else left
    return _combine(min, left, right)


def greatest(left: Dim, right: Dim) -> Dim:
    return -least(-left, -right)


def extreme(left: Any, right: Any, pick: Callable[[Any, Any], Any]) -> Any:
    """`pick` is min or max. Unless the two grow alike, it has to be the same one for all but the shortest streams."""
    if not isinstance(left, Length) and not isinstance(right, Length):
        return pick(left, right)
    gap = left - right if all(isinstance(side, Length | Integral) for side in (left, right)) else None
    if isinstance(gap, Length) and gap.growth and gap.at(SHORT_STREAM) * gap.growth < 0:
        gap = None
    return pick(left, right) if gap is None else (least if pick is min else greatest)(left, right)


def truncated(dividend: Dim, divisor: Dim) -> Dim:
    """The quotient, rounded towards zero. A length is taken to have the sign of its growth."""
    if isinstance(divisor, Length):
        return dividend // divisor
    if divisor <= 0:
        return -truncated(dividend, -divisor) if divisor else 0
    if isinstance(dividend, Length) and dividend.growth == 0:
        return _combine(lambda a, b: abs(a) // b * (1 if a > 0 else -1), dividend, divisor)
    negative = (dividend.growth if isinstance(dividend, Length) else dividend) < 0
    return -(-dividend // divisor) if negative else dividend // divisor


def common(left: Dim, right: Dim) -> Dim | None:
    """The size of two dimensions that have to match, or None if they never do.

    A skip connection around a stride matches only for some T. The shorter length serves for the others.
    """
    if left == right:
        return left
    if isinstance(left, Length) and isinstance(right, Length) and left.rate == right.rate:
        gap = left - right
        if isinstance(gap, Length) and 0 in gap.table:
            return _combine(min, left, right)
    return None


def resolve(item: Any, frames: int) -> Any:
    """`item`, which may be a nest of tuples, with T given a value."""
    if isinstance(item, tuple):
        return tuple(resolve(part, frames) for part in item)
    return item.at(frames) if isinstance(item, Length) else item


def _whole(number: object) -> int:
    if isinstance(number, Integral) or (isinstance(number, float) and number.is_integer()):
        return int(number)
    raise Refusal(f"the unbounded length takes part in arithmetic with {number}, which is no integer", _REMEDY)


def _combine(function: Callable[[int, int], int], left: Dim, right: Dim) -> Dim:
    a = left if isinstance(left, Length) else _whole(left)
    return _combined(function, a, right if isinstance(right, Length) else _whole(right))


@lru_cache(maxsize=128)  # layer after layer asks for the same few lengths
def _combined(function: Callable[[int, int], int], a: Dim, b: Dim) -> Dim:
    period = math.lcm(*(len(side.table) for side in (a, b) if isinstance(side, Length)))
    return _tabulate(lambda frames: function(at(a, frames), at(b, frames)), period)


def _tabulate(function: Callable[[int], int], period: int) -> Dim:
    if period > MAX_PERIOD:
        raise Refusal(f"the strides over time multiply to more than the limit of {MAX_PERIOD}", _REMEDY)
    values = [function(frames) for frames in range(2 * period)]
    for size in (size for size in range(1, period + 1) if period % size == 0):
        growth = values[size] - values[0]
        if all(values[i + size] - values[i] == growth for i in range(period)):
            break
    return values[0] if size == 1 and growth == 0 else Length(tuple(values[:size]), growth)


def replaced(items: tuple[Any, ...], index: int, item: Any) -> tuple[Any, ...]:
    return (*items[:index], item, *items[index + 1 :])
