"""The arithmetic of periodic streams. Ticks count from 0, within a window or since the reset.

After the last frame, some further ticks without input drain what waited for look-ahead. The overrun of a tick is how
far it lies past the last frame.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Beat:
    """The ticks offset + k * period, as long as their overrun is at most `slack`."""

    offset: int
    period: int
    slack: int


@dataclass(frozen=True)
class Timing:
    """Tick offset + k * period brings `chunk` elements, from element k * chunk - skip. Those below 0 mean nothing."""

    period: int = 1
    offset: int = 0
    chunk: int = 1
    skip: int = 0

    @property
    def rate(self) -> Fraction:
        return Fraction(self.chunk, self.period)

    def tick(self, element: int) -> int:
        return self.offset + self.period * ((element + self.skip) // self.chunk)

    def arrived(self, tick: int) -> int:
        """How many elements have come by the end of this tick."""
        return ((tick - self.offset) // self.period + 1) * self.chunk - self.skip

    @property
    def lateness(self) -> Fraction:
        """The mean tick of the elements, less what it would be with no delay at all."""
        return self.offset + Fraction(self.period * (2 * self.skip - self.chunk + 1), 2 * self.chunk)


def earliest(
    period: int, chunk: int, ready: Callable[[int], int], laps: int = 1, not_before: int = 0, aligned: bool = False
) -> Timing:
    """The timing that brings the elements soonest, but none before the tick `ready(element)`.

    `ready` never falls, and repeats itself after `laps` chunks. An `aligned` timing has no skip.
    """

    def timing(skip: int) -> Timing:
        offsets = (ready((k + 1) * chunk - 1 - skip) - k * period for k in range(laps))
        return Timing(period, max(0, not_before, *offsets), chunk, skip)

    return min(map(timing, range(1 if aligned else chunk)), key=lambda found: found.lateness)
