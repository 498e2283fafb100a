"""What one output must give, frame by frame, and how far the compiled code is from that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from converter.execution.loaded import Outputs, present
from converter.execution.streams import source_axis
from converter.options import UsageError
from converter.pipeline import Compiled
from converter.result import Conversion
from converter.validation.lengths import gives_running_answers, scaled_scan, short_context
from converter.validation.references import Reference
from converter.validation.workload import Trial, is_quantized, joined, nudged
from midlevel_tosa.ir import Array
from reactive.machine import StepPort
from reactive.streaming import Mode

TOLERANCE = 5e-5  # of a float output's peak; integers must be equal
_PREFIXES = 16
_NUDGES = 2  # both sides round, so each may be one nudge away from the unrounded result

_Expected = list[Array | None]
"""Each frame of an output. None stands for a frame that must be there, but is not compared."""


@dataclass(frozen=True)
class Expectation:
    """What one output must give. With `only_last`, `frames` holds the last answer of each stream."""

    frames: _Expected
    bound: float | None
    only_last: bool
    exact: bool = False
    """Whether floats too must have the same bits."""


@dataclass(frozen=True)
class Difference:
    """`error` is a share of the peak, and `frame` the first with a wrong value, counted from 1."""

    error: float | None = None
    problem: str | None = None
    frame: int | None = None


def expectations(conversion: Conversion, reference: Reference, trials: Sequence[Trial], seed: int) -> list[Expectation]:
    """What `check` asks of each output."""
    compiled = conversion.compiled
    source_limits(compiled)  # refuses what cannot be compared
    others = nudged(conversion, reference, trials, seed) if reference.rounding else []
    return [expectation(compiled, port, reference, trials, others) for port in compiled.machine.outputs]


def source_limits(compiled: Compiled) -> list[str]:
    """What the source runtime cannot tell us in this mode."""
    plan, step = compiled.streamed.plan, compiled.machine.pacing.frames
    notes = []
    if plan.mode == Mode.CONTINUOUS and plan.window:
        only = f"The source runtime takes only {plan.window} frames"
        if plan.window % step:
            raise UsageError(f"{only}, so checking --continuous needs a --frames-per-step that divides {plan.window}.")
        notes.append(f"{only}, so each stream is that long. Longer ones are not checked.")
    if op := scaled_scan(compiled):
        notes.append(
            f"The source computes {op.location or 'a recurrence'} in parallel, with scales that leave float32's range "
            "on a long input. So a difference may be the source's, unless the stream is random and its length free."
        )
    for port in compiled.machine.outputs:
        if (count := _within_context(compiled, port)) is not None:
            if count < 1:
                raise short_context()
            notes.append(f"Only the first {count} frames of {port.port.name!r} in a window lie within --max-context.")
        if only_last_is_known(compiled, port):
            notes.append(
                f"The output {port.port.name!r} answers as frames come; each stream's last answer is compared."
            )
    return notes


def expectation(
    compiled: Compiled, port: StepPort, reference: Reference, trials: Sequence[Trial], moved: Sequence[Trial]
) -> Expectation:
    """`moved` is empty, unless the reference rounds otherwise by design."""
    frames = _expected(compiled, port, trials, reference)
    bound = _bound(frames, _expected(compiled, port, moved, reference)) if moved else None
    return Expectation(frames, bound, only_last_is_known(compiled, port))


def only_last_is_known(compiled: Compiled, port: StepPort) -> bool:
    """Whether no call of the source model stands for an earlier answer.

    After look-ahead, such an answer has seen real frames where the model on a shorter stream has padding.
    """
    pacing = compiled.machine.pacing
    is_fixed = compiled.streamed.plan.mode == Mode.CONTINUOUS
    return gives_running_answers(compiled, port) and (is_fixed or pacing.flushes or pacing.frames > 1)


def given_frames(compiled: Compiled, index: int, runs: Sequence[Sequence[Outputs]]) -> list[Array]:
    """The frames of one output that an expectation speaks of."""
    port = compiled.machine.outputs[index]
    kept = slice(-1 if only_last_is_known(compiled, port) else None, None)
    return [frame for ticks in runs for frame in _frames(port.time_axis, present(ticks, index))[kept]]


def wrong_presence(
    compiled: Compiled, index: int, trials: Sequence[Trial], runs: Sequence[Sequence[Outputs]]
) -> str | None:
    """A program's output must come on the ticks of its clock, later only by what --max-latency chose."""
    name, spread = compiled.machine.outputs[index].port.name, compiled.program.spread
    for trial, ticks in zip(trials, runs, strict=True):
        late = ticks[spread.delay if spread else 0 : len(trial.calls)]
        for tick, (call, outputs) in enumerate(zip(trial.calls, late, strict=False), 1):
            if (outputs[index] is None) == (name in call.results):
                return f"it is wrongly {'absent' if outputs[index] is None else 'present'} on tick {tick}"
    return None


def difference(got: list[Array], expected: Expectation) -> Difference:
    known = {index: frame for index, frame in enumerate(expected.frames) if frame is not None}
    if not known:
        return Difference(problem="the stream is too short for the model to give any; raise --frames")
    if len(got) != len(expected.frames):
        return Difference(problem=f"the code gave {len(got)} frames")
    ours, theirs = np.stack([got[index] for index in known]), np.stack(list(known.values()))
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        shapes = f"{ours.dtype}{list(ours.shape[1:])}, not {theirs.dtype}{list(theirs.shape[1:])}"
        return Difference(problem=f"a frame is {shapes}")
    with np.errstate(invalid="ignore"):
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))  # a layer may give infinity, as for a mask
        gap = np.where(same, 0, np.abs(ours.astype(np.float64) - theirs))
    peak = float(np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=0))
    wrong = ~(gap <= TOLERANCE * peak) if theirs.dtype.kind == "f" else ~same
    if expected.exact:
        wrong = ours.view(bits := f"u{ours.itemsize}") != theirs.view(bits)
    if expected.bound is not None:
        wrong &= ~(gap <= expected.bound)
    worst = float(gap.max(initial=0))
    error = worst / (peak or 1) if np.isfinite(worst) else None
    if not wrong.any():
        return Difference(error)
    frame = list(known)[int(wrong.reshape(len(known), -1).any(axis=1).argmax())] + 1
    return Difference(error, f"off by {worst:.3g} where the peak is {peak:.3g}, first in frame {frame}", frame)


def _bound(expected: _Expected, moved: _Expected) -> float | None:
    """None for an output that gets no allowance: an index, a truth value, or a float that the nudge left as it was."""
    pairs = [(a, b) for a, b in zip(expected, moved, strict=True) if a is not None and b is not None]
    gap = max((float(np.abs(a.astype(np.float64) - b).max(initial=0)) for a, b in pairs), default=0)
    if pairs and is_quantized(pairs[0][0].dtype):
        return max(1, _NUDGES * gap)
    return _NUDGES * gap if 0 < gap < np.inf and pairs[0][0].dtype.kind == "f" else None


def _expected(compiled: Compiled, port: StepPort, trials: Sequence[Trial], reference: Reference) -> _Expected:
    if gives_running_answers(compiled, port) and not only_last_is_known(compiled, port):
        return [answer for trial in trials for answer in _running_answers(compiled, port, trial, reference)]
    name = port.port.name
    results = [call.results[name] for trial in trials for call in trial.calls if name in call.results]
    axis, count = source_axis(compiled, port), _within_context(compiled, port)
    return [x if count is None or i < count else None for y in results for i, x in enumerate(_frames(axis, [y]))]


def _within_context(compiled: Compiled, port: StepPort) -> int | None:
    """How many of a window's frames come before --max-context first takes effect. None if it never does."""
    plan = compiled.streamed.plan
    if not plan.window or plan.exact_frames is None or plan.exact_frames >= plan.window:
        return None
    if source_axis(compiled, port) is None:
        return 0
    return (plan.exact_frames // compiled.machine.pacing.frames - port.first_tick) // port.period + 1


def _running_answers(compiled: Compiled, port: StepPort, trial: Trial, reference: Reference) -> _Expected:
    """Each answer for the frames so far costs the reference a call, so only some are compared."""
    (call,), ticks = trial.calls, trial.ticks
    spread = compiled.program.spread
    due = range(port.first_tick - (spread.delay if spread else 0), len(ticks) + 1, port.period)
    expected: _Expected = [None] * len(due)
    for index in np.unique(np.geomspace(1, len(due), _PREFIXES).round().astype(int) - 1) if due else ():
        reference.reset()
        feed = {**call.feed, **joined(compiled.machine.inputs, ticks[: due[index]])}
        expected[index] = reference.call(feed)[port.port.name]
    return expected


def _frames(axis: int | None, values: Sequence[Array]) -> list[Array]:
    """The values put end to end. Without a time axis, each value is one frame."""
    if axis is None:
        return list(values)
    return [frame for value in values for frame in np.moveaxis(value, axis, 0)]
