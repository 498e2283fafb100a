"""Compares the compiled code, frame by frame, with the source runtime on whole sequences."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from converter.conversion import Conversion, naming_file
from converter.loaded import Outputs
from converter.options import UsageError
from converter.pipeline import Compiled
from converter.references import Reference, reference_for
from converter.runners import Runner, board_for, runners_for
from converter.workload import (
    Trial,
    gives_running_answers,
    is_quantized,
    joined,
    make_trials,
    nudged,
    source_axis,
    variety,
)
from midlevel_tosa.ir import Array
from reactive.machine import StepPort
from reactive.streaming import Mode

TOLERANCE = 5e-5  # of a float output's peak; integers must be equal
_PREFIXES = 16
_NUDGES = 2  # both sides round, so each may be one nudge away from the unrounded result
_BOUND = (
    "An output may therefore differ by twice as much as the reference's own does when every input moves by one "
    "quantization step, and an integer one by at least 1."
)

_Expected = list[Array | None]
"""Each frame of an output. None stands for a frame that must be there, but is not compared."""


@dataclass(frozen=True)
class Comparison:
    """One output of one back end. `error` is the largest difference as a share of the output's peak.

    `bound` is the difference that is allowed, in the output's units, where the reference rounds otherwise by design.
    """

    back_end: str
    output: str
    frames: int
    error: float | None = None
    problem: str | None = None
    bound: float | None = None

    def __str__(self) -> str:
        verdict = f"FAILED: {self.problem}" if self.problem else f"ok, error {self.error:.1e} of the peak"
        if self.bound is not None:
            verdict += f" (it may be off by {self.bound:.3g})"
        return f"{self.back_end}, output {self.output!r}, {self.frames} frame{'s' * (self.frames != 1)}: {verdict}"


@dataclass(frozen=True)
class CheckResult:
    reference: str
    ticks: int
    comparisons: list[Comparison]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not any(comparison.problem for comparison in self.comparisons)

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "tolerance": TOLERANCE, **asdict(self)}

    def __str__(self) -> str:
        head = f"Checked against {self.reference} on {self.ticks} random ticks, through flush and again after a reset."
        rule = f"floats may differ by {TOLERANCE:.0e} of the peak, and integers must be equal"
        if any(comparison.bound is not None for comparison in self.comparisons):
            rule = "the bounds are those above"
        verdict = f"{'Passed' if self.passed else 'Failed'}: {rule}."
        return "\n".join([head, *self.notes, *(f"  {comparison}" for comparison in self.comparisons), verdict])


def check(conversion: Conversion, *, frames: int | None = None, seed: int = 0) -> CheckResult:
    """Runs each emitted back end on `frames` random frames, rounded up to whole windows and steps."""
    compiled = conversion.compiled
    notes = _limits(compiled)
    if board := board_for(conversion):
        notes.append(f"The code for {compiled.target.name} ran under QEMU, on the board {board.machine}.")
    with naming_file(conversion.source):
        runners, reference = runners_for(conversion), reference_for(conversion)
        trials = make_trials(conversion, reference, frames, seed)
        ports = compiled.machine.outputs
        expected = [_expected(compiled, port, trials, reference) for port in ports]
        bounds: list[float | None] = [None] * len(ports)
        notes += reference.notes
        if not variety(trials):
            notes.append("An output hardly varies on random inputs, so this check says little about it.")
        if reference.rounding:
            others = nudged(conversion, reference, trials, seed)
            moved = [_expected(compiled, port, others, reference) for port in ports]
            bounds = list(map(_bound, expected, moved))
            notes.append(f"{reference.rounding} {_BOUND}")
        comparisons = [item for runner in runners for item in _compare(runner, compiled, trials, expected, bounds)]
    return CheckResult(reference.name, sum(len(trial.ticks) for trial in trials), comparisons, notes)


@dataclass(frozen=True)
class Expectation:
    """What one output must give. With `only_last`, `frames` holds the last answer of each stream."""

    frames: _Expected
    bound: float | None
    only_last: bool


def expectations(conversion: Conversion, reference: Reference, trials: Sequence[Trial], seed: int) -> list[Expectation]:
    """What `check` would ask of each output, for code that is compared elsewhere."""
    compiled, found = conversion.compiled, []
    _limits(compiled)  # refuses what cannot be compared
    others = nudged(conversion, reference, trials, seed) if reference.rounding else []
    for port in compiled.machine.outputs:
        frames = _expected(compiled, port, trials, reference)
        bound = _bound(frames, _expected(compiled, port, others, reference)) if others else None
        found.append(Expectation(frames, bound, _only_last_is_known(compiled, port)))
    return found


def _limits(compiled: Compiled) -> list[str]:
    """What the source runtime cannot tell us in this mode."""
    plan, step = compiled.streamed.plan, compiled.machine.pacing.frames
    notes = []
    if plan.mode == Mode.CONTINUOUS and plan.window:
        only = f"The source runtime takes only {plan.window} frames"
        if plan.window % step:
            raise UsageError(f"{only}, so checking --continuous needs a --frames-per-step that divides {plan.window}.")
        notes.append(f"{only}, so each stream is that long. Longer ones are not checked.")
    for port in compiled.machine.outputs:
        if _only_last_is_known(compiled, port):
            notes.append(
                f"The output {port.port.name!r} answers as frames come; each stream's last answer is compared."
            )
    return notes


def _only_last_is_known(compiled: Compiled, port: StepPort) -> bool:
    """Whether no call of the source model stands for an earlier answer.

    After look-ahead, such an answer has seen real frames where the model on a shorter stream has padding.
    """
    pacing = compiled.machine.pacing
    is_fixed = compiled.streamed.plan.mode == Mode.CONTINUOUS
    return gives_running_answers(compiled, port) and (is_fixed or pacing.flushes or pacing.frames > 1)


def _bound(expected: _Expected, moved: _Expected) -> float | None:
    """None for an output that gets no allowance: an index, a truth value, or a float that the nudge left as it was."""
    pairs = [(a, b) for a, b in zip(expected, moved, strict=True) if a is not None and b is not None]
    gap = max((float(np.abs(a.astype(np.float64) - b).max(initial=0)) for a, b in pairs), default=0)
    if pairs and is_quantized(pairs[0][0].dtype):
        return max(1, _NUDGES * gap)
    return _NUDGES * gap if 0 < gap < np.inf and pairs[0][0].dtype.kind == "f" else None


def _expected(compiled: Compiled, port: StepPort, trials: Sequence[Trial], reference: Reference) -> _Expected:
    if not gives_running_answers(compiled, port) or _only_last_is_known(compiled, port):
        results = [call.results[port.port.name] for trial in trials for call in trial.calls]
        return [*_frames(source_axis(compiled, port), results)]

    # This output answers for the frames so far. Each answer costs the reference a call, so only some are compared.
    (trial,) = trials
    (call,), ticks = trial.calls, trial.ticks
    due = range(port.first_tick, len(ticks) + 1, port.period)
    expected: _Expected = [None] * len(due)
    for index in np.unique(np.geomspace(1, len(due), _PREFIXES).round().astype(int) - 1) if due else ():
        reference.reset()
        feed = {**call.feed, **joined(compiled.machine.inputs, ticks[: due[index]])}
        expected[index] = reference.call(feed)[port.port.name]
    return expected


def _compare(
    runner: Runner,
    compiled: Compiled,
    trials: Sequence[Trial],
    expectations: Sequence[_Expected],
    bounds: Sequence[float | None],
) -> list[Comparison]:
    streams = [trial.ticks for trial in trials]
    # The middle run stops inside a window, so the last reset has clocks to restart as well as values.
    runs = runner.run([*streams, streams[0][: (len(trials[0].blocks[0]) + 1) // 2], *streams])
    first, again = runs[: len(streams)], runs[-len(streams) :]
    comparisons = []
    for index, (port, expected, bound) in enumerate(zip(compiled.machine.outputs, expectations, bounds, strict=True)):
        kept = slice(-1 if _only_last_is_known(compiled, port) else None, None)
        got, repeated = (
            [frame for ticks in side for frame in _frames(port.time_axis, _present(ticks, index))[kept]]
            for side in (first, again)
        )
        error, problem = _difference(got, expected, bound)
        if not problem and [frame.tobytes() for frame in got] != [frame.tobytes() for frame in repeated]:
            problem = "the same stream gave other values after a reset"
        comparisons.append(Comparison(runner.name, port.port.name, len(expected), error, problem, bound))
    return comparisons


def _present(ticks: Sequence[Outputs], index: int) -> list[Array]:
    return [value for outputs in ticks if (value := outputs[index]) is not None]


def _frames(axis: int | None, values: Sequence[Array]) -> list[Array]:
    """The values put end to end. Without a time axis, each value is one frame."""
    if axis is None:
        return list(values)
    return [frame for value in values for frame in np.moveaxis(value, axis, 0)]


def _difference(got: list[Array], expected: _Expected, bound: float | None) -> tuple[float | None, str | None]:
    if not expected:
        return None, "the stream is too short for the model to give any; raise --frames"
    if len(got) != len(expected):
        return None, f"the code gave {len(got)} frames"
    known = {index: frame for index, frame in enumerate(expected) if frame is not None}
    ours, theirs = np.stack([got[index] for index in known]), np.stack(list(known.values()))
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return None, f"a frame is {ours.dtype}{list(ours.shape[1:])}, not {theirs.dtype}{list(theirs.shape[1:])}"
    gap = np.abs(ours.astype(np.float64) - theirs)
    peak = float(np.abs(theirs.astype(np.float64)).max(initial=0))
    wrong = ~(gap <= TOLERANCE * peak) if theirs.dtype.kind == "f" else ours != theirs
    if bound is not None:
        wrong &= ~(gap <= bound)
    worst = float(gap.max(initial=0))
    error = worst / (peak or 1) if np.isfinite(worst) else None
    if wrong.any():
        frame = list(known)[np.argwhere(wrong)[0, 0]] + 1
        return error, f"off by {worst:.3g} where the peak is {peak:.3g}, first in frame {frame}"
    return error, None
