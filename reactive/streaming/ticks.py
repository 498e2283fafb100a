"""The arithmetic of when a stream's elements come. Ticks count from 0, within a window or since the reset.

    tick                                    0     1     2     3     4
    Arrival()                               0     1     2     3     4        the model's input
    Arrival(period=2, offset=1)                   0           1              after a stride of 2
    Arrival(chunk=2, skip=1)                . 0   1 2   3 4   5 6   7 8      upsampled by 2, and cropped by 1

The elements that come on one tick are a *chunk*. `timeline` explains the overrun, by which a set of ticks ends.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Ticks:
    """The ticks offset + k * period, as long as their overrun is at most `slack`."""

    offset: int
    period: int
    slack: int


@dataclass(frozen=True)
class Arrival:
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
    period: int,
    chunk: int,
    ready: Callable[[int], int],
    laps: int = 1,
    not_before: int = 0,
    aligned: bool = False,
    end: int = 0,
) -> Arrival:
    """The arrival that brings the elements soonest, but none before the tick `ready(element)`.

    `ready` never falls, and repeats itself after `laps` chunks. An `aligned` arrival has no skip. Of equally
    soon ones, it is one in which a chunk ends before the element `end`.
    """

    def arrival(skip: int) -> Arrival:
        offsets = (ready((k + 1) * chunk - 1 - skip) - k * period for k in range(laps))
        return Arrival(period, max(0, not_before, *offsets), chunk, skip)

    return min(
        map(arrival, range(1 if aligned else chunk)), key=lambda found: (found.lateness, (found.skip + end) % chunk)
    )
