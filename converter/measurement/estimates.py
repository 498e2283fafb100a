"""From estimated cycles to time and load, and what the estimates assume."""

from dataclasses import dataclass

from codegen import targets
from codegen.targets.description import Target
from codegen.targets.timings import Timings


@dataclass(frozen=True)
class Clock:
    hertz: float
    frame_rate: float | None = None
    """Frames of input in a second."""
    frames_per_step: int = 1

    def milliseconds(self, cycles: float) -> float:
        return 1000 * cycles / self.hertz

    def load(self, cycles: float) -> float | None:
        """The share that they take of the time from one step to the next. Above 1, the step is late."""
        return cycles / self.hertz * self.frame_rate / self.frames_per_step if self.frame_rate else None

    def figures(self, mean: float, worst: float) -> dict[str, float | None]:
        times = {"mean_ms": self.milliseconds(mean), "worst_ms": self.milliseconds(worst)}
        return times | {"mean_load": self.load(mean), "worst_load": self.load(worst)}

    def rows(self, mean: float, worst: float) -> list[tuple[str, str]]:
        """Titles and figures, for a table."""
        rows = [
            (f"Estimated ms at {self.hertz / 1e6:g} MHz, mean", figure(self.milliseconds(mean))),
            ("  on the worst tick", figure(self.milliseconds(worst))),
        ]
        if self.frame_rate:
            titles = (f"Estimated load at {self.frame_rate:g} frames/s, mean", "  on the worst tick")
            rows += zip(titles, (f"{figure(100 * (self.load(x) or 0))}%" for x in (mean, worst)), strict=True)
        return rows

    def verdict(self, mean: float, worst: float) -> list[str]:
        if (self.load(mean) or 0) > 1:
            return ["By this estimate the model cannot keep up with its frames."]
        if (self.load(worst) or 0) > 1:
            return ["By this estimate the worst tick outlasts its frames: buffer the input, or try --max-latency."]
        return []


def figure(value: float) -> str:
    """At least three digits, with no exponent."""
    decimals = next((n for n in range(9) if value * 10**n >= 100), 0)
    return f"{value:,.{decimals}f}"


def caveat(timings: Timings | None) -> str | None:
    if not timings:
        return None
    return (
        f"Cycles are estimates for a {timings.core}, from a trace and Arm's published timings. No chip was measured.\n"
        "They assume no interrupts and memory with no wait states: a chip that runs from flash is slower.\n"
        f"They also assume {timings.assumes}."
    )


def no_estimate(target: Target) -> str:
    """Why cycles cannot be given for a target without timings."""
    known = dict.fromkeys(item.cpu for item in map(targets.resolve, targets.PROCESSORS) if item.timings)
    return f"Cycles are estimated only for {', '.join(known)}: there is no timing model of {target.name}"
