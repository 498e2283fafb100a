"""Streaming rules for what combines all the frames: reductions over time, and a dense layer on the flattened window.

None of them buffers its input. Each keeps an accumulator, which restarts with each window:

    sum(x, axis=time)         total = (0 fby total) + x
    dense(flatten(x))         total = (0 fby total) + weights[position] @ x

The result is the total on the window's last tick. On an endless stream, each total answers for the frames so far.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length, product
from midlevel_tosa.ir import F32, Array, DType, Operation, Value
from midlevel_tosa.ops import Trait, definition
from midlevel_tosa.ops.pooling import lowest
from midlevel_tosa.passes.compensation import compensated_add, is_long
from reactive.lus import NodeBuilder
from reactive.streaming.labels import Final, Label, Stream, first_stream
from reactive.streaming.rules.registry import RULES
from reactive.streaming.ticks import Arrival
from reactive.streaming.timeline import NeedsWindow
from reactive.streaming.walk import Walk

# Any three numbers lie on a sinusoid.
_LEAST_TRANSFORM = 4


def _running(walk: Walk, x: Stream, part: Value, combiner: str, neutral: float) -> Value:
    """`part`, combined over all the chunks of `x` so far."""

    def body(b: NodeBuilder, parts: list[Value]) -> Value:
        start = b.broadcast(b.const(neutral, part.dtype), part.shape)
        before, term = b.fby(start, name="total"), parts[0]
        if walk.timeline.compensates and is_long(x.length, x.arrival.chunk) and part.dtype == F32 and combiner == "add":
            excess = b.fby(start, name="excess")
            total, error = compensated_add(b, before, excess, term)
            b.feed(excess, error)
        else:
            total = b.op(combiner, before, term)
        b.feed(before, total)
        return total

    clock = walk.timeline.clock(walk.timeline.ticks_of(x.arrival, x.length))
    return walk.timeline.restarting(
        [walk.timeline.b.when(clock, part) if clock and part.constant is not None else part], body
    )


def _finished(
    walk: Walk, x: Stream, total: Value, finish: Callable[[Value], Value] = lambda total: total
) -> list[Label]:
    line = walk.timeline
    ticks = line.ticks_of(x.arrival, x.length)
    last = line.once(walk.delays.known_at(x)) if line.window else ticks
    return [Final(finish(walk.delays.resampled(total, ticks, last)), last)]


def _neutral(combiner: str, dtype: DType) -> float | None:
    """The element that leaves a total as it is."""
    match combiner:
        case "add" | "logical_or":
            return 0
        case "mul" | "logical_and":
            return 1
        case "maximum":
            return lowest(dtype)
        case "minimum":
            return np.inf if dtype == F32 else int(np.iinfo(dtype).max)
    return None


@RULES.register(Trait.REDUCTION)
def reduction_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    x, b, combiner = first_stream(operands), walk.timeline.b, definition(op).combiner
    if x is None or (neutral := _neutral(combiner, x.value.dtype)) is None:
        return None
    x, dtype = walk.delays.materialized(x, certain=True), x.value.dtype
    if op.name == "reduce_sum" and dtype != F32 and isinstance(x.length, Length) and op.operands[0].type.is_static:
        raise NeedsWindow("its integer sum is scaled for the model's fixed length")
    part = walk.delays.masked(x, neutral)
    if x.arrival.chunk > 1:
        part = b.op("reduce_sum" if combiner == "add" else op.name, part, axis=x.axis)
    total = _running(walk, x, part, combiner, neutral)
    if op.name != "reduce_mean":
        return _finished(walk, x, total)
    if isinstance(x.length, int):
        return _finished(
            walk, x, total, lambda value: b.mul(value, 1 / op.operands[0].type.static_shape[op.attrs["axis"]])
        )
    ones = replace(x, value=b.const(np.ones(x.arrival.chunk, F32)), axis=0)
    count = _running(walk, x, b.op("reduce_sum", walk.delays.masked(ones, 0), axis=0), "add", 0)
    return _finished(walk, x, b.pointwise("div", total, count))


@RULES.register("linear")
def dense_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Each chunk meets its own columns of the weights."""
    x, b, weights = first_stream(operands), walk.timeline.b, op.operands[1].constant
    if x is None or weights is None or not isinstance(x.length, int):
        return None
    x = walk.delays.materialized(x)
    arrival, bias = x.arrival, operands[2].value
    if len(weights) >= weights.shape[1] and (x.value.type.size > arrival.chunk or _is_transform(weights)):  # no head
        walk.timeline.warnings.append(
            f"The results of {op.location or 'a dense layer'} need every frame, so what follows runs once per window."
        )
    spare = (arrival.skip, -(weights.shape[1] + arrival.skip) % arrival.chunk)
    columns = np.pad(weights, ((0, 0), spare), constant_values=op.attrs["weight_zp"])
    blocks = b.const(columns.reshape(len(weights), -1, arrival.chunk).swapaxes(0, 1))
    turn = walk.static_part(walk.timeline.first_element(Arrival(arrival.period, arrival.offset)), None, x)
    block = b.op("take", blocks, turn, axis=0)
    part = b.op("linear", walk.delays.masked(x, op.attrs["input_zp"]), block, b.zeros(bias.type), **op.attrs)
    last = walk.timeline.once(walk.delays.known_at(x))
    total = _running(walk, x, part, "add", 0)
    return _finished(walk, x, total, lambda value: b.add(value, walk.timeline.sampled(bias, last)))


def _is_transform(weights: Array) -> bool:
    """Whether each row is the one before it moved on, as in a circular convolution, or is a sinusoid."""
    if weights.dtype != F32 or weights.shape[1] < _LEAST_TRANSFORM:
        return False
    tolerance = 1e-4 * np.abs(weights).max()
    # A sinusoid of frequency f is what satisfies w[n - 1] + w[n + 1] = 2 cos(f) w[n].
    middle, sides = weights[:, 1:-1], weights[:, :-2] + weights[:, 2:]
    factors = (middle * sides).sum(1, keepdims=True) / np.maximum((middle**2).sum(1, keepdims=True), 1e-30)
    errors = weights[1:, 1:] - weights[:-1, :-1], sides - factors * middle
    return any(np.abs(error).max() < tolerance for error in errors)


@RULES.register("linear")
def dense_over_flattened_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Where other axes come before time in what was flattened, the weights are reordered to put time first."""
    flatten, (_, weights, bias) = op.operands[0].made_by("reshape"), op.operands
    x = walk.labels[flatten.operands[0]] if flatten else None
    if not flatten or not isinstance(x, Stream) or not isinstance(operands[0], Final) or weights.constant is None:
        return None
    shape, axis = flatten.operands[0].shape, x.axis
    first = next((i for i in range(axis) if product(shape[i:]) == weights.shape[1]), None)
    if first is None or product(shape[first:axis]) == 1:
        return None

    def build(b: Builder, values: list[Value]) -> Value:
        reordered = b.move_axis(b.reshape(values[1], (-1, *shape[first:])), 1 + axis - first, 1)
        frames = b.reshape(b.move_axis(values[0], axis, first), flatten.result.shape)
        return b.op("linear", frames, b.reshape(reordered, weights.shape), values[2], **op.attrs)

    return walk.instead([flatten.operands[0], weights, bias], [x, *operands[1:]], build)
