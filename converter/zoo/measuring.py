"""Converts one model, and runs it beside its source runtime."""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from converter.api import Conversion, convert
from converter.execution.runners import Runner, Stream, board_for, runners_for
from converter.execution.runners.emulated import EmulatedRunner
from converter.execution.signals import real_values, rounded_stream
from converter.measurement.estimates import no_estimate
from converter.options import SCHEMA, UsageError
from converter.validation.arbitration import Opinion, Ruling, arbitrate, results_of
from converter.validation.checking import compare_bits, narrowed_reference
from converter.validation.comparing import TOLERANCE, Expectation, expectations, given_frames
from converter.validation.quantized import Accuracy, Origin, accuracy, typical_workload
from converter.validation.references import Reference, reference_for
from converter.validation.references.ticks import TickInterpreter
from converter.validation.workload import Trial, make_trials, replayed, variety
from converter.zoo import metrics
from converter.zoo.jobs import Difference, Job, Measured, StepFacts
from converter.zoo.long_data import run_long
from converter.zoo.manifest import Metric
from converter.zoo.samples import load_samples
from converter.zoo.stored import hint
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.model import port_index
from reactive.machine import StepPort
from reactive.streaming import Mode

_REPORT = "Do not use this code; please report it with the model."
_INTERPRETED_TICKS = 1000


class _Mismatch(Refusal):
    """The two sides differ in more than their values."""


def converted(job: Job, model: Path, calibration: Sequence[object] = ()) -> Conversion:
    """`strict` is applied to the measurement, so that a warning hides none of its figures."""
    given = job.entry.options | {"strict": False}
    keywords = {name: SCHEMA[name].kind.in_folder(job.places.base, value) for name, value in given.items()}
    return convert(model, name="model", target=job.target, **keywords | {"calibration": calibration})


def measure(job: Job, conversion: Conversion, data_file: Path | None, label_file: Path | None) -> Measured:
    entry = job.entry
    if job.budget.instructions and not board_for(conversion):
        raise UsageError(f"Instructions are counted under QEMU, which does not run {job.target}. Move that budget.")
    if (job.budget.cycles or job.budget.mean_cycles) and not conversion.compiled.target.timings:
        raise UsageError(f"{no_estimate(conversion.compiled.target)}. Move that budget, or budget instructions.")
    ports = conversion.compiled.machine.outputs
    if (scored := port_index([port.port for port in ports], entry.output) if entry.output else 0) is None:
        names = [name for port in ports for name in port.port.names]
        raise UsageError(f"The model has no output {entry.output!r}. {hint(entry.output or '', names)}")

    wide = conversion.widened()
    samples = load_samples(wide.compiled, entry.data, data_file, label_file) if entry.data and data_file else None
    reference = reference_for(wide)
    if samples:
        trials = replayed(wide, reference, [Trial(blocks, []) for blocks in samples.streams])
    elif conversion.compiled.quantized:
        trials = typical_workload(conversion, wide, reference, None, entry.frames, seed=0).trials
    else:
        trials = make_trials(conversion, reference, entry.frames, seed=0)
    labels = None if samples is None or samples.labels is None else list(samples.labels)
    measured_by = partial(_measured, job, conversion, wide, scored, labels, bool(samples))

    def ruling() -> Ruling:
        ours = [*results_of(wide, runners_for(wide), trials)]
        return arbitrate(wide, Opinion.of(wide, reference, trials, 0), ours, 0)

    try:
        measured = measured_by(reference, trials)
    except _Mismatch:
        if not (found := ruling()).warnings:
            raise
    else:
        if all(item.error <= item.allowed for item in measured.differences):
            return measured
        if not (found := ruling()).warnings:
            return measured.model_copy(update={"opinions": found.notes})
    measured = measured_by(found.opinion.reference, found.opinion.trials)
    return measured.model_copy(update={"warnings": found.warnings + measured.warnings})


def _measured(
    job: Job,
    conversion: Conversion,
    wide: Conversion,
    scored: int,
    labels: list[Array] | None,
    has_samples: bool,
    reference: Reference,
    trials: Sequence[Trial],
) -> Measured:
    """`wide` has the source's weights, and `scored` is the output that the metric judges."""
    entry, warnings = job.entry, conversion.warnings
    runners = runners_for(conversion)
    of_source = _expected(wide, reference, trials)
    theirs, notes = of_source[1], [*reference.notes, *filter(None, [reference.rounding])]
    sides = [(runner, runner.name, conversion, of_source) for runner in runners]
    if conversion.compiled.quantized:
        sides = [(runner, "float", wide, of_source) for runner in runners_for(wide)]
    elif wide is not conversion:  # as in `check`; the score is still the narrowed code's, against the source
        narrowed = narrowed_reference(conversion, reference)
        of_narrowed = _expected(conversion, narrowed, replayed(conversion, narrowed, trials))
        sides = [(runner, runner.name, conversion, of_narrowed) for runner in runners]
        sides += [(runner, f"{runner.name} with float32 weights", wide, of_source) for runner in runners_for(wide)]
        notes.append(f"The narrowed code is compared with {narrowed.name}. Only a metric limits what they cost.")

    differences, scores = [], []
    for runner, back_end, built, (wanted, values) in sides:
        runs = run_long(built, runner, [trial.ticks for trial in trials], notes)
        for index, port in enumerate(built.compiled.machine.outputs):
            given = [given_frames(built.compiled, index, [run]) for run in runs]
            ours = [_known(port, frames, expected) for frames, expected in zip(given, wanted[index], strict=True)]
            differences.append(_difference(back_end, port, ours, values[index], wanted[index]))
            if entry.metric and index == scored and built is conversion:
                scores.append(_score(entry.metric, port, ours, theirs[index], labels))
    port, faults, figures = wide.compiled.machine.outputs[scored], list[str](), list[Accuracy]()
    streams = [rounded_stream(conversion.compiled.machine.inputs, trial.ticks) for trial in trials]
    if conversion.compiled.quantized:
        faults = _wrong_bits(conversion, runners, trials, notes)
        runs = run_long(conversion, runners[0], streams, notes)
        whole = [replace(column[0], frames=[x for item in column for x in item.frames]) for column in of_source[0]]
        figures = accuracy(conversion.compiled, runs, whole)
        if has_samples:
            faults += [f"{text}." for item in figures if (text := item.shortfall(conversion.options.min_snr))]
        else:
            notes.append(Origin.of(conversion, None).caveat)
        if entry.metric:
            given = [given_frames(conversion.compiled, scored, [run]) for run in runs]
            ours = [_known(port, *pair) for pair in zip(given, of_source[0][scored], strict=True)]
            real = [real_values(conversion.compiled.machine.outputs[scored], value) for value in ours]
            scores.append(_score(entry.metric, port, real, theirs[scored], labels))
    source_score = None
    if entry.metric and labels:
        source_score = _score(entry.metric, port, theirs[scored], theirs[scored], labels)
    if not variety(trials):
        warnings.append("An output hardly varies on these inputs, so the comparison says little about it.")
    return Measured(
        reference=reference.name,
        samples=len(trials),
        differences=differences,
        score=(max if entry.metric == "max-error" else min)(scores, default=None),
        source_score=source_score,
        costs=_costs(job, conversion, runners, streams[0]),
        step=_step_facts(conversion),
        notes=notes,
        warnings=warnings,
        accuracy=list(map(asdict, figures)),
        faults=faults,
    )


def _wrong_bits(
    conversion: Conversion, runners: Sequence[Runner], trials: Sequence[Trial], notes: list[str]
) -> list[str]:
    """The interpreter is slow, so it gets only some of the samples."""
    ticks = sum(len(trial.ticks) for trial in trials)
    some = trials[:: math.ceil(ticks / _INTERPRETED_TICKS)]
    notes.append(
        f"On {len(some)} of the samples, the quantized code is compared bit for bit with {TickInterpreter.name}. "
        "The differences are the float conversion's."
    )
    comparisons, _ = compare_bits(conversion, runners, some, 0)
    return [f"the code differs from the integer program: {item}. {_REPORT}" for item in comparisons if item.problem]


def _expected(
    conversion: Conversion, reference: Reference, trials: Sequence[Trial]
) -> tuple[list[tuple[Expectation, ...]], list[list[Array]]]:
    """For each output and trial: what is asked of it, and those values as one array."""
    ports = conversion.compiled.machine.outputs
    wanted = list(zip(*(expectations(conversion, reference, [trial], 0) for trial in trials), strict=True))
    values = [[_known(port, e.frames, e) for e in column] for port, column in zip(ports, wanted, strict=True)]
    if not all(np.isfinite(value).all() for column in values for value in column):
        raise Refusal(f"{reference.name} gives NaN or infinity", "Check the model's weights and the samples' range.")
    return wanted, values


def _known(port: StepPort, frames: Sequence[Array | None], expected: Expectation) -> Array:
    """The frames that the source runtime has computed, in the output's own layout."""
    if len(frames) != len(expected.frames):
        raise _Mismatch(f"the output {port.port.name!r} gave {len(frames)} frames, not {len(expected.frames)}", _REPORT)
    kept = [a for a, b in zip(frames, expected.frames, strict=True) if a is not None and b is not None]
    if not kept:
        raise UsageError(f"The input is too short for the output {port.port.name!r} to give anything.")
    return np.stack(kept, port.time_axis or 0)


def _difference(
    back_end: str, port: StepPort, ours: list[Array], theirs: list[Array], expected: Sequence[Expectation]
) -> Difference:
    name, errors = port.port.name, []
    for sample, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            raise _Mismatch(f"the output {name!r} is {a.dtype}{list(a.shape)}, not {b.dtype}{list(b.shape)}", _REPORT)
        if not np.isfinite(a).all():
            raise Refusal(f"the {back_end} code's output {name!r} is not finite on sample {sample}", _REPORT)
        errors.append(float(np.abs(a.astype(np.float64) - b).max(initial=0)))
    peak = max(float(np.abs(value.astype(np.float64)).max(initial=0)) for value in theirs)
    allowed = max(TOLERANCE * peak * (port.type.dtype.kind == "f"), *(item.bound or 0 for item in expected))
    worst = int(np.argmax(errors))
    return Difference(back_end=back_end, output=name, error=errors[worst], peak=peak, allowed=allowed, sample=worst)


def _score(metric: Metric, port: StepPort, ours: list[Array], theirs: list[Array], labels: list[Array] | None) -> float:
    def real(value: Array) -> Array:
        scale = port.port.scale
        return scale * (value.astype(np.float64) - (port.port.zero_point or 0)) if scale else value

    truths = labels or [metrics.classes(real(value)) if metric == "top-1" else real(value) for value in theirs]
    return metrics.score(metric, list(map(real, ours)), truths)


def _step_facts(conversion: Conversion) -> StepFacts:
    compiled = conversion.compiled
    keeps_own_frames = conversion.options.streaming and bool(compiled.model.variables)
    return StepFacts(
        streams=compiled.streamed.plan.mode != Mode.ONE_CALL or keeps_own_frames,
        first_ticks={name: port.first_tick for port in compiled.machine.outputs for name in port.port.names},
        state_bytes=compiled.program.state_bytes,
        macs_per_step=compiled.work.busiest_step,
    )


def _costs(job: Job, conversion: Conversion, runners: Sequence[Runner], stream: Stream) -> dict[str, int]:
    if counts := [runner.measure(stream, cycles=True) for runner in runners if isinstance(runner, EmulatedRunner)]:
        costs = {
            "ram": max(count.ram_bytes for count in counts),
            "flash": max(count.flash_bytes for count in counts),
            "instructions": max(count.worst_instructions for count in counts),
        }
        if conversion.compiled.target.timings:
            costs["cycles"] = max(count.worst_cycles or 0 for count in counts)
            costs["mean_cycles"] = round(max(count.mean_cycles or 0 for count in counts))
        return costs
    # Here flash takes another compilation, so it is worked out only for a budget.
    options = replace(conversion.options, max_ram=0, max_flash=job.budget.flash)
    return {usage.memory.lower(): usage.total for usage in replace(conversion, options=options).usages}
