"""Compares the compiled code, frame by frame, with the source runtime on whole sequences."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from converter.artifacts.bundle import naming_file
from converter.execution.loaded import Outputs
from converter.execution.runners import Runner, back_ends, board_for, runners_for
from converter.execution.signals import Inputs
from converter.pipeline import Compiled
from converter.result import Conversion
from converter.validation.arbitration import Opinion, Ruling, arbitrate, results_of
from converter.validation.comparing import (
    TOLERANCE,
    Difference,
    Expectation,
    difference,
    expectations,
    given_frames,
    source_limits,
    wrong_presence,
)
from converter.validation.cutting import in_random_blocks
from converter.validation.divergence import LayerError, first_divergence
from converter.validation.quantized import Accuracy, Origin, accuracy, interpreted, outputs_of, typical_workload
from converter.validation.references import Reference, reference_for
from converter.validation.references.ticks import TickInterpreter
from converter.validation.workload import Trial, replayed, trials_for, variety
from midlevel_tosa.errors import Refusal
from reactive.streaming import Mode

__all__ = ["TOLERANCE", "CheckResult", "Comparison", "Expectation", "check", "expectations"]

_BOUND = (
    "An output may therefore differ by twice as much as the reference's own does when every input moves by one "
    "quantization step, and an integer one by at least 1."
)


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
    frame: int | None = None  # the first with a wrong value, counted from 1
    exact: bool = False  # whether floats too had to have the same bits

    def __str__(self) -> str:
        if self.problem:
            verdict = f"FAILED: {self.problem}"
        else:
            verdict = "ok, the same bits" if self.exact else f"ok, error {self.error:.1e} of the peak"
        if self.bound is not None:
            verdict += f" (it may be off by {self.bound:.3g})"
        return f"{self.back_end}, output {self.output!r}, {self.frames} frame{'s' * (self.frames != 1)}: {verdict}"


@dataclass(frozen=True)
class Quantization:
    """What --quantize costs on the check's input."""

    data: Origin
    outputs: list[Accuracy]
    min_snr: float | None
    """The limit, if one was applied."""

    @property
    def shortfalls(self) -> list[str]:
        return [text for item in self.outputs if (text := item.shortfall(self.min_snr))]


@dataclass(frozen=True)
class CheckResult:
    reference: str
    ticks: int
    comparisons: list[Comparison]
    notes: list[str]
    warnings: list[str] = field(default_factory=list)
    divergence: LayerError | None = None  # the first layer that is wrong
    streams: int = 1
    random: bool = True
    narrowing: dict[str, float | None] = field(default_factory=dict)
    """With narrowed weights: how far they move each output, as a share of its peak. None if that is not finite."""
    quantization: Quantization | None = None

    @property
    def passed(self) -> bool:
        is_accurate = not (self.quantization and self.quantization.shortfalls)
        return is_accurate and not any(comparison.problem for comparison in self.comparisons)

    def to_json(self) -> dict[str, Any]:
        return {"passed": self.passed, "tolerance": TOLERANCE, **asdict(self)}

    def __str__(self) -> str:
        data = f"{self.ticks} random ticks" if self.random else f"{self.ticks} ticks of your data"
        data += f" in {self.streams} streams" * (self.streams > 1)
        if self.quantization and self.quantization.data == Origin.CALIBRATION:
            data = data.replace("your data", "the calibration data")
        head = f"Checked against {self.reference} on {data}, through flush and again after a reset."
        rule = f"floats may differ by {TOLERANCE:.0e} of the peak, and integers must be equal"
        if any(comparison.bound is not None for comparison in self.comparisons):
            rule = "the bounds are those above"
        if self.quantization:
            rule = f"the code must give the interpreter's bits, and the float conversion may differ by {TOLERANCE:.0e}"
            rule += " of the peak" + (
                f"; the SNR must reach {least:g} dB" if (least := self.quantization.min_snr) else ""
            )
        verdict = f"{'Passed' if self.passed else 'Failed'}: {rule}."
        lines = [head, *self.notes, *(f"  {comparison}" for comparison in self.comparisons)]
        for name, error in self.narrowing.items():
            size = "an amount that is not finite" if error is None else f"up to {error:.1e} of its peak"
            lines.append(f"The narrowed weights move the output {name!r} from the source's by {size}.")
        if cost := self.quantization:
            lines += [f"Quantized, against {self.reference}:", *(f"  {item}" for item in cost.outputs)]
            lines += [f"{cost.data.caveat} Give other data with --input."] * bool(cost.data.caveat)
        if layer := self.divergence:
            size = "" if layer.error is None else f", by up to {layer.error:.1e} of its peak"
            lines.append(f"The first to diverge is {layer.layer}, in its frame {layer.frame}{size}.")
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings), verdict])


def check(
    conversion: Conversion, *, inputs: Inputs | None = None, frames: int | None = None, seed: int = 0, streams: int = 1
) -> CheckResult:
    """Runs each emitted back end on `inputs`, as `run` takes them, or on `streams` draws of `frames` random frames.

    A quantized model gets pieces of its calibration data instead of random frames, or else frames within its ranges.
    """
    compiled = conversion.compiled
    notes = source_limits(compiled) + _assumptions(compiled)
    if board := board_for(conversion):
        notes.append(f"The code for {compiled.target.title} ran {board.place}.")
    if most := compiled.program.max_step_frames:
        notes.append(f"Each stream also went through {conversion.name}_step_frames, in blocks of 0 to {most} frames.")
    with naming_file(conversion.source):
        wide = conversion.widened()
        runners, reference = runners_for(wide), reference_for(wide)
        if compiled.quantized:
            workload = typical_workload(conversion, wide, reference, inputs, frames, seed, streams)
        else:
            workload = trials_for(wide, reference, inputs, frames, seed, streams)
        ruling, comparisons = _judge(wide, runners, Opinion.of(wide, reference, workload.trials, seed), seed)
    reference, trials, expected = ruling.opinion.reference, ruling.opinion.trials, ruling.opinion.expected
    notes += [*reference.notes, *workload.notes, *ruling.notes]
    if reference.rounding:
        notes.append(f"{reference.rounding} {_BOUND}")
    wrong = next((comparison for comparison in comparisons if comparison.frame), None)
    layer = _locate(wide, wrong.back_end, trials, seed, notes) if wrong else None
    narrowing: dict[str, float | None] = {}
    if compiled.narrowed:
        with naming_file(conversion.source):
            more, narrowing = _check_narrowed(conversion, reference, trials, expected, seed)
        comparisons = [replace(item, back_end=f"{item.back_end} with float32 weights") for item in comparisons] + more
        notes.append(
            f"That is for float32 weights. The code with {conversion.options.weights} weights is compared with "
            "tosa-convert's NumPy interpreter on those weights; what they cost does not decide the verdict."
        )
    cost, is_random = None, inputs is None
    if compiled.quantized:
        with naming_file(conversion.source):
            more, runs = compare_bits(conversion, runners_for(conversion), trials, seed)
        comparisons = [replace(item, back_end="the float conversion") for item in comparisons] + more
        notes.append(
            "The float conversion is compared with that runtime, and the quantized code bit for bit with "
            f"{TickInterpreter.name} on the integer program."
        )
        origin = Origin.of(conversion, inputs)
        # Converting has held the calibration data to the limit, on more of it than a check takes.
        least = conversion.options.min_snr if origin == Origin.INPUT else None
        cost, is_random = Quantization(origin, accuracy(compiled, runs, expected), least), origin == Origin.RANGES
    warnings = ruling.warnings + _warnings(compiled, trials, expected)
    ticks = sum(len(trial.ticks) for trial in trials)
    result = CheckResult(
        reference.name, ticks, comparisons, notes, warnings, layer, len(trials), is_random, narrowing, cost
    )
    if result.passed:  # a wrong value matters more
        conversion.heed(warnings)
    return result


def compare_bits(
    conversion: Conversion, runners: Sequence[Runner], trials: Sequence[Trial], seed: int
) -> tuple[list[Comparison], list[list[Outputs]]]:
    """Holds a quantized model's code to the interpreter, on the float conversion's trials. Also gives its outputs."""
    program, opinion = interpreted(conversion, [trial.ticks for trial in trials])
    comparisons = [x for runner in runners for x in _compare(runner, program, opinion.trials, opinion.expected, seed)]
    return [replace(item, exact=True) for item in comparisons], outputs_of(program, opinion.trials)


def _judge(
    conversion: Conversion, runners: Sequence[Runner], first: Opinion, seed: int
) -> tuple[Ruling, list[Comparison]]:
    """Compares the code with the first reference, or with one that overrules it."""

    def compared(opinion: Opinion) -> list[Comparison]:
        trials, expected = opinion.trials, opinion.expected
        return [item for runner in runners for item in _compare(runner, conversion.compiled, trials, expected, seed)]

    comparisons = compared(first)
    if not any(comparison.problem for comparison in comparisons):
        return Ruling(first), comparisons
    ruling = arbitrate(conversion, first, [*results_of(conversion, runners, first.trials)], seed)
    return ruling, comparisons if ruling.opinion is first else compared(ruling.opinion)


def narrowed_reference(conversion: Conversion, source: Reference) -> Reference:
    """Where the source's runtime may round a quantized value the other way, so may this one."""
    reference = reference_for(conversion)
    reference.rounding = source.rounding
    return reference


def _check_narrowed(
    conversion: Conversion, source: Reference, trials: Sequence[Trial], of_source: Sequence[Expectation], seed: int
) -> tuple[list[Comparison], dict[str, float | None]]:
    """Whether the code computes the narrowed model, and how far that model is from the source."""
    compiled, reference = conversion.compiled, narrowed_reference(conversion, source)
    expected = expectations(conversion, reference, replayed(conversion, reference, trials), seed)
    comparisons = [x for runner in runners_for(conversion) for x in _compare(runner, compiled, trials, expected, seed)]
    costs = {}
    for port, *sides in zip(compiled.machine.outputs, expected, of_source, strict=True):
        pairs = zip(*(side.frames for side in sides), strict=False)
        known = [(ours, theirs) for ours, theirs in pairs if ours is not None and theirs is not None]
        if known:
            wanted = Expectation([theirs for _, theirs in known], None, False)
            costs[port.port.name] = difference([ours for ours, _ in known], wanted).error
    return comparisons, costs


def _assumptions(compiled: Compiled) -> list[str]:
    """What both sides were told alike, so that a mistake in it cannot show."""
    plan, model, notes = compiled.streamed.plan, compiled.model, []
    inputs, outputs = ({port.name: port.label for port in side} for side in (model.inputs, model.outputs))
    if pairs := ", ".join(f"{outputs[new]!r} feeds {inputs[held]!r}" for held, new in plan.state_pairs):
        notes.append(f"Assumed, and not checked: {pairs}, from zeros. The reference was fed back in the same way.")
    if plan.is_time_detected:
        axes = ", ".join(f"axis {axis} of {inputs[name]!r}" for name, axis in plan.time_axes.items())
        notes.append(f"Assumed, and not checked: time is {axes}. Both sides were given frames along it.")
    return notes


def _warnings(compiled: Compiled, trials: Sequence[Trial], expected: Sequence[Expectation]) -> list[str]:
    """Code that ignores its inputs would pass on these outputs."""
    warnings = []
    for port, wanted in zip(compiled.machine.outputs, expected, strict=True):
        if not (known := [frame for frame in wanted.frames if frame is not None]):
            if compiled.streamed.plan.mode == Mode.PROGRAM:
                warnings.append(f"The output {port.port.name!r} is never present. Give other data with --input.")
            continue
        values = np.stack(known).astype(np.float64)
        allowed = max(wanted.bound or 0, TOLERANCE * np.abs(values).max(initial=0) * (known[0].dtype.kind == "f"))
        is_still = len(known) > 1 and np.ptp(values, axis=0).max(initial=0) <= allowed
        # Where every bit is compared, even a saturated softmax shows a fault.
        if is_still or not (compiled.quantized or variety(trials, [port.port.name])):
            warnings.append(
                f"The output {port.port.name!r} hardly varies on these inputs, so this check says little about it. "
                "Give realistic, varied data with --input."
            )
    return warnings


def _locate(
    conversion: Conversion, back_end: str, trials: Sequence[Trial], seed: int, notes: list[str]
) -> LayerError | None:
    options = replace(conversion.options, emit=(back_ends(conversion)[back_end],))
    try:
        layer = first_divergence(replace(conversion, options=options), trials, seed)
    except Refusal as refusal:  # the verdict stands without it
        notes.append(f"The layers could not be compared: {refusal.problem}.")
        return None
    if layer is None and conversion.compiled.imported:
        notes.append("No layer that both sides can show diverges. Showing a layer's result stops its fusion.")
    return layer


def _compare(
    runner: Runner, compiled: Compiled, trials: Sequence[Trial], expected: Sequence[Expectation], seed: int
) -> list[Comparison]:
    rng, streams = np.random.default_rng(seed), [trial.ticks for trial in trials]
    # Each repeat follows a stream that stops inside a window, so its reset has clocks to restart as well as values.
    is_program = compiled.streamed.plan.mode == Mode.PROGRAM
    stops = [int(rng.integers(1, max(2, len(trial.ticks if is_program else trial.blocks[0])))) for trial in trials]
    repeats = [part for stream, stop in zip(streams, stops, strict=True) for part in (stream[:stop], stream)]
    most = compiled.program.max_step_frames
    cuts = [in_random_blocks(compiled.machine.inputs, stream, most, rng) for stream in streams] if most else []
    runs, count = runner.run([*streams, *repeats, *cuts]), len(streams)
    first, again, in_blocks = runs[:count], runs[count + 1 : 3 * count : 2], runs[3 * count :]
    comparisons = []
    for index, (port, wanted) in enumerate(zip(compiled.machine.outputs, expected, strict=True)):
        got, repeated = given_frames(compiled, index, first), given_frames(compiled, index, again)
        found = Difference(0.0) if is_program and not wanted.frames else difference(got, wanted)
        problem = (is_program and wrong_presence(compiled, index, trials, first)) or found.problem
        if not problem and [frame.tobytes() for frame in got] != [frame.tobytes() for frame in repeated]:
            problem = "the same stream gave other values after a reset"
        if not problem and in_blocks and wanted.frames:
            cut = difference(given_frames(compiled, index, in_blocks), wanted)
            problem = cut.problem and f"in blocks of random lengths, {cut.problem}"
            found = Difference(cut.error if problem else max(cut.error or 0, found.error or 0))
        name, frames = port.port.name, len(wanted.frames)
        comparisons.append(Comparison(runner.name, name, frames, found.error, problem, wanted.bound, found.frame))
    return comparisons
