"""Random inputs or the user's, arranged both as calls of the source model and as ticks of the compiled step."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from converter.calibration.typical import input_ranges
from converter.execution.runners import Stream
from converter.execution.signals import Fitted, Inputs, rounded_stream
from converter.execution.streams import fitted
from converter.options import UsageError
from converter.pipeline import Compiled
from converter.result import Conversion
from converter.validation.lengths import extent, most_ticks, scaled_scan, ticks_in_range
from converter.validation.references import Feed, Reference
from converter.validation.references.ticks import TickInterpreter
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import resolve
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, Array, DType
from midlevel_tosa.model import Model
from reactive.machine import StepPort
from reactive.streaming import Mode
from reactive.streaming.memories import fed_back

GAINS = (1, 1 / 8, 1 / 64)  # loud inputs reach the ranges' ends, but may saturate a classifier and so hide errors
_LEVELS = 16  # of 256; an output that takes this many is not saturated

_Draw = Callable[[tuple[int, ...]], Array]


@dataclass(frozen=True)
class _Signal:
    draw: _Draw
    gain: float
    rng: np.random.Generator
    compiled: Compiled
    ranges: Mapping[str, Array]
    """Those that calibration saw. Each holds 0, so a quieter signal stays inside."""

    def frame(self, port: StepPort) -> Array:
        """For indices and counts, 0 and 1 are the safe values. A program's integers are numbers like any other."""
        dtype, shape = port.type.dtype, port.type.static_shape
        if (extremes := self.ranges.get(port.port.name)) is not None:
            low, high = extremes if shape else extremes[:, 0]
            return rounded_stream([port], [[np.asarray(self.gain * self.rng.uniform(low, high, shape), F32)]])[0][0]
        if dtype.kind == "f":
            return np.asarray(self.gain * self.draw(shape), dtype)
        if dtype.kind != "b" and not is_quantized(dtype) and self.compiled.streamed.plan.mode == Mode.PROGRAM:
            return np.asarray(np.round(self.draw(shape) * 8 ** self.rng.uniform(0, 4)), np.int64).astype(dtype)
        if not is_quantized(dtype):
            return np.asarray(self.rng.integers(0, 2, shape), dtype)
        zero, loud = port.port.zero_point or 0, self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        return np.asarray(np.round(zero + self.gain * (loud - zero)), dtype)


@dataclass(frozen=True)
class Call:
    """One call of the source model."""

    feed: Feed
    results: dict[str, Array]
    """Without a program's absent outputs."""


@dataclass(frozen=True)
class Trial:
    """One stream from reset to flush, and the calls whose results, put end to end, it has to give.

    The stream is made of `blocks`. No call spans two of them, and an input without a time axis is constant in each.
    """

    blocks: list[Stream]
    calls: list[Call]

    @property
    def ticks(self) -> Stream:
        return [tick for block in self.blocks for tick in block]


@dataclass(frozen=True)
class Workload:
    trials: list[Trial]
    notes: list[str]


def trials_for(
    conversion: Conversion,
    reference: Reference,
    inputs: Inputs | None,
    frames: int | None,
    seed: int,
    streams: int = 1,
    ranges: Mapping[str, Array] | None = None,
) -> Workload:
    """The user's inputs, or else `streams` draws of random ones."""
    if streams < 1:
        raise UsageError("--streams must be at least 1.")
    if inputs is None:
        drawn = [make_trials(conversion, reference, frames, seed + index, ranges) for index in range(streams)]
        return Workload([trial for trials in drawn for trial in trials], [])
    if frames is not None or streams > 1:
        raise UsageError("--frames and --streams shape the random input, so they do not go with --input.")
    return trials_on(conversion, reference, fitted(conversion.compiled, inputs))


def trials_on(conversion: Conversion, reference: Reference, data: Fitted) -> Workload:
    trials = [
        _trial(conversion, reference, blocks)
        for stream in data.streams
        for blocks in _as_trials(conversion.compiled, stream)
    ]
    if not _is_finite(trials):
        raise Refusal(f"{reference.name} gives NaN or infinity on these inputs", "Give inputs that the model accepts.")
    left = sum(map(len, data.streams)) - sum(len(trial.ticks) for trial in trials)
    cause = "lie past the context or the positions" if most_ticks(conversion.compiled) else "complete no window"
    return Workload(trials, data.notes + [f"{left} tick(s) {cause}, and were left out."] * bool(left))


def _as_trials(compiled: Compiled, stream: Stream) -> list[list[Stream]]:
    """The blocks of each trial, without the ticks for which the source model has no answer."""
    plan, step = compiled.streamed.plan, compiled.machine.pacing.frames
    stream = stream[: most_ticks(compiled)]
    if not plan.mode.by_frame:
        return [[[tick] for tick in stream]]
    if not plan.window:
        return [[stream]]
    least = -(-plan.window // step) if plan.hop else math.lcm(plan.window, step) // step
    if len(stream) < least:
        raise Refusal(f"the data has {len(stream) * step} frames, too few to compare", f"Give {least * step} or more.")
    if plan.hop:
        return [[stream]]
    blocks = [stream[start : start + least] for start in range(0, len(stream) - least + 1, least)]
    return [[block] for block in blocks] if plan.mode == Mode.CONTINUOUS else [blocks]


def replayed(conversion: Conversion, reference: Reference, trials: Sequence[Trial]) -> list[Trial]:
    """The same streams, with the results of another reference."""
    return [_trial(conversion, reference, trial.blocks) for trial in trials]


def _is_finite(trials: Sequence[Trial]) -> bool:
    return all(np.isfinite(x).all() for trial in trials for call in trial.calls for x in call.results.values())


def make_trials(
    conversion: Conversion,
    reference: Reference,
    frames: int | None,
    seed: int,
    ranges: Mapping[str, Array] | None = None,
) -> list[Trial]:
    """Random streams of at least `frames` frames in all. An input that has `ranges` stays within them."""
    compiled, rng, ports = conversion.compiled, np.random.default_rng(seed), conversion.compiled.machine.inputs
    streams, blocks, ticks = extent(compiled, frames, most_ticks(compiled))
    # A model of magnitudes may take their logarithm or root, and is then defined for positive inputs only.
    draws: list[_Draw] = [lambda shape: rng.standard_normal(shape), lambda shape: rng.uniform(0.05, 1, shape)]
    if compiled.streamed.plan.mode == Mode.UNBOUNDED and scaled_scan(compiled):
        probe = _random_stream(ports, ticks, _Signal(draws[0], 1, rng, compiled, ranges or {}))
        most = ticks_in_range(compiled, lambda n: _trial(conversion, reference, [probe[:n]]).calls[0].results, ticks)
        streams, blocks, ticks = extent(compiled, frames, most) if most < ticks else (streams, blocks, ticks)
    for draw in draws:
        tried: list[list[Trial]] = []
        for gain in GAINS:
            signal = _Signal(draw, gain, rng, compiled, ranges or {})
            trials = [
                _trial(conversion, reference, [_random_stream(ports, ticks, signal) for _ in range(blocks)])
                for _ in range(streams)
            ]
            if not _is_finite(trials):
                break
            if variety(trials) >= 1:
                return trials
            tried.append(trials)
        if tried:
            return max(tried, key=variety)
    raise Refusal(
        f"{reference.name} gives NaN or infinity on random inputs, so there is nothing to compare with",
        "Check the model's weights, or hold an input at a valid value with --fix.",
    )


def random_stream(compiled: Compiled, frames: int | None, seed: int, gain: float = 1) -> Stream:
    """Ticks for a measurement that needs no reference."""
    pacing = compiled.machine.pacing
    rng, (_, blocks, ticks) = np.random.default_rng(seed), extent(compiled, frames, pacing.max_frames // pacing.frames)
    signal = _Signal(lambda shape: rng.standard_normal(shape), gain, rng, compiled, input_ranges(compiled))
    return [tick for _ in range(blocks) for tick in _random_stream(compiled.machine.inputs, ticks, signal)]


def variety(trials: Sequence[Trial], names: Sequence[str] = ()) -> float:
    """From 0 if some output is stuck at one or two values, as behind a saturated softmax, to 1 if none is near that."""
    shares, calls = [1.0], [call for trial in trials for call in trial.calls]
    for name in names or {name for call in calls for name in call.results}:
        values = np.concatenate([call.results[name].ravel() for call in calls if name in call.results])
        if values.size > 2 and (values.dtype.kind == "f" or is_quantized(values.dtype)):
            levels = np.unique(np.round(values * (256 / (np.abs(values.astype(np.float64)).max() or 1)))).size
            shares.append(max(levels - 2, 0) / min(_LEVELS, values.size / 4))
    return min(shares)


def _trial(conversion: Conversion, reference: Reference, blocks: list[Stream]) -> Trial:
    """Calls the source model from its initial state, with explicit state fed back from zeros."""
    compiled = conversion.compiled
    model, plan, dropped = compiled.imported or compiled.model, compiled.streamed.plan, compiled.dropped_outputs
    pairs = dict(plan.state_pairs + plan.dropped_pairs)
    state = {
        port.name: np.full(resolve(argument.shape, 0), port.zero_point or 0, argument.dtype)
        for port, argument in zip(model.inputs, model.graph.arguments, strict=False)
        if port.name in pairs
    }
    reference.reset()
    calls: list[Call] = []
    for inputs in (inputs for block in blocks for inputs in _call_inputs(compiled, block)):
        if conversion.options.reset_each_window:
            reference.reset()
        for name in (plan.caches.keys() - pairs.keys()) if calls else ():
            inputs[name] = np.concatenate([calls[-1].feed[name], inputs[name]], plan.caches[name])
        results = reference.call(inputs | state)
        calls.append(Call(inputs | state, {name: y for name, y in results.items() if name not in dropped}))
        state |= {name: _as_input(model, results[new], new, name) for name, new in pairs.items() if new in results}
    if isinstance(reference, TickInterpreter):
        calls += [Call(calls[-1].feed, results) for results in reference.flush()]
    return Trial(blocks, calls)


def _as_input(model: Model, value: Array, output: str, name: str) -> Array:
    source = next(port for port in model.outputs if port.name == output)
    target, held = next(pair for pair in zip(model.inputs, model.graph.arguments, strict=False) if pair[0].name == name)
    if source.scale is not None:
        b = Builder()
        value = np.asarray(fed_back(b, b.const(value), source, target).constant)
    return value.reshape(held.type.static_shape) if held.type.is_static else value


def _call_inputs(compiled: Compiled, block: Stream) -> list[dict[str, Array]]:
    """Each window that fits in the block; or the whole of it, if the model has no fixed length."""
    plan, ports = compiled.streamed.plan, compiled.machine.inputs
    whole = joined(ports, block)
    if not plan.window:
        return [whole]
    last = 0 if plan.mode == Mode.CONTINUOUS else len(block) * compiled.machine.pacing.frames - plan.window
    return [
        whole
        | {
            port.port.name: whole[port.port.name].take(range(start, start + plan.window), port.time_axis)
            for port in ports
            if port.time_axis is not None
        }
        for start in range(0, last + 1, plan.hop or plan.window)
    ]


def nudged(conversion: Conversion, reference: Reference, trials: Sequence[Trial], seed: int) -> list[Trial]:
    """The same trials with each signal moved up or down by one 8-bit step of its range."""
    rng = np.random.default_rng(seed)
    signals = zip(*(tick for trial in trials for tick in trial.ticks), strict=True)
    steps = [np.ptp(np.stack(frames)) / 255 if frames[0].dtype.kind == "f" else 1 for frames in signals]

    def nudge(value: Array, step: float) -> Array:
        moved = value + step * rng.choice([-1, 1], value.shape)
        if is_quantized(value.dtype):
            return np.asarray(np.clip(moved, np.iinfo(value.dtype).min, np.iinfo(value.dtype).max), value.dtype)
        # A magnitude stays positive.
        return np.asarray(np.copysign(moved, value), value.dtype) if value.dtype.kind == "f" else value

    def moved(block: Stream) -> Stream:
        return [[nudge(*pair) for pair in zip(tick, steps, strict=True)] for tick in block]

    return [_trial(conversion, reference, list(map(moved, trial.blocks))) for trial in trials]


def is_quantized(dtype: DType) -> bool:
    """Narrow integers are quantized signals. Wide ones are indices or counts."""
    return dtype.kind in "iu" and dtype.itemsize <= 2


def joined(ports: Sequence[StepPort], stream: Stream) -> dict[str, Array]:
    """The inputs of the call that takes all these ticks at once."""
    return {
        port.port.name: frames[0] if port.time_axis is None else np.concatenate(frames, port.time_axis)
        for port, frames in zip(ports, zip(*stream, strict=True), strict=True)
    }


def _random_stream(ports: Sequence[StepPort], ticks: int, signal: _Signal) -> Stream:
    """An input without a time axis keeps one value throughout."""
    held = {port: signal.frame(port) for port in ports if port.time_axis is None}
    return [[held[port] if port in held else signal.frame(port) for port in ports] for _ in range(ticks)]
