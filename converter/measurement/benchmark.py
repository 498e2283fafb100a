"""Times the compiled code beside the source runtime, or counts its instructions on an emulated board."""

from dataclasses import asdict, dataclass
from typing import Any

from converter.artifacts.bundle import naming_file
from converter.calibration.typical import input_ranges
from converter.execution.runners import board_for
from converter.execution.runners.emulated import Measurement, emulated_runners
from converter.execution.runners.host import host_runners
from converter.execution.signals import rounded_stream
from converter.measurement.profiling import on_board, on_host
from converter.measurement.profiling.results import Profile
from converter.options import UsageError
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

    def speedup(self, back_end: str) -> float | None:
        return self.reference_ns / self.back_end_ns[back_end] if self.reference_ns else None

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"speedup": {name: self.speedup(name) for name in self.back_end_ns}}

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

    def to_json(self) -> dict[str, Any]:
        derived = ("mean_instructions", "worst_instructions", "worst_tick", "ram_bytes")
        back_ends = {
            name: {key: getattr(measured, key) for key in derived} | asdict(measured)
            for name, measured in self.back_ends.items()
        }
        return {"target": self.target, "board": self.board, "unit": "instructions, not cycles", "back_ends": back_ends}

    def __str__(self) -> str:
        rows = {
            "Instructions per step, mean": "mean_instructions",
            "  on the worst tick": "worst_instructions",
            "  which is tick": "worst_tick",
            "Flash, bytes": "flash_bytes",
            "RAM, bytes": "ram_bytes",
            "  state": "state_bytes",
            "  scratch": "scratch_bytes",
            "  stack, measured": "stack_bytes",
        }
        columns = list(self.back_ends.values())
        head = f"{len(columns[0].instructions)} random ticks on {self.target}, under QEMU on the board {self.board}:"
        lines = [head, " " * 30 + "".join(f"{name:>14}" for name in self.back_ends)]
        for title, key in rows.items():
            lines.append(f"  {title:28}" + "".join(f"{getattr(column, key):14,.0f}" for column in columns))
        return "\n".join([*lines, "These are instructions, not cycles: QEMU models no pipeline, cache or wait state."])


def bench(conversion: Conversion, *, frames: int | None = None, seconds: float = 2.0) -> BenchResult | BoardResult:
    """Spends about `seconds` on timing; or, for a target that is emulated, counts one pass through the frames."""
    _check_seconds(seconds)
    if not (board := board_for(conversion)):
        return _time(conversion, frames, seconds)
    with naming_file(conversion.source):
        stream = random_stream(conversion.compiled, frames, seed=0)
        measured = {runner.name: runner.measure(stream) for runner in emulated_runners(conversion)}
    return BoardResult(conversion.compiled.target.name, board.machine, measured)


def bench_per_layer(conversion: Conversion, *, frames: int | None = None, seconds: float = 2.0) -> Profile:
    """Each call of a kernel: its time against this machine's limits, or its instructions on an emulated board."""
    _check_seconds(seconds)
    if conversion.options.threads > 1:
        raise UsageError("--per-layer measures each kernel alone: leave out --threads.")
    if conversion.compiled.program.offloads:
        raise UsageError("--per-layer cannot measure a program with OpenCL kernels: leave it out.")
    with naming_file(conversion.source):
        stream = random_stream(conversion.compiled, frames, seed=0)
        if board_for(conversion):
            return on_board.profile(conversion, stream)
        return on_host.profile(conversion, stream, seconds)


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
