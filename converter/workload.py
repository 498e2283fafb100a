"""Random inputs, arranged both as calls of the source model and as ticks of the compiled step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from converter.options import UsageError
from converter.pipeline import Compiled
from converter.references import Feed, Reference
from converter.runners import Stream
from midlevel_tosa.cost import graph_macs
from midlevel_tosa.dims import at
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array, DType
from reactive.machine import StepPort
from reactive.streaming import Mode

DEFAULT_FRAMES = 150
DEFAULT_CALLS = 3  # at least; enough to cross a window's end twice
_BUDGET_MACS = 1 << 30  # a heavy model gets fewer calls
_GAINS = (1, 1 / 8, 1 / 64)  # loud inputs reach the ranges' ends, but may saturate a classifier and so hide errors
_LEVELS = 16  # of 256; an output that takes this many is not saturated

_Draw = Callable[[tuple[int, ...]], Array]


@dataclass(frozen=True)
class _Signal:
    draw: _Draw
    gain: float
    rng: np.random.Generator

    def frame(self, port: StepPort) -> Array:
        """For indices and counts, 0 and 1 are the safe values."""
        dtype, shape = port.type.dtype, port.type.static_shape
        if dtype.kind == "f":
            return np.asarray(self.gain * self.draw(shape), dtype)
        if not is_quantized(dtype):
            return np.asarray(self.rng.integers(0, 2, shape), dtype)
        zero, loud = port.port.zero_point or 0, self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
        return np.asarray(np.round(zero + self.gain * (loud - zero)), dtype)


@dataclass(frozen=True)
class Call:
    """One call of the source model, and the ticks that have to do the same."""

    feed: Feed
    results: dict[str, Array]
    ticks: Stream


def make_calls(compiled: Compiled, reference: Reference, frames: int | None, seed: int) -> list[Call]:
    """Consecutive calls that cover at least `frames` ticks, with explicit state fed back from zeros."""
    if frames is not None and frames < 1:
        raise UsageError("--frames must be at least 1.")
    rng = np.random.default_rng(seed)
    # A model of magnitudes may take their logarithm or root, and is then defined for positive inputs only.
    draws: list[_Draw] = [lambda shape: rng.standard_normal(shape), lambda shape: rng.uniform(0.05, 1, shape)]
    for draw in draws:
        tried: list[list[Call]] = []
        for gain in _GAINS:
            calls = _calls(compiled, reference, frames, _Signal(draw, gain, rng))
            if not all(np.isfinite(result).all() for call in calls for result in call.results.values()):
                break
            if variety(calls) >= 1:
                return calls
            tried.append(calls)
        if tried:
            return max(tried, key=variety)
    raise Refusal(
        f"{reference.name} gives NaN or infinity on random inputs, so there is nothing to compare with",
        "Check the model's weights, or hold an input at a valid value with --fix.",
    )


def variety(calls: Sequence[Call]) -> float:
    """From 0 if some output is stuck at one or two values, as behind a saturated softmax, to 1 if none is near that."""
    shares = [1.0]
    for name in calls[0].results:
        values = np.concatenate([call.results[name].ravel() for call in calls])
        if values.size > 2 and (values.dtype.kind == "f" or is_quantized(values.dtype)):
            levels = np.unique(np.round(values * (256 / (np.abs(values.astype(np.float64)).max() or 1)))).size
            shares.append(max(levels - 2, 0) / min(_LEVELS, values.size / 4))
    return min(shares)


def _calls(compiled: Compiled, reference: Reference, frames: int | None, signal: _Signal) -> list[Call]:
    model, ports, plan = compiled.model, compiled.machine.inputs, compiled.streamed.plan
    length = frames or max(DEFAULT_FRAMES, *(2 * port.first_tick for port in compiled.machine.outputs))
    ticks = length if plan.mode == Mode.UNBOUNDED else plan.window or 1
    count = -(-length // ticks)
    if frames is None and plan.mode != Mode.UNBOUNDED:
        count = max(DEFAULT_CALLS, min(count, _BUDGET_MACS // max(1, at(graph_macs(model.graph), ticks))))

    pairs = dict(plan.state_pairs)
    state = {
        port.name: np.full(argument.type.static_shape, port.zero_point or 0, argument.dtype)
        for port, argument in zip(model.inputs, model.graph.arguments, strict=False)
        if port.name in pairs
    }
    reference.reset()
    calls = []
    for _ in range(count):
        stream = _random_stream(ports, ticks, signal)
        feed = joined(ports, stream) | state
        results = reference.call(feed)
        calls.append(Call(feed, results, stream))
        state = {name: results[output].reshape(state[name].shape) for name, output in pairs.items()}
    return calls


def nudged(compiled: Compiled, reference: Reference, calls: Sequence[Call], seed: int) -> list[Call]:
    """The same calls with each signal moved up or down by one 8-bit step of its range."""
    rng, ports = np.random.default_rng(seed), compiled.machine.inputs
    signals = zip(*(tick for call in calls for tick in call.ticks), strict=True)
    steps = [np.ptp(np.stack(frames)) / 255 if frames[0].dtype.kind == "f" else 1 for frames in signals]

    def nudge(value: Array, step: float) -> Array:
        moved = value + step * rng.choice([-1, 1], value.shape)
        if is_quantized(value.dtype):
            return np.asarray(np.clip(moved, np.iinfo(value.dtype).min, np.iinfo(value.dtype).max), value.dtype)
        # A magnitude stays positive.
        return np.asarray(np.copysign(moved, value), value.dtype) if value.dtype.kind == "f" else value

    reference.reset()
    others = []
    for call in calls:
        stream = [[nudge(*pair) for pair in zip(tick, steps, strict=True)] for tick in call.ticks]
        feed = {**call.feed, **joined(ports, stream)}
        others.append(Call(feed, reference.call(feed), stream))
    return others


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
