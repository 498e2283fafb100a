"""Checks a model that --quantize made. Three questions are kept apart, since only the last is a matter of degree:

    Was the source read rightly?        the float conversion, against the source's runtime
    Is the code the integer program?    the code, bit for bit, against the tick interpreter
    What does quantizing cost?          the integer program's outputs, against the source's runtime

The inputs are real values throughout. They are rounded last, for integer ports only.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from converter.artifacts.bundle import naming_file
from converter.calibration import typical
from converter.calibration.comparing import snr_db
from converter.calibration.layer_errors import QuantizedLayer, quantized_layers
from converter.execution.loaded import Outputs
from converter.execution.runners import Stream
from converter.execution.signals import Fitted, Inputs, real_values, rounded_stream
from converter.execution.streams import fitted
from converter.options import UsageError
from converter.pipeline import Compiled, as_program
from converter.result import Conversion
from converter.validation.arbitration import Opinion
from converter.validation.comparing import Expectation, given_frames
from converter.validation.lengths import extent, most_ticks, whole_strides
from converter.validation.references import Reference
from converter.validation.references.ticks import TickInterpreter
from converter.validation.workload import Trial, Workload, random_stream, replayed, trials_for, trials_on
from midlevel_tosa.ir import Array
from reactive.streaming import Mode

_PIECES = 4  # of the calibration data, unless the user says how much


class Origin(StrEnum):
    """Where the inputs come from."""

    INPUT = "input"
    CALIBRATION = "calibration"
    RANGES = "ranges"

    @staticmethod
    def of(conversion: Conversion, inputs: Inputs | None) -> "Origin":
        if inputs is not None:
            return Origin.INPUT
        return Origin.CALIBRATION if typical.has_data(conversion.options) else Origin.RANGES

    @property
    def caveat(self) -> str:
        return {
            Origin.INPUT: "",
            Origin.CALIBRATION: "The input is an excerpt of the calibration data, so it is not held-out data.",
            Origin.RANGES: "The input is random within the calibrated ranges, so it says little about real data.",
        }[self]


@dataclass(frozen=True)
class Accuracy:
    """Of one output, against the source's runtime."""

    output: str
    snr: float | None
    """In dB. None for an index or a truth value."""
    agreement: float | None
    """The share of answers with the same best class, or the same index. None if a frame is one real number."""
    answers: int

    def __str__(self) -> str:
        figures = [] if self.snr is None else [f"SNR {self.snr:.1f} dB"]
        if self.agreement is not None:
            figures.append(f"top-1 agreement {self.agreement:.1%} of {self.answers:,}")
        return f"output {self.output!r}: {', '.join(figures)}"

    def shortfall(self, min_snr: float | None) -> str | None:
        if min_snr and self.snr is not None and self.snr < min_snr:
            return f"the output {self.output!r} has an SNR of {self.snr:.1f} dB on this data, less than {min_snr:g}"
        return None


def typical_workload(
    conversion: Conversion,
    wide: Conversion,
    reference: Reference,
    inputs: Inputs | None,
    frames: int | None,
    seed: int,
    streams: int = 1,
) -> Workload:
    """The trials of `wide`, which is the float conversion."""
    if data := _data(conversion, inputs, frames, seed, streams):
        return trials_on(wide, reference, data)
    return trials_for(wide, reference, None, frames, seed, streams, typical.input_ranges(conversion.compiled))


def _data(conversion: Conversion, inputs: Inputs | None, frames: int | None, seed: int, streams: int) -> Fitted | None:
    """None if there are only ranges."""
    compiled, options = conversion.compiled, conversion.options
    if streams < 1:
        raise UsageError("--streams must be at least 1.")
    if inputs is not None:
        if frames is not None or streams > 1:
            raise UsageError("--frames and --streams shape the default input, so they do not go with --input.")
        return fitted(compiled, inputs, as_real=True)
    if not typical.has_data(options):
        return None
    count, blocks, ticks = extent(compiled, frames, most_ticks(compiled))
    plan, step = compiled.streamed.plan, compiled.machine.pacing.frames
    length, unit = blocks * ticks * step, math.lcm(plan.window or 1, step) if not plan.hop else step
    if frames:  # the user's choice, even if the data has to be repeated
        return Fitted(typical.excerpt(compiled, options, count * streams, range(length, length + 1, step), seed), [])
    unit = whole_strides(compiled) if plan.mode == Mode.UNBOUNDED else unit
    least = plan.window or min(step * max(port.first_tick for port in compiled.machine.outputs), length)
    least += -least % unit
    lengths = range(least, max(length, least) + 1, unit)
    return Fitted(typical.excerpt(compiled, options, count * streams * _PIECES, lengths, seed), [])


def interpreted(conversion: Conversion, streams: Sequence[Stream]) -> tuple[Compiled, Opinion]:
    """The model as the program of ticks that it has become, and the bits that it must give for these real values."""
    options = replace(conversion.options, reset_each_window=False)  # the program does that itself
    program = replace(conversion, options=options, compiled=as_program(conversion.compiled))
    interpreter, ports = TickInterpreter(program), conversion.compiled.machine.inputs
    interpreter.name += " on the integer program"
    trials = [Trial([[tick] for tick in rounded_stream(ports, stream)], []) for stream in streams]
    opinion = Opinion.of(program, interpreter, replayed(program, interpreter, trials), 0)
    return program.compiled, replace(opinion, expected=[replace(item, exact=True) for item in opinion.expected])


def outputs_of(compiled: Compiled, trials: Sequence[Trial]) -> list[list[Outputs]]:
    """The interpreter's trials, as a runner would give them."""
    names = [port.port.name for port in compiled.machine.outputs]
    return [[[call.results.get(name) for name in names] for call in trial.calls] for trial in trials]


def accuracy(compiled: Compiled, runs: Sequence[Sequence[Outputs]], source: Sequence[Expectation]) -> list[Accuracy]:
    found = []
    for index, (port, expected) in enumerate(zip(compiled.machine.outputs, source, strict=True)):
        pairs = zip(given_frames(compiled, index, runs), expected.frames, strict=False)
        if known := [(real_values(port, ours), theirs) for ours, theirs in pairs if theirs is not None]:
            found.append(_accuracy(port.port.name, *map(np.stack, zip(*known, strict=True))))
    return found


def _accuracy(name: str, ours: Array, theirs: Array) -> Accuracy:
    """The first axis counts the frames. The classes lie along a frame's last axis that is longer than 1."""
    if theirs.dtype.kind != "f":
        return Accuracy(name, None, float((ours == theirs).mean()), theirs.size)
    snr = round(snr_db(np.square(theirs, dtype=float).sum(), np.square(ours.astype(float) - theirs).sum()), 2)
    if not (long := [dim for dim in theirs.shape[1:] if dim > 1]):
        return Accuracy(name, snr, None, len(theirs))
    hits = ours.reshape(-1, long[-1]).argmax(1) == theirs.reshape(-1, long[-1]).argmax(1)
    return Accuracy(name, snr, float(hits.mean()), hits.size)


def quantization_errors(
    conversion: Conversion, *, inputs: Inputs | None = None, frames: int | None = None, seed: int = 0, streams: int = 1
) -> list[QuantizedLayer]:
    """For each layer of a quantized model: its SNR against the float program, its widths, and how much saturates.

    The arguments are those of `check`. It needs no source runtime.
    """
    compiled = conversion.compiled
    if not compiled.quantized:
        raise UsageError("The model was not converted with --quantize, so it has no quantization errors.")
    program = compiled.quantized.float_program
    with naming_file(conversion.source):
        data = _data(conversion, inputs, frames, seed, streams)
        drawn = data.streams if data else [random_stream(compiled, frames, seed + index) for index in range(streams)]
        ports, most = compiled.machine.inputs, program.pacing.max_frames or None
        recordings = [typical.as_recording(ports, stream, program.pacing.frames) for stream in drawn]
        real = [[real_values(port, x[:most]) for port, x in zip(ports, xs, strict=True)] for xs in recordings]
        return quantized_layers(compiled.quantized, real)
