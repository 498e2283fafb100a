"""Times a call, however long it is."""

import time
from collections.abc import Callable

from converter.execution.timing import fastest_call_ns

_LONG_NS = 20e6  # on a shared core, so long a call is always interrupted


def best_ns(call: Callable[[], object], seconds: float) -> float:
    """Elapsed time; or, for a long call, the time for which this process had a core."""
    start = time.process_time_ns()
    call()
    spent = time.process_time_ns() - start
    return spent if spent > _LONG_NS else fastest_call_ns(call, seconds)
