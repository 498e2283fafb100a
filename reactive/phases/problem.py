"""An integer linear problem whose constraints remember where the source asks for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from midlevel_tosa.errors import Location


@dataclass(frozen=True)
class Linear:
    """A constant, and a factor for each of some unknowns."""

    constant: int = 0
    factors: dict[int, int] = field(default_factory=dict)

    def __add__(self, other: Linear | int) -> Linear:
        return total([self, other if isinstance(other, Linear) else Linear(other)])

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def __mul__(self, scale: int) -> Linear:
        return Linear(self.constant * scale, {unknown: factor * scale for unknown, factor in self.factors.items()})

    def at(self, values: Sequence[int]) -> int:
        return self.constant + sum(factor * values[unknown] for unknown, factor in self.factors.items())


def total(terms: Iterable[Linear]) -> Linear:
    constant, factors = 0, dict[int, int]()
    for term in terms:
        constant += term.constant
        for unknown, factor in term.factors.items():
            factors[unknown] = factors.get(unknown, 0) + factor
    return Linear(constant, {unknown: factor for unknown, factor in factors.items() if factor})


def zero(term: Linear) -> list[Linear]:
    """The rows that make it 0."""
    return [term, term * -1]


@dataclass(frozen=True, eq=False)
class Constraint:
    """No row may be negative."""

    rows: list[Linear]
    location: Location
    text: str


@dataclass
class Problem:
    name: str
    violated: Callable[[Sequence[int]], Constraint | None]
    """Finds a broken constraint among those that are too many to list."""
    bounds: list[tuple[int, int]] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    definitions: list[Linear] = field(default_factory=list)
    """Rows that only give the goals their meaning, and exclude no choice."""
    goals: list[Linear] = field(default_factory=list)
    """To minimise, each among the best solutions for those before."""
    hard: list[Linear] = field(default_factory=list)
    """What makes a search long. These keep their values once a search has reached its limit."""

    def unknown(self, low: int, high: int) -> Linear:
        if low == high:
            return Linear(low)
        self.bounds.append((low, high))
        return Linear(0, {len(self.bounds) - 1: 1})
