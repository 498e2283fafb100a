"""The one way in which both sides of a benchmark are timed."""

import time
from collections.abc import Callable

_BATCH_SECONDS = 0.002  # long enough to dwarf the clock's and the caller's overhead


def fastest_ns(repeat: Callable[[int], object], seconds: float) -> float:
    """The least time per repetition that is seen in about `seconds`. `repeat(n)` does the work n times."""
    repeat(1)  # warms the caches
    deadline, count, best = time.perf_counter() + seconds, 1, float("inf")
    while True:
        before = time.perf_counter()
        repeat(count)
        after = time.perf_counter()
        best = min(best, (after - before) / count)
        if after > deadline:
            return best * 1e9
        if after - before < _BATCH_SECONDS:
            count *= 2


def fastest_call_ns(call: Callable[[], object], seconds: float) -> float:
    def repeat(count: int) -> None:
        for _ in range(count):
            call()

    return fastest_ns(repeat, seconds)
