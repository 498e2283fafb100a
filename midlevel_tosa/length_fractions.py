"""Evaluates float arithmetic on the unbounded length exactly, where it is rounded to a whole number again.

A model counts its frames as `ceil((T - 7) / 2 + 1)`. The fraction is no length, so the builder leaves it unfolded. But
it is (T - 5) / 2, a length over a constant, and its ceiling (T - 4) // 2 is a length once more.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from midlevel_tosa.dims import MAX_PERIOD, Dim, Length, truncated
from midlevel_tosa.ir import Value

_MAX_DEPTH = 12


@dataclass(frozen=True)
class _Ratio:
    above: Dim
    below: int
    """It is positive."""


ROUNDINGS: dict[str, Callable[[Dim, int], Dim]] = {
    "floor": lambda above, below: above // below,
    "ceil": lambda above, below: -(-above // below),
    "trunc": truncated,
}


def rounded(value: Value, rounding: str) -> Dim | None:
    """One of `ROUNDINGS` of a single float that depends on nothing but the length."""
    found = _ratio(value, 0)
    return ROUNDINGS[rounding](found.above, found.below) if found and isinstance(found.above, Length) else None


def _ratio(value: Value, depth: int) -> _Ratio | None:
    if value.op is None or depth > _MAX_DEPTH or any(dim != 1 for dim in value.shape):
        return None
    if value.constant is not None:
        if isinstance(number := value.constant.item(), Length):
            return _Ratio(number, 1)
        exact = Fraction(number) if math.isfinite(number) else None
        return _Ratio(exact.numerator, exact.denominator) if exact is not None else None
    rule = _RULES.get(value.op.name)
    parts = [part for operand in value.op.operands if (part := _ratio(operand, depth + 1))] if rule else []
    found = rule(*parts) if rule and value.dtype.kind == "f" and len(parts) == len(value.op.operands) else None
    return found if found and found.below <= MAX_PERIOD else None


def _alike(function: Callable[[Dim, Dim], Dim]) -> Callable[[_Ratio, _Ratio], _Ratio]:
    def rule(a: _Ratio, b: _Ratio) -> _Ratio:
        below = math.lcm(a.below, b.below)
        return _Ratio(function(a.above * (below // a.below), b.above * (below // b.below)), below)

    return rule


def _product(a: _Ratio, b: _Ratio) -> _Ratio | None:
    is_square = isinstance(a.above, Length) and isinstance(b.above, Length)
    return None if is_square else _Ratio(a.above * b.above, a.below * b.below)


def _quotient(a: _Ratio, b: _Ratio) -> _Ratio | None:
    if isinstance(b.above, Length) or not b.above:
        return None
    return _product(a, _Ratio(b.below if b.above > 0 else -b.below, abs(b.above)))


_RULES: dict[str, Callable[..., _Ratio | None]] = {
    "reshape": lambda x: x,
    "negate": lambda x: _Ratio(-x.above, x.below),
    "add": _alike(lambda a, b: a + b),
    "sub": _alike(lambda a, b: a - b),
    "mul": _product,
    "div": _quotient,
}
