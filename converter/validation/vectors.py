"""A short stream for the self-test, and what a reference says that it must give."""

from dataclasses import dataclass

import numpy as np

from converter.pipeline import Compiled
from converter.result import Conversion
from converter.validation.arbitration import Opinion, arbitrate
from converter.validation.comparing import Expectation
from converter.validation.lengths import DEFAULT_CALLS, DEFAULT_FRAMES, whole_strides
from converter.validation.quantized import interpreted
from converter.validation.references import Reference, reference_for
from converter.validation.references.interpreted import Interpreted
from converter.validation.workload import GAINS, make_trials, random_stream, replayed, variety
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from reactive.streaming import Mode

_WANTED_BYTES = 4096
_SEED = 0


@dataclass(frozen=True)
class Vectors:
    """Each of `inputs` has one row per tick."""

    origin: str
    ticks: int
    inputs: list[Array]
    outputs: list[Expectation]

    @property
    def nbytes(self) -> int:
        frames = [frame for output in self.outputs for frame in output.frames if frame is not None]
        return sum(array.nbytes for array in (*self.inputs, *frames))


def make_vectors(conversion: Conversion) -> Vectors:
    if conversion.compiled.quantized:
        opinion = _of_integers(conversion)
        return _from(opinion, opinion.reference.name)
    try:
        opinion = _vetted(conversion, _opinion(conversion, reference_for(conversion)))
        return _from(opinion, opinion.reference.name)
    except Refusal as refusal:
        origin = f"{Interpreted.name}, not the model's own runtime ({refusal.problem.rstrip('.')})"
    return _from(_opinion(conversion, Interpreted(conversion)), origin)


def _of_integers(conversion: Conversion) -> Opinion:
    """On random input within the calibrated ranges, so that NAME.ranges gives the same test as the data."""
    compiled, tried = conversion.compiled, []
    for gain in GAINS:
        tried.append(interpreted(conversion, [random_stream(compiled, _frames(compiled), _SEED, gain)])[1])
        if variety(tried[-1].trials) >= 1:
            break
    return max(tried, key=lambda opinion: variety(opinion.trials))


def _opinion(conversion: Conversion, reference: Reference) -> Opinion:
    trials = make_trials(conversion, reference, _frames(conversion.compiled), _SEED)[:1]
    return Opinion.of(conversion, reference, trials, _SEED)


def _vetted(conversion: Conversion, first: Opinion) -> Opinion:
    """A faulty reference would fail correct firmware. The code may not run here, so the interpreter stands in."""
    if not conversion.compiled.imported or isinstance(first.reference, Interpreted):
        return first
    interpreter = Interpreted(conversion)
    try:
        ours = Opinion.of(conversion, interpreter, replayed(conversion, interpreter, first.trials), _SEED)
    except Refusal:
        return first
    return arbitrate(conversion, first, [ours.results], _SEED).opinion


def _from(opinion: Opinion, origin: str) -> Vectors:
    trials, outputs, ticks = opinion.trials, opinion.expected, opinion.trials[0].ticks
    if any(output.bound is not None for output in outputs):
        origin += ", which rounds otherwise, so an output may be off as far as `check` allows"
    if not variety(trials):
        origin += "; an output hardly varies on random input, so the test says little about it"
    return Vectors(origin, len(ticks), [np.stack(frames) for frames in zip(*ticks, strict=True)], outputs)


def _frames(compiled: Compiled) -> int:
    """As many as fit the wanted size, but enough for each output to answer and for any state to matter."""
    machine, plan, step = compiled.machine, compiled.streamed.plan, compiled.machine.pacing.frames
    tick_bytes = sum(port.type.nbytes for port in machine.inputs)
    tick_bytes += sum(port.type.nbytes // (port.period or 1) for port in machine.outputs)
    fitting = min(DEFAULT_FRAMES, step * _WANTED_BYTES // max(tick_bytes, 1))
    if plan.window:
        return plan.window + max(fitting - plan.window, 0) // (plan.hop or plan.window) * (plan.hop or plan.window)
    if plan.mode != Mode.UNBOUNDED:
        return max(fitting, DEFAULT_CALLS if machine.slots else 1)
    frames = max(fitting, *(step * (port.first_tick + DEFAULT_CALLS * port.period) for port in machine.outputs))
    return frames + -frames % whole_strides(compiled)
