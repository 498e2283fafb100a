"""Streaming rules for what sums over time: reductions, global pooling, and a dense layer on all the frames."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length, product
from midlevel_tosa.ir import F32, Operation, Value
from midlevel_tosa.ops.contraction import accumulator
from midlevel_tosa.ops.layout import replaced
from midlevel_tosa.ops.pooling import lowest
from midlevel_tosa.ops.window import windows
from reactive.lus import NodeBuilder
from reactive.streaming.labels import Final, Label, Stream
from reactive.streaming.timeline import NeedsWindow
from reactive.streaming.timing import Timing
from reactive.streaming.walk import Walk
from reactive.streaming.windows import first_stream, rounded_mean

COMBINERS = {
    "reduce_sum": "add",
    "reduce_mean": "add",
    "reduce_product": "mul",
    "reduce_max": "maximum",
    "reduce_min": "minimum",
    "reduce_all": "logical_and",
    "reduce_any": "logical_or",
}
# A float sum of more terms than this carries its rounding error along, so that the error does not grow.
_MAX_PLAIN_SUM = 256


def _running(walk: Walk, x: Stream, part: Value, combiner: str, neutral: float) -> Value:
    """`part`, combined over all the chunks of `x` so far."""
    is_long = isinstance(x.length, Length) or x.length > _MAX_PLAIN_SUM * x.timing.chunk

    def body(b: NodeBuilder, parts: list[Value]) -> Value:
        start = b.broadcast(b.const(neutral, part.dtype), part.shape)
        before, term = b.fby(start, name="total"), parts[0]
        if is_long and part.dtype == F32 and combiner == "add":
            excess = b.fby(start, name="excess")
            term = b.sub(term, excess)
            error = b.sub(b.sub(b.add(before, term), before), term)
            b.feed(excess, b.pointwise("select", b.op("equal", error, error), error, 0))  # an infinite sum stays so
        b.feed(before, total := b.op(combiner, before, term))
        return total

    clock = walk.timeline.clock(walk.timeline.beat(x.timing, x.length))
    return walk.timeline.restarting(
        [walk.timeline.b.when(clock, part) if clock and part.constant is not None else part], body
    )


def _finished(
    walk: Walk, x: Stream, total: Value, finish: Callable[[Value], Value] = lambda total: total
) -> list[Label]:
    line = walk.timeline
    beat = line.beat(x.timing, x.length)
    last = line.once(walk.delays.known_at(x)) if line.window else beat
    return [Final(finish(walk.delays.resampled(total, beat, last)), last)]


def reduction_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    x, b, combiner = first_stream(operands), walk.timeline.b, COMBINERS[op.name]
    if x is None:
        return None
    x, dtype = walk.delays.plain(x, certain=True), x.value.dtype
    if op.name == "reduce_sum" and dtype != F32 and isinstance(x.length, Length) and op.operands[0].type.is_static:
        raise NeedsWindow("its integer sum is scaled for the model's fixed length")
    highest = np.inf if dtype == F32 else int(np.iinfo(dtype).max) if combiner == "minimum" else 0
    neutral = (
        lowest(dtype)
        if combiner == "maximum"
        else highest
        if combiner == "minimum"
        else int(combiner in ("mul", "logical_and"))
    )
    part = walk.delays.masked(x, neutral)
    if x.timing.chunk > 1:
        part = b.op("reduce_sum" if combiner == "add" else op.name, part, axis=x.axis)
    total = _running(walk, x, part, combiner, neutral)
    if op.name != "reduce_mean":
        return _finished(walk, x, total)
    if isinstance(x.length, int):
        return _finished(
            walk, x, total, lambda value: b.mul(value, 1 / op.operands[0].type.static_shape[op.attrs["axis"]])
        )
    ones = replace(x, value=b.const(np.ones(x.timing.chunk, F32)), axis=0)
    count = _running(walk, x, b.op("reduce_sum", walk.delays.masked(ones, 0), axis=0), "add", 0)
    return _finished(walk, x, b.pointwise("div", total, count))


def global_pooling(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """A pool over a whole window is a reduction, and needs no ring."""
    x = first_stream(operands)
    if x is None or x.axis not in (1, 2) or not walk.timeline.window or op.result.shape[x.axis] != 1:
        return None
    axis, along, across = x.axis, windows(op)[x.axis - 1], windows(op)[2 - x.axis]
    is_exact = op.name == "max_pool2d" or x.value.dtype == F32
    if along.before or along.after or along.kernel == 1:
        return None
    if not is_exact and (across.before or across.after or op.result.shape[3 - axis] != 1):
        return None

    def build(b: Builder, values: list[Value]) -> Value:
        image = b.slice(values[0], axis, 0, along.kernel, along.dilation)
        if is_exact:
            reduced = b.op("reduce_max" if op.name == "max_pool2d" else "reduce_mean", image, axis=axis)
            return b.op(op.name, reduced, **op.attrs | {"kernel": replaced(op.attrs["kernel"], axis - 1, 1)})
        wide = b.cast(b.slice(image, 3 - axis, 0, across.kernel, across.dilation), accumulator(image.dtype))
        total = b.op("reduce_sum", b.op("reduce_sum", wide, axis=3 - axis), axis=axis)
        return b.cast(rounded_mean(b, total, b.const(along.kernel * across.kernel, total.dtype)), image.dtype)

    return walk.instead(op.operands, operands, build)


def dense_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Each chunk meets its own columns of the weights."""
    x, b, weights = first_stream(operands), walk.timeline.b, op.operands[1].constant
    if x is None or weights is None or not isinstance(x.length, int):
        return None
    x = walk.delays.plain(x)
    timing, bias = x.timing, operands[2].value
    spare = (timing.skip, -(weights.shape[1] + timing.skip) % timing.chunk)
    columns = np.pad(weights, ((0, 0), spare), constant_values=op.attrs["weight_zp"])
    blocks = b.const(columns.reshape(len(weights), -1, timing.chunk).swapaxes(0, 1))
    turn = walk.static_part(walk.timeline.first_element(Timing(timing.period, timing.offset)), None, x)
    block = b.op("take", blocks, turn, axis=0)
    part = b.op("linear", walk.delays.masked(x, op.attrs["input_zp"]), block, b.zeros(bias.type), **op.attrs)
    last = walk.timeline.once(walk.delays.known_at(x))
    total = _running(walk, x, part, "add", 0)
    return _finished(walk, x, total, lambda value: b.add(value, walk.timeline.sampled(bias, last)))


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
