"""What threads and --max-latency gain."""

from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.host import Timer, interleaved
from benchmarks.models import ROOT, Model, find
from converter import convert
from converter.runners.emulated import emulated_runners
from converter.runners.host import host_runners
from converter.workload import random_stream

_KEYWORDS = Model("Keyword spotting, int8, streamed", "kws_int8")
_TICKS = 784  # whole cycles of every clock, and so many that the first one's lighter steps hardly count


def threads() -> dict[str, float]:
    """Nanoseconds for one step, by back end and number of threads."""
    timers: dict[str, Timer] = {}
    for count in (1, 2):
        conversion = convert(ROOT / "benchmarks/two_models.lus", emit=("c", "llvm"), threads=count)
        stream = random_stream(conversion.compiled, 1, seed=0)[:1]
        timers |= {f"{runner.name} {count}": partial(runner.time, stream) for runner in host_runners(conversion)}
    return interleaved(timers)


def worst_ticks(mirror: Path) -> dict[str, list[float]]:
    """The mean and the most instructions of a step on a Cortex-M4."""
    cases: dict[str, tuple[Path, dict[str, Any]]] = {}
    if path := find(_KEYWORDS, mirror):
        cases[_KEYWORDS.title] = path, {"streaming": True}
        cases["The same with `--max-latency 20`"] = path, {"streaming": True, "max_latency": 20}
    figures = {}
    for title, (source, options) in cases.items():
        conversion = convert(source, target="cortex-m4", **options)
        measured = emulated_runners(conversion)[0].measure(random_stream(conversion.compiled, _TICKS, seed=0))
        figures[title] = [measured.mean_instructions, measured.worst_instructions]
    return figures
