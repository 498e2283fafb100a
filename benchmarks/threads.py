"""What a second thread gains."""

from functools import partial

from benchmarks.host import Timer, interleaved
from benchmarks.models import ROOT
from converter import convert
from converter.execution.runners.host import host_runners
from converter.validation.workload import random_stream

TITLE = "Two models"


def measure() -> dict[str, float]:
    """Nanoseconds for one step, by back end and number of threads."""
    timers: dict[str, Timer] = {}
    for count in (1, 2):
        conversion = convert(ROOT / "benchmarks/two_models.lus", emit=("c", "llvm"), threads=count)
        stream = random_stream(conversion.compiled, 1, seed=0)[:1]
        timers |= {f"{runner.name} {count}": partial(runner.time, stream) for runner in host_runners(conversion)}
    return interleaved(timers)
