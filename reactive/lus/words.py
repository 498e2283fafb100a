"""k-periodic words: a prefix of bits, then a cycle that repeats for ever. As a clock, a word has one bit for each tick.

`1(0)` is true on the first tick only, `(01)` on every second one, and `(0^48 1)` on the last of each 49.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import TypeAlias

from midlevel_tosa.errors import Refusal

Runs: TypeAlias = tuple[tuple[bool, int], ...]
"""Bits, each with how often it repeats."""

MAX_TICKS = (1 << 31) - 1  # a position in the word is an int32
_RUN = r"([01])(?:\^(\d++))?\s*"


@dataclass(frozen=True)
class PeriodicWord:
    prefix: Runs
    cycle: Runs

    def __post_init__(self) -> None:
        object.__setattr__(self, "prefix", _joined(self.prefix))
        object.__setattr__(self, "cycle", _joined(self.cycle))
        if not self.cycle or self.lead + self.period > MAX_TICKS:
            raise Refusal(f"{self} is no periodic clock", f"Give it a cycle, and at most {MAX_TICKS} bits in all.")

    @staticmethod
    def parse(text: str) -> PeriodicWord:
        """Reads what `str` writes: `1(0)`, `(01)`, or `(0^48 1)` for 48 zeros and a one."""
        parts = re.fullmatch(r"\s*([^()]*)\(\s*([^()]*)\)\s*", text)
        if not parts or not all(re.fullmatch(f"(?:{_RUN})*", part) for part in parts.groups()):
            raise Refusal(f"{text!r} is no periodic clock", "Write a prefix and a cycle of bits, such as 1(0).")
        prefix, cycle = (tuple((b == "1", int(n or 1)) for b, n in re.findall(_RUN, part)) for part in parts.groups())
        return PeriodicWord(prefix, cycle)

    @staticmethod
    def every(period: int, offset: int = 0) -> PeriodicWord:
        """True on the ticks offset + n * period, counted from 0."""
        lead = max(0, offset - period + 1)
        return PeriodicWord(((False, lead),), ((False, offset - lead), (True, 1), (False, period - 1 - offset + lead)))

    @property
    def lead(self) -> int:
        return sum(count for _, count in self.prefix)

    @property
    def period(self) -> int:
        return sum(count for _, count in self.cycle)

    def spans(self) -> Iterator[tuple[int, int]]:
        """The first and last position of each run of ones, in the prefix and one cycle."""
        start = 0
        for bit, count in _joined(self.prefix + self.cycle):
            if bit:
                yield start, start + count - 1
            start += count

    def at(self, tick: int) -> bool:
        place = position(tick, self.lead, self.period)
        return any(first <= place <= last for first, last in self.spans())

    def __str__(self) -> str:
        return f"{_text(self.prefix)}({_text(self.cycle)})"


def position(tick: int, lead: int, period: int) -> int:
    """Where a tick falls in a word's prefix and first cycle."""
    return tick if tick < lead else lead + (tick - lead) % period


def _joined(runs: Runs) -> Runs:
    groups = groupby((run for run in runs if run[1]), key=lambda run: run[0])
    return tuple((bit, sum(count for _, count in group)) for bit, group in groups)


def _text(runs: Runs) -> str:
    text = "".join(str(int(bit)) * count if count < 5 else f" {int(bit)}^{count} " for bit, count in runs)
    return " ".join(text.split())
