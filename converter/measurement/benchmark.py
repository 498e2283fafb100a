"""Times the compiled code beside the source runtime, or counts instructions and cycles on an emulated board."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from codegen import targets
from converter.artifacts.bundle import naming_file
from converter.calibration.typical import input_ranges
from converter.execution.runners import board_for
from converter.execution.runners.emulated import Measurement, emulated_runners
from converter.execution.runners.host import host_runners
from converter.execution.signals import rounded_stream
from converter.measurement.estimates import Clock, caveat, no_estimate
from converter.measurement.profiling import on_board, on_host
from converter.measurement.profiling.results import Profile
from converter.options import UsageError
from converter.options.frequencies import parse_rates
from converter.result import Conversion
from converter.validation.references import reference_for
from converter.validation.workload import make_trials, random_stream

ROUNDS = 5


@dataclass(frozen=True)
class BenchResult:
    """Times are nanoseconds per tick. The reference's is that of one call, over the ticks that the call covers."""

    reference: str
    ticks_per_call: float  # with --hop, the ticks from one window to the next
    reference_ns: float | None  # None if the call is no slower than an empty one
    back_end_ns: dict[str, float]
    warnings: Sequence[str] = ()

    def speedup(self, back_end: str) -> float | None:
        return self.reference_ns / self.back_end_ns[back_end] if self.reference_ns else None

    def to_json(self) -> dict[str, Any]:
        figures = {key: value for key, value in asdict(self).items() if key != "warnings"}
        return figures | {"speedup": {name: self.speedup(name) for name in self.back_end_ns}}

    def __str__(self) -> str:
        width = len(self.reference)
        lines = [f"Time per step, the fastest of {ROUNDS} interleaved rounds:"]
        for name, nanoseconds in self.back_end_ns.items():
            ratio = f"  {speedup:.2f}x its speed" if (speedup := self.speedup(name)) else ""
            lines.append(f"  {name:{width}}  {nanoseconds / 1000:10.3f} us{ratio}")
        if self.reference_ns is None:
            return "\n".join([*lines, f"  {self.reference} takes no longer than for an empty model."])
        batch = f", over the {self.ticks_per_call:g} steps that it stands for" if self.ticks_per_call != 1 else ""
        theirs = f"  {self.reference}  {self.reference_ns / 1000:10.3f} us  one call less an empty call{batch}"
        return "\n".join([lines[0], theirs, *lines[1:]])


@dataclass(frozen=True)
class BoardResult:
    """What each back end costs on an emulated board."""

    target: str
    board: str
    back_ends: dict[str, Measurement]
    estimate: str | None = None
    """What the cycles assume. None if the target has no timing model, and so no cycles."""
    clock: Clock | None = None
    warnings: Sequence[str] = ()

    def figures(self, back_end: str) -> dict[str, float | None]:
        """With a clock: the estimated "mean_ms" and "worst_ms", and "mean_load" and "worst_load" as shares of 1."""
        return self.clock.figures(*_cycles(self.back_ends[back_end])) if self.clock else {}

    def to_json(self) -> dict[str, Any]:
        derived = ["mean_instructions", "worst_instructions", "worst_tick", "ram_bytes"]
        derived += ["mean_cycles", "worst_cycles", "worst_cycles_tick"]
        back_ends = {
            name: {key: getattr(measured, key) for key in derived} | self.figures(name) | asdict(measured)
            for name, measured in self.back_ends.items()
        }
        unit = "instructions, and estimated cycles" if self.estimate else "instructions, not cycles"
        head = {"target": self.target, "board": self.board, "unit": unit, "estimate": self.estimate}
        return head | {"clock": asdict(self.clock) if self.clock else None, "back_ends": back_ends}

    def __str__(self) -> str:
        measured, board = list(self.back_ends.values()), targets.resolve(self.target).board
        assert board
        columns = list(map(self._rows, measured))
        width = max(len(title) for title, _ in columns[0]) + 1
        head = f"{len(measured[0].instructions)} random ticks on {self.target}, {board.place}:"
        lines = [head, " " * (2 + width) + "".join(f"{name:>14}" for name in self.back_ends)]
        for row in zip(*columns, strict=True):
            lines.append(f"  {row[0][0]:{width}}" + "".join(f"{cell:>14}" for _, cell in row))
        lines += self.clock.verdict(*min(map(_cycles, measured))) if self.clock else []
        counted = "These are instructions, not cycles: QEMU models no pipeline, cache or wait state."
        return "\n".join([*lines, self.estimate or board.caveat or counted])

    def _rows(self, measured: Measurement) -> list[tuple[str, str]]:
        def shown(*rows: tuple[str, float | None]) -> list[tuple[str, str]]:
            return [(title, f"{value:,.0f}") for title, value in rows if value is not None]

        cycles = shown(
            ("Estimated cycles per step, mean", measured.mean_cycles),
            ("  on the worst tick", measured.worst_cycles),
            ("  which is tick", measured.worst_cycles_tick),
            ("  instructions traced for that", measured.traced_instructions or None),
        )
        counts = shown(
            ("Instructions per step, mean", measured.mean_instructions),
            ("  on the worst tick", measured.worst_instructions),
            ("  which is tick", measured.worst_tick),
            ("Flash, bytes", measured.flash_bytes),
            ("RAM, bytes", measured.ram_bytes),
            ("  state", measured.state_bytes),
            ("  scratch", measured.scratch_bytes),
            ("  stack, measured", measured.stack_bytes),
        )
        return cycles + (self.clock.rows(*_cycles(measured)) if self.clock else []) + counts


def _cycles(measured: Measurement) -> tuple[float, float]:
    return measured.mean_cycles or 0, measured.worst_cycles or 0


def bench(
    conversion: Conversion,
    *,
    frames: int | None = None,
    seconds: float = 2.0,
    clock: float | str | None = None,
    frame_rate: float | str | None = None,
) -> BenchResult | BoardResult:
    """Spends about `seconds` on timing; or, for a target that is emulated, counts one pass through the frames.

    Cycles are estimated on a Cortex-M0+, M3, M4 or M33. A `clock`, such as "80MHz" or 80e6, turns them into
    milliseconds, and a `frame_rate` those into a load.
    """
    _check_seconds(seconds)
    pace, warnings = _clock_for(conversion, clock, frame_rate)
    if not (board := board_for(conversion)):
        return replace(_time(conversion, frames, seconds), warnings=warnings)
    with naming_file(conversion.source):
        stream, target = random_stream(conversion.compiled, frames, seed=0), conversion.compiled.target
        measured = {runner.name: runner.measure(stream, cycles=True) for runner in emulated_runners(conversion)}
    return BoardResult(target.name, board.machine, measured, caveat(target.timings), pace, warnings)


def bench_per_layer(
    conversion: Conversion,
    *,
    frames: int | None = None,
    seconds: float = 2.0,
    clock: float | str | None = None,
    frame_rate: float | str | None = None,
) -> Profile:
    """Each call of a kernel: its time against this machine's limits, or its cost on a board, as in `bench`."""
    _check_seconds(seconds)
    pace, warnings = _clock_for(conversion, clock, frame_rate)
    if conversion.options.threads > 1:
        raise UsageError("--per-layer measures each kernel alone: leave out --threads.")
    if conversion.compiled.program.offloads:
        raise UsageError("--per-layer cannot measure a program with OpenCL kernels: leave it out.")
    with naming_file(conversion.source):
        stream = random_stream(conversion.compiled, frames, seed=0)
        if board_for(conversion):
            return replace(on_board.profile(conversion, stream), clock=pace, warnings=warnings)
        return replace(on_host.profile(conversion, stream, seconds), warnings=warnings)


def _clock_for(
    conversion: Conversion, clock: float | str | None, frame_rate: float | str | None
) -> tuple[Clock | None, list[str]]:
    """Or else a warning, if one was given for a target that has no cycles."""
    (hertz, rate), compiled = parse_rates(clock, frame_rate), conversion.compiled
    if hertz is None:
        return None, []
    if compiled.target.timings:
        return Clock(hertz, rate, compiled.machine.pacing.frames), []
    instead = "instructions" if board_for(conversion) else "this machine's times"
    warnings = [f"{no_estimate(compiled.target)}. So --clock is ignored, and the figures are {instead}."]
    with naming_file(conversion.source):
        conversion.heed(warnings)
    return None, warnings


def _check_seconds(seconds: float) -> None:
    if not 0 < seconds < float("inf"):
        raise UsageError("--seconds must be a positive number.")


def _time(conversion: Conversion, frames: int | None, seconds: float) -> BenchResult:
    """The sides take turns, so that both see the same machine."""
    with naming_file(conversion.source):
        compiled = conversion.compiled
        source = conversion.widened() if compiled.quantized else conversion  # whose ports are the runtime's
        runners, reference = host_runners(conversion), reference_for(source, fastest=True)
        trials = make_trials(source, reference, frames, 0, input_ranges(compiled))
        stream = rounded_stream(compiled.machine.inputs, [tick for trial in trials for tick in trial.ticks])
        feed = trials[-1].calls[-1].feed
        share = seconds / ROUNDS / (len(runners) + 2)
        rounds = [
            [reference.time(feed, share), reference.overhead(share)]
            + [runner.time(stream, share) for runner in runners]
            for _ in range(ROUNDS)
        ]
    call, overhead, *ours = map(min, zip(*rounds, strict=True))
    plan, step = conversion.compiled.streamed.plan, conversion.compiled.machine.pacing.frames
    ticks = (plan.hop or plan.window) / step if plan.window else len(trials[-1].blocks[-1])
    return BenchResult(
        reference.name,
        ticks,
        (call - overhead) / ticks if call > overhead else None,
        {runner.name: time / len(stream) for runner, time in zip(runners, ours, strict=True)},
    )
