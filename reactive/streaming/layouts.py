"""Streaming rules for operators that cut, extend or regroup the time axis."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from midlevel_tosa.dims import Dim, Length, product
from midlevel_tosa.ir import I32, Array, Operation, Value
from midlevel_tosa.ops.layout import replaced
from midlevel_tosa.ops.window import Window
from reactive.streaming.delays import Reading, not_before
from reactive.streaming.labels import Final, Label, Static, Stream, as_head, head_of
from reactive.streaming.sliding import slid
from reactive.streaming.timing import Beat, Timing, earliest
from reactive.streaming.walk import Walk
from reactive.streaming.windows import first_stream, keeps_within


def slice_of_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    x, b = first_stream(operands), walk.timeline.b
    if x is None:
        return None
    axis, old = x.axis, op.operands[0].shape[x.axis]
    start, size, stride = (op.attrs[key][axis] for key in ("start", "size", "stride"))
    result: Label

    def cut(value: Value, first: int, count: int) -> Value:
        changes = {"start": first, "size": count, "stride": stride}
        return b.op("slice", value, **{key: replaced(op.attrs[key], axis, item) for key, item in changes.items()})

    if walk.timeline.window is None and isinstance(size, int) and (size == 1 or isinstance(old, Length)):
        if size == 1 < stride and isinstance(phase := start % stride, int):  # the last of every stride-th element
            every = Window(1, stride, 1, -phase, 0)
            x, old, start = slid(walk, x, every, every.outputs(x.length)), every.outputs(old), start // stride
            x = replace(x, value=b.slice(x.value, axis, 0, x.timing.chunk, stride))
        if isinstance(old - start, Length) and keeps_within(start + size, old):  # the end of a length that is rounded
            x, old = slid(walk, x, Window(1, 1, 1, 0, 0), start + size), start + size
        after = old - start - size  # in a fixed graph, only the very last element is known to count from the end
        if not isinstance(after, int) or (after and isinstance(old, int)) or (size > 1 and stride > 1):
            return None
        x = walk.delays.plain(x)
        if (last := _latest(walk, walk.delays.retimed(x, x.timing, x.length - after), size)) is None:
            return None
        result, count = last, size
    elif isinstance(start, Length) or (isinstance(size, Length) and size.rate * stride != x.timing.rate):
        return None  # such as the second half, or the first
    elif size == 1:
        x = walk.delays.plain(x) if x.head is not None else x
        beat = walk.timeline.once(x.timing.tick(start))
        result, count = Final(walk.delays.gather(x, beat, Reading(start, 1, 1)), beat), 1
    else:
        length = _continued(walk, op, x) if isinstance(size, int) and isinstance(x.length, Length) else size
        lead = 0 if x.head is None else len(x.head[start::stride])
        lead = min(lead, length - 1) if isinstance(length, int) else lead
        rest = slid(walk, x, Window(1, stride, 1, -start - lead * stride, 0), length - lead)
        result = replace(rest, value=cut(rest.value, 0, rest.timing.chunk))
        if lead and x.head is not None:
            result = walk.delays.headed(as_head(cut(head_of(b, x), start, lead), axis), result)
        return [result]
    return [replace(result, value=cut(result.value, 0, count))]


def _continued(walk: Walk, op: Operation, x: Stream) -> Dim:
    """The length of a fixed slice, as if time were unbounded: that of what it joins, else as much is cut off."""
    start, size, stride = (op.attrs[key][x.axis] for key in ("start", "size", "stride"))
    old = op.operands[0].type.static_shape[x.axis]
    most: Dim = (x.length - start - 1) // stride + 1
    for other in walk.partners(op.result, x.axis):
        if keeps_within(other.length, most):
            return other.length
    chomp: int = (old - start - 1) // stride + 1 - size
    if 2 * size * stride < old:
        walk.warnings.append(
            f"{size} of {old} frames pass {op.location or 'a slice'}. With --continuous, it is taken to drop the "
            f"stream's first {start} and last {chomp * stride}. If it should keep just {size}, use --hop instead."
        )
    return most - chomp


def _latest(walk: Walk, x: Stream, count: int) -> Final | None:
    """The last elements of an endless stream so far."""
    x = walk.delays.plain(x, certain=True)
    timing, beat = x.timing, walk.timeline.beat(x.timing, x.length)
    if walk.timeline.slack(timing, x.length, timing.chunk - 1) != beat.slack:
        # The stream may end in the middle of a chunk.
        b, exists = walk.timeline.b, walk.timeline.existing(x, at_start=False)
        if count > 1:
            return None
        places = b.const(np.arange(timing.chunk), I32)
        last = b.op("reduce_max", b.pointwise("select", exists, places, 0) if exists else places, axis=0)
        return Final(b.op("take", x.value, last, axis=x.axis), beat)
    beat = Beat(timing.tick(count - 1), beat.period, beat.slack)
    return Final(walk.delays.gather(x, beat, Reading(timing.arrived(beat.offset) - count, count, timing.chunk)), beat)


def pad_of_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    x, value = first_stream(operands), op.attrs["value"]
    if x is None or not all(isinstance(amount, int) for amount in op.attrs["padding"][x.axis]):
        return None
    before, after = op.attrs["padding"][x.axis]
    others = replaced(op.attrs["padding"], x.axis, (0, 0))
    (y,) = walk.instead(op.operands, operands, lambda b, xs: b.op("pad", xs[0], padding=others, value=value))
    assert isinstance(y, Stream)
    head = np.full(y.value.type.with_dim(y.axis, before).static_shape, value, y.value.dtype)
    return [_extended(walk, y, np.moveaxis(head, y.axis, 0), after, value)]


def _extended(walk: Walk, x: Stream, head: Array, after: int, fill: float) -> Stream:
    """With constant elements before it, and `after` elements of `fill` behind it."""
    if after:
        x = slid(walk, x, Window(1, 1, 1, 0, after), x.length + after, fill)
    return walk.delays.headed(head, x)


def concat_of_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Constants around one stream are padding by another name."""
    axis = op.attrs["axis"]
    places = [
        i for i, operand in enumerate(operands) if not isinstance(operand, Static) or operand.value.constant is None
    ]
    x = operands[places[0]] if len(places) == 1 else None
    if not isinstance(x, Stream) or x.axis != axis:
        return None
    empty = np.zeros(x.value.type.with_dim(axis, 0).static_shape, x.value.dtype)
    head, tail = (
        np.concatenate([empty, *(part.value.constant for part in parts if part.value.constant is not None)], axis)
        for parts in (operands[: places[0]], operands[places[0] + 1 :])
    )
    if len(np.unique(tail)) > 1:
        return None
    return [_extended(walk, x, np.moveaxis(head, axis, 0), tail.shape[axis], tail.flat[0].item() if tail.size else 0)]


def stacked_steps(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """The results of unrolled steps, each known on a later tick, are a stream again."""
    line, b, axis = walk.timeline, walk.timeline.b, op.attrs["axis"]
    steps = [x for x in operands if isinstance(x, Final) and x.value.shape[axis] == 1]
    gaps = {later.beat.offset - sooner.beat.offset for sooner, later in pairwise(steps)}
    if not line.window or len(steps) < len(operands) or len(gaps) != 1 or (period := gaps.pop()) < 1:
        return None
    value, timing = b.zeros(steps[0].value.type), Timing(period, steps[0].beat.offset)
    for step in steps:
        clock = line.clock(step.beat)
        value = b.merge(clock, step.value, b.when(clock, value, False)) if clock else step.value
    return [Stream(line.sampled(value, line.beat(timing, len(steps))), axis, len(steps), timing)]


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
    if ratio.denominator > 1 or x.head is not None:
        # Whole new elements must fill each chunk.
        source, unit = x.timing, ratio.denominator
        turns = unit // math.gcd(source.chunk, unit)
        grouped = earliest(
            source.period * turns,
            source.chunk * turns // unit,
            lambda group: source.tick((group + 1) * unit - 1),
            not_before=not_before(x),
        )
        timing = replace(grouped, chunk=grouped.chunk * unit, skip=grouped.skip * unit)
        x = walk.delays.retimed(x, timing, x.length // unit * unit)
    length = x.length // ratio.denominator * ratio.numerator
    timing = replace(x.timing, chunk=int(x.timing.chunk * ratio), skip=int(x.timing.skip * ratio))
    value = walk.timeline.b.reshape(x.value, replaced(new, axis, timing.chunk))
    return [Stream(value, axis, length, timing)]
