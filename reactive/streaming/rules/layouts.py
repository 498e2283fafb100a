"""Streaming rules for operators that cut, extend or regroup the time axis.

They compute nothing, and mostly change only when the elements arrive. `x[2::3]` lets every third frame through, from
tick 2 on. Padding on the left becomes the stream's constant prefix. Reshaping [T, 4] to [T/2, 8] gives one element on
every second tick. A slice of one frame is a final value.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, product, replaced
from midlevel_tosa.ir import I32, Array, Operation, Value
from midlevel_tosa.ops import Trait, maker
from midlevel_tosa.ops.receptive_field import ReceptiveField
from midlevel_tosa.progressions import computed, keeps_within
from reactive.streaming.delays import Reading, not_before
from reactive.streaming.labels import Final, Label, Static, Stream, first_stream, time_axis
from reactive.streaming.rules.registry import RULES
from reactive.streaming.sliding import Sliding
from reactive.streaming.ticks import Arrival, Ticks, earliest
from reactive.streaming.walk import Walk


@RULES.register("slice")
def slice_of_time(walk: Walk, op: Operation, operands: list[Label]) -> Sequence[Label] | None:
    """A receptive field of one element, unless it takes a stream's end or a single frame."""
    if (axis := time_axis(operands)) is None:
        return None
    start, size, stride = (op.attrs[key][axis] for key in ("start", "size", "stride"))

    def cut(b: Builder, value: Value, first: int, count: Dim, step: int) -> Value:
        changes = {"start": first, "size": count, "stride": step}
        return b.op("slice", value, **{key: replaced(op.attrs[key], axis, item) for key, item in changes.items()})

    def rebuild(b: Builder, values: list[Value], field: ReceptiveField) -> Value:
        return cut(b, values[0], -field.before, field.outputs(values[0].shape[axis]), field.stride)

    if x := first_stream(operands):
        is_unbounded = isinstance(op.operands[0].shape[axis], Length)
        if walk.timeline.window is None and isinstance(size, int) and (size == 1 or is_unbounded):
            end = _end_of_stream(walk, op, x)
            return [replace(end, value=cut(walk.timeline.b, end.value, 0, size, stride))] if end else None
        if isinstance(start, Length) or (isinstance(size, Length) and size.rate * stride != x.arrival.rate):
            return None  # such as the second half, or the first
        if size == 1:
            x = walk.delays.materialized(x) if x.prefix is not None else x
            ticks = walk.timeline.once(x.arrival.tick(start))
            frame = walk.delays.gather(x, ticks, Reading(start, 1, 1))
            return [Final(cut(walk.timeline.b, frame, 0, 1, stride), ticks)]
        if isinstance(size, int) and isinstance(x.length, Length):
            size = _continued(walk, op, x)
        is_start = (start, stride) == (0, 1) and op.result.shape == replaced(op.operands[0].shape, axis, size)
        if is_start and (y := walk.slider.cropped(x, size)):
            return [y]
    return walk.slide(op, operands, Sliding(ReceptiveField(1, stride, 1, -start, 0), rebuild, length=size))


def _end_of_stream(walk: Walk, op: Operation, x: Stream) -> Final | None:
    """The elements of a slice that counts from the end of an endless stream, as in x[-1] or x[-4:]."""
    start, size, stride = (op.attrs[key][x.axis] for key in ("start", "size", "stride"))
    old = op.operands[0].shape[x.axis]
    if size == 1 < stride and isinstance(phase := start % stride, int):  # the last of every stride-th element
        every = ReceptiveField(1, stride, 1, -phase, 0)
        x, old, start = walk.slider.read(x, every, every.outputs(x.length)), every.outputs(old), start // stride
        x = replace(x, value=walk.timeline.b.slice(x.value, x.axis, 0, x.arrival.chunk, stride))
    if isinstance(old - start, Length) and keeps_within(start + size, old):  # the end of a length that is rounded
        x, old = walk.slider.read(x, ReceptiveField(1, 1, 1, 0, 0), start + size), start + size
    after = old - start - size  # in a fixed graph, only the very last element is known to count from the end
    if not isinstance(after, int) or (after and isinstance(old, int)) or (size > 1 and stride > 1):
        return None
    x = walk.delays.materialized(x)
    return _latest(walk, walk.delays.retimed(x, x.arrival, x.length - after), size)


def _continued(walk: Walk, op: Operation, x: Stream) -> Dim:
    """The length of a fixed slice, as if time were unbounded: that of what it joins, else as much is cut off."""
    start, size, stride = (op.attrs[key][x.axis] for key in ("start", "size", "stride"))
    old = op.operands[0].type.static_shape[x.axis]
    most: Dim = (x.length - start - 1) // stride + 1
    if _only_heads(walk, op.result, x.axis):
        return most  # the concatenation takes no more of it than its size
    for other in walk.partners(op.result, x.axis):
        if keeps_within(other.length, most):
            return other.length
    chomp: int = (old - start - 1) // stride + 1 - size
    for use in walk.uses(op.result):  # a trim to whole blocks, as before framing
        new = use.type.static_shape if use.made_by("reshape") else ()
        if chomp and len(new) > x.axis and new[: x.axis] == op.result.shape[: x.axis]:
            block, rest = divmod(size, new[x.axis])
            if not rest and chomp < block < size:
                walk.timeline.warnings.append(
                    f"The last {chomp} of {size + chomp} frames do not pass {op.location or 'a slice'}. With "
                    f"--continuous, it is taken to keep whole blocks of {block}. If it should always drop {chomp}, a "
                    "stream may end with a block too many: export the model with a free length instead."
                )
                whole: Dim = most // block * block
                return whole
    if 2 * size * stride < old:
        walk.timeline.warnings.append(
            f"{size} of {old} frames pass {op.location or 'a slice'}. With --continuous, it is taken to drop the "
            f"stream's first {start} and last {chomp * stride}. If it should keep just {size}, use --hop instead."
        )
    return most - chomp


def _only_heads(walk: Walk, value: Value, axis: int) -> bool:
    """Whether nothing but pointwise work lies between a few frames and the front of a much longer tensor."""

    def is_head_of(result: Value) -> bool:
        if maker(result, Trait.POINTWISE):
            return result.shape == value.shape and _only_heads(walk, result, axis)
        joined = result.made_by("concat")
        if not joined or joined.attrs["axis"] != axis:
            return False
        later = joined.operands[joined.operands.index(value) + 1 :]
        return value not in later and any(part.shape[axis] > 2 * value.shape[axis] for part in later)

    return bool(walk.uses(value)) and all(map(is_head_of, walk.uses(value)))


def _latest(walk: Walk, x: Stream, count: int) -> Final | None:
    """The last elements of an endless stream so far."""
    x = walk.delays.materialized(x, certain=True)
    arrival, ticks = x.arrival, walk.timeline.ticks_of(x.arrival, x.length)
    if walk.timeline.slack(arrival, x.length, arrival.chunk - 1) != ticks.slack:
        # The stream may end in the middle of a chunk.
        b, exists = walk.timeline.b, walk.timeline.existing(x, at_start=False)
        if count > 1:
            return None
        places = b.const(np.arange(arrival.chunk), I32)
        last = b.op("reduce_max", b.pointwise("select", exists, places, 0) if exists else places, axis=0)
        return Final(b.op("take", x.value, last, axis=x.axis), ticks)
    ticks = Ticks(arrival.tick(count - 1), ticks.period, ticks.slack)
    reading = Reading(arrival.arrived(ticks.offset) - count, count, arrival.chunk)
    return Final(walk.delays.gather(x, ticks, reading), ticks)


@RULES.register("pad")
def pad_of_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    x, value = first_stream(operands), op.attrs["value"]
    if x is None or not all(isinstance(amount, int) for amount in op.attrs["padding"][x.axis]):
        return None
    before, after = op.attrs["padding"][x.axis]
    others = replaced(op.attrs["padding"], x.axis, (0, 0))
    (y,) = walk.instead(op.operands, operands, lambda b, xs: b.op("pad", xs[0], padding=others, value=value))
    assert isinstance(y, Stream)
    prefix = np.full(y.value.type.with_dim(y.axis, before).static_shape, value, y.value.dtype)
    return [_extended(walk, y, np.moveaxis(prefix, y.axis, 0), after, value)]


def _extended(walk: Walk, x: Stream, prefix: Array, after: int, fill: float) -> Stream:
    """With constant elements before it, and `after` elements of `fill` behind it."""
    if after:
        x = walk.slider.read(x, ReceptiveField(1, 1, 1, 0, after), x.length + after, fill)
    return walk.delays.prefixed(prefix, x)


@RULES.register("concat")
def concat_of_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Constants around one stream are padding by another name."""
    axis = op.attrs["axis"]
    arrays = [computed(operand.value) if isinstance(operand, Static) else None for operand in operands]
    places = [i for i, array in enumerate(arrays) if array is None]
    x = operands[places[0]] if len(places) == 1 else None
    if not isinstance(x, Stream) or x.axis != axis:
        return None
    empty = np.zeros(x.value.type.with_dim(axis, 0).static_shape, x.value.dtype)
    prefix, tail = (
        np.concatenate([empty, *(part for part in parts if part is not None)], axis)
        for parts in (arrays[: places[0]], arrays[places[0] + 1 :])
    )
    if len(np.unique(tail)) > 1:
        return None
    return [_extended(walk, x, np.moveaxis(prefix, axis, 0), tail.shape[axis], tail.flat[0].item() if tail.size else 0)]


@RULES.register("concat")
def stacked_steps(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """The results of unrolled steps, each known on a later tick, are a stream again."""
    line, b, axis = walk.timeline, walk.timeline.b, op.attrs["axis"]
    steps = [x for x in operands if isinstance(x, Final) and x.value.shape[axis] == 1]
    gaps = {later.ticks.offset - sooner.ticks.offset for sooner, later in pairwise(steps)}
    if not line.window or len(steps) < len(operands) or len(gaps) != 1 or (period := gaps.pop()) < 1:
        return None
    value, arrival = b.zeros(steps[0].value.type), Arrival(period, steps[0].ticks.offset)
    for step in steps:
        clock = line.clock(step.ticks)
        value = b.merge(clock, step.value, b.when(clock, value, False)) if clock else step.value
    return [Stream(line.sampled(value, line.ticks_of(arrival, len(steps))), axis, len(steps), arrival)]


@RULES.register("reshape")
def reshape_of_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Time joined with the axes after it, or cut into frames. Either way it stays the outermost part."""
    x = first_stream(operands)
    if x is None:
        return None
    old, new = op.operands[0].shape, op.result.shape
    before, inner = product(old[: x.axis]), product(old[x.axis + 1 :])
    axis = next((i for i, dim in enumerate(new) if dim != 1 and product(new[:i]) == before), None)
    outer = None if axis is None else product(new[axis + 1 :])
    if axis is None or not isinstance(inner, int) or not isinstance(outer, int):
        return None
    ratio = Fraction(inner, outer)
    if ratio.denominator > 1 or x.prefix is not None:
        # Whole new elements must fill each chunk.
        source, unit = x.arrival, ratio.denominator
        turns = unit // math.gcd(source.chunk, unit)
        grouped = earliest(
            source.period * turns,
            source.chunk * turns // unit,
            lambda group: source.tick((group + 1) * unit - 1),
            not_before=not_before(x),
        )
        arrival = replace(grouped, chunk=grouped.chunk * unit, skip=grouped.skip * unit)
        x = walk.delays.retimed(x, arrival, x.length // unit * unit)
    length = x.length // ratio.denominator * ratio.numerator
    arrival = replace(x.arrival, chunk=int(x.arrival.chunk * ratio), skip=int(x.arrival.skip * ratio))
    value = walk.timeline.b.reshape(x.value, replaced(new, axis, arrival.chunk))
    return [Stream(value, axis, length, arrival)]
