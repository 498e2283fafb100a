"""A tensor as a weighted sum of terms, or as the exponential of one, so that equal terms can cancel exactly.

With s = cumsum(u), `b - s` is the sum {b: 1, s: -1}, and `x * exp(b - s)` the exponential of {log x: 1, b: 1, s: -1}.
Multiplying that by exp(s) removes s, however large it has become. The logarithm of a factor is only notation: it is
never computed unless the model does so, and so factors may be negative.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Array, Value
from midlevel_tosa.ops import Trait, maker


@dataclass(frozen=True, eq=False)
class Term:
    """weight * value, or weight * log(value). Both have the rank of the whole, and broadcast to its shape."""

    value: Value
    weight: Array
    is_log: bool = False
    is_scale: bool = False
    """It accumulates or reduces along an axis, so it may be a scale that the model later takes out again."""
    is_owed: bool = False
    """It was moved out of a cumulative sum. Until it has cancelled, nothing is gained."""
    peak: Value | None = None
    """A recurrence's result is value * exp(peak), which cannot overflow."""
    plain: Value | None = None
    """That product, from a cheaper recurrence of its own."""

    def mapped(self, change: Callable[[Value], Value], weight: Array) -> "Term":
        value, peak, plain = (x and change(x) for x in (self.value, self.peak, self.plain))
        assert value
        return replace(self, value=value, weight=weight, peak=peak, plain=plain)

    @property
    def power(self) -> int | None:
        """The weight, if it is a small whole number that multiplications can apply."""
        return next((n for n in (1, -1, 2, -2) if np.all(self.weight == n)), None)


def term(x: Value, is_log: bool = False, is_scale: bool = False) -> Term:
    return Term(x, np.ones((1,) * x.rank, F32), is_log, is_scale)


@dataclass(frozen=True)
class Form:
    terms: tuple[Term, ...]
    is_exponential: bool = False
    is_recurrent: bool = False
    """A cumulative sum in it has become a recurrence."""

    @property
    def is_settled(self) -> bool:
        return self.is_recurrent and not any(item.is_owed for item in self.terms)

    @property
    def scales(self) -> list[Term]:
        return [item for item in self.terms if item.is_scale]

    @property
    def rest(self) -> list[Term]:
        return [item for item in self.terms if not item.is_scale]

    def weighted(self, weight: Array | float) -> "Form":
        return replace(self, terms=tuple(replace(item, weight=item.weight * weight) for item in self.terms))

    def joined(self, other: "Form") -> "Form":
        """The sum of two sums, or the product of two exponentials."""
        return Form(merged(self.terms + other.terms), self.is_exponential, self.is_recurrent or other.is_recurrent)


def merged(terms: Iterable[Term]) -> tuple[Term, ...]:
    found: dict[Hashable, Term] = {}
    for item in terms:
        key = _identity(item.value), item.is_log
        if known := found.get(key):
            item = replace(known, weight=known.weight + item.weight, is_owed=known.is_owed or item.is_owed)
        found[key] = item
    return tuple(item for item in found.values() if item.weight.any())


def _identity(x: Value) -> Hashable:
    """The same for two spellings of one reordering of a tensor's axes."""
    places = [axis if dim != 1 else None for axis, dim in enumerate(x.shape)]
    while op := maker(x, Trait.RELAYOUT):
        source = op.operands[0]
        if op.name == "transpose":
            places = [places[op.attrs["perm"].index(axis)] for axis in range(x.rank)]
        elif [dim for dim in x.shape if dim != 1] == [dim for dim in source.shape if dim != 1]:
            pending = (place for place in places if place is not None)
            places = [None if dim == 1 else next(pending) for dim in source.shape]
        else:
            break
        x = source
    return x, tuple(places)


def sum_of(b: Builder, terms: Iterable[Term]) -> Value | None:
    total = None
    for item in terms:
        x = b.op("log", item.value) if item.is_log else item.value
        x = b.add(x, item.peak) if item.peak else x
        if total and item.power == -1:
            total = b.sub(total, x)
        else:
            total = b.add(total, b.mul(x, item.weight)) if total else b.mul(x, item.weight)
    return total


def factor_and_exponent(b: Builder, terms: Iterable[Term]) -> tuple[Value | None, Value | None]:
    """The m and e for which the exponential of these terms is m * exp(e). None stands for one that has no effect."""
    factors: dict[bool, list[Value]] = {True: [], False: []}
    exponents = []
    for item in terms:
        if item.is_log and item.power:
            factors[item.power > 0] += [item.value] * abs(item.power)
            exponents += [Term(item.peak, item.weight)] if item.peak else []
        else:
            exponents.append(item)
    above, below = (reduce(b.mul, values) if values else None for values in factors.values())
    return b.pointwise("div", above or 1, below) if below else above, sum_of(b, merged(exponents))


def scaled(b: Builder, factor: Value | None, exponent: Value | None) -> Value:
    if factor and exponent:
        return b.mul(factor, b.op("exp", exponent))
    return b.op("exp", exponent) if exponent else factor or b.const(1, F32)


def value_of(b: Builder, form: Form) -> Value:
    """It may still have to be broadcast."""
    if not form.is_exponential:
        return sum_of(b, form.terms) or b.const(0, F32)
    if len(form.terms) == 1 and form.terms[0].power == 1 and form.terms[0].plain:
        return form.terms[0].plain
    return scaled(b, *factor_and_exponent(b, form.terms))
