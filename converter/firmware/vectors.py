"""A short stream for the self-test, and what a reference says that it must give."""

from dataclasses import dataclass

import numpy as np

from converter.checking import Expectation, expectations
from converter.conversion import Conversion
from converter.pipeline import Compiled
from converter.references import Feed, Reference, reference_for
from converter.workload import DEFAULT_CALLS, DEFAULT_FRAMES, make_trials, variety
from midlevel_tosa.dims import Length
from midlevel_tosa.errors import Refusal
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import Array
from midlevel_tosa.model import Model
from midlevel_tosa.ops import custom
from midlevel_tosa.rewrite import with_length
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
    try:
        reference = reference_for(conversion)
        return _from(conversion, reference, reference.name)
    except Refusal as refusal:
        origin = f"{_Interpreter.name}, not the model's own runtime ({refusal.problem.rstrip('.')})"
    with custom.defined(conversion.linked().functions):
        return _from(conversion, _Interpreter(conversion.compiled.model), origin)


def _from(conversion: Conversion, reference: Reference, origin: str) -> Vectors:
    trials = make_trials(conversion, reference, _frames(conversion.compiled), _SEED)[:1]
    outputs, ticks = expectations(conversion, reference, trials, _SEED), trials[0].ticks
    if any(output.bound is not None for output in outputs):
        origin += ", which rounds otherwise, so an output may be off as far as `check` allows"
    if not variety(trials):
        origin += "; an output hardly varies on random input, so the test says little about it"
    return Vectors(origin, len(ticks), [np.stack(frames) for frames in zip(*ticks, strict=True)], outputs)


def _frames(compiled: Compiled) -> int:
    """As many as fit the wanted size, but enough for each output to answer and for any state to matter."""
    machine, plan, step = compiled.machine, compiled.streamed.plan, compiled.machine.pacing.frames
    tick_bytes = sum(port.type.nbytes for port in machine.inputs)
    tick_bytes += sum(port.type.nbytes // port.period for port in machine.outputs)
    fitting = min(DEFAULT_FRAMES, step * _WANTED_BYTES // max(tick_bytes, 1))
    if plan.window:
        return plan.window + max(fitting - plan.window, 0) // (plan.hop or plan.window) * (plan.hop or plan.window)
    if plan.mode != Mode.UNBOUNDED:
        return max(fitting, DEFAULT_CALLS if machine.slots else 1)
    frames = max(fitting, *(step * (port.first_tick + DEFAULT_CALLS * port.period) for port in machine.outputs))
    # A model that joins two rates may be defined only for whole strides.
    dims = [dim for op in compiled.model.graph.ops for value in op.results for dim in value.shape]
    unit = int(np.lcm.reduce([step, *(dim.rate.denominator for dim in dims if isinstance(dim, Length))]))
    return frames + -frames % unit


class _Interpreter:
    """The imported graph on whole sequences. Neither streaming nor code generation takes part."""

    name = "tosa-convert's NumPy interpreter"
    rounding: str | None = None

    def __init__(self, model: Model) -> None:
        self._model, self.notes = model, list[str]()
        self.reset()

    def reset(self) -> None:
        self._variables = [variable.initial for variable in self._model.variables]

    def call(self, feed: Feed) -> dict[str, Array]:
        model, graph = self._model, self._model.graph
        inputs = [feed[port.name] for port in model.inputs]
        lengths = [
            size
            for argument, array in zip(graph.arguments, inputs, strict=False)
            for dim, size in zip(argument.shape, array.shape, strict=True)
            if isinstance(dim, Length)
        ]
        results = run(with_length(graph, lengths[0]) if lengths else graph, [*inputs, *self._variables])
        self._variables = results[len(model.outputs) :]
        return {port.name: result for port, result in zip(model.outputs, results, strict=False)}

    def time(self, feed: Feed, seconds: float) -> float:
        raise NotImplementedError("the interpreter is not there to be timed")

    def overhead(self, seconds: float) -> float:
        return self.time({}, seconds)
