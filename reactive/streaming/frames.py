"""Operators that work frame by frame, as their definition says: pointwise ones, those on other axes, and layouts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.layout import replaced
from reactive.streaming.labels import Final, Label, Stream, as_head, head_of
from reactive.streaming.timeline import Timeline
from reactive.streaming.timing import Timing

if TYPE_CHECKING:
    from reactive.streaming.walk import Walk

# How far back a static tensor is computed frame by frame, before it is computed whole and indexed.
MAX_FRAME_DEPTH = 32


def frame_by_frame(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    streams = {index: operand for index, operand in enumerate(operands) if isinstance(operand, Stream)}
    axes = {definition(op).axis(op, index, stream.axis) for index, stream in streams.items()}
    if len(axes) != 1 or (axis := axes.pop()) is None or any(isinstance(operand, Final) for operand in operands):
        return None
    lead = _lead(op, axis, operands, streams)
    rests = [_without_lead(stream, lead) for stream in streams.values()]
    joined = walk.delays.joined(rests)
    if joined is None:
        return None
    line, like, chunks = walk.timeline, joined[0], dict(zip(streams, joined, strict=True))
    values = [
        chunks[index].value if index in chunks else walk.static_part(operand.value, axis_from(op, index, axis), like)
        for index, operand in enumerate(operands)
    ]
    y = Stream(resized(line.b, op, axis, values, like.timing.chunk), axis, like.length, like.timing)
    if not lead:
        return [y]
    heads = [line.b.slice(head_of(line.b, x), x.axis, 0, lead) if isinstance(x, Stream) else x.value for x in operands]
    return [walk.delays.headed(as_head(resized(line.b, op, axis, heads, lead), axis), y)]


def resized(b: Builder, op: Operation, axis: int, operands: list[Value], length: int) -> Value:
    (result,) = b.build(op.name, operands, definition(op).resized(op, axis, length), op.regions)
    return result


def _lead(op: Operation, axis: int, operands: list[Label], streams: Mapping[int, Stream]) -> int:
    """How many of the first results are constant. They are computed now, so that they delay nothing."""
    for index, operand in enumerate(operands):
        if index not in streams:
            source = axis_from(op, index, axis)
            if operand.value.constant is None or (source is not None and operand.value.shape[source] != 1):
                return 0
    return min(0 if x.head is None else len(x.head) for x in streams.values())


def _without_lead(x: Stream, lead: int) -> Stream:
    if x.head is None:
        return x
    head = x.head[lead:] if lead < len(x.head) else None
    return Stream(x.value, x.axis, x.length - lead, replace(x.timing, skip=x.timing.skip + lead), head)


def static_chunk(line: Timeline, static: Value, axis: int, timing: Timing, depth: int = 0) -> Value:
    """On every tick, the part of a static tensor along time that goes with the latest chunk."""
    b, op, array, length = line.b, static.op, static.constant, static.shape[axis]
    if length == 1:
        return static
    if array is not None and array.size and (array == np.take(array, [0], axis)).all():
        return b.broadcast(b.slice(static, axis, 0, 1), static.type.with_dim(axis, timing.chunk).shape)
    sources = [axis_from(op, index, axis) for index in range(len(op.operands))] if op else []
    # A second operand along time could be shared, and the walk back would then take exponential time.
    along = [
        index
        for index, source in enumerate(sources)
        if op and source is not None and op.operands[index].shape[source] != 1
    ]
    if op and depth < MAX_FRAME_DEPTH and any(source is not None for source in sources):
        deeper = depth + 1 if len(along) < 2 else depth + MAX_FRAME_DEPTH // 8
        parts = [
            operand if source is None else static_chunk(line, operand, source, timing, deeper)
            for operand, source in zip(op.operands, sources, strict=True)
        ]
        return resized(b, op, axis, parts, timing.chunk)
    start = line.first_element(timing)
    padding = replaced(((0, 0),) * static.rank, axis, (timing.skip, timing.chunk - 1))
    return b.op("dynamic_slice", b.op("pad", static, padding=padding), start, axis=axis, size=timing.chunk)


def axis_from(op: Operation, operand: int, axis: int) -> int | None:
    """The operand's axis that becomes this axis of the result."""
    follow = definition(op).axis
    return next((a for a in range(op.operands[operand].rank) if follow(op, operand, a) == axis), None)
