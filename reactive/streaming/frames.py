"""Operators that treat each frame on its own: pointwise ones, those that work on other axes, and most layouts.

They need no rule. `OpDef.axis` says that element i of the result depends on element i of the operands alone, so the
same operation runs on one chunk:

    add(x [1, T, 8], y [1, T, 8])    becomes    add(x [1, 1, 8], y [1, 1, 8]) on each tick

If y comes two ticks after x, then x first waits in a delay line. A static operand that varies along time, such as a
position embedding, gives the part that goes with each chunk.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, replaced
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import definition
from reactive.streaming.delays import Delays
from reactive.streaming.labels import Final, Label, Stream, as_prefix, prefix_of
from reactive.streaming.periodic_tables import periodic_chunk
from reactive.streaming.ticks import Arrival
from reactive.streaming.timeline import Timeline

# How far back a static tensor is computed frame by frame, before it is computed whole and indexed.
MAX_FRAME_DEPTH = 32


def frame_by_frame(delays: Delays, op: Operation, operands: list[Label]) -> list[Label] | None:
    streams = {index: operand for index, operand in enumerate(operands) if isinstance(operand, Stream)}
    axes = {definition(op).axis(op, index, stream.axis) for index, stream in streams.items()}
    if len(axes) != 1 or (axis := axes.pop()) is None or any(isinstance(operand, Final) for operand in operands):
        return None
    known = _constant_results(op, axis, operands, streams)
    rests = [_without_first(stream, known) for stream in streams.values()]
    joined = delays.joined(rests)
    if joined is None:
        return None
    line, like, chunks = delays.timeline, joined[0], dict(zip(streams, joined, strict=True))
    values = [
        chunks[index].value if index in chunks else static_part(line, operand.value, axis_from(op, index, axis), like)
        for index, operand in enumerate(operands)
    ]
    y = Stream(resized(line.b, op, axis, values, like.arrival.chunk), axis, like.length, like.arrival)
    if not known:
        return [y]
    prefixes = [
        line.b.slice(prefix_of(line.b, x), x.axis, 0, known) if isinstance(x, Stream) else x.value for x in operands
    ]
    return [delays.prefixed(as_prefix(resized(line.b, op, axis, prefixes, known), axis), y)]


def resized(b: Builder, op: Operation, axis: int, operands: list[Value], length: int) -> Value:
    (result,) = b.build(op.name, operands, definition(op).resized(op, axis, length), op.regions)
    return result


def _constant_results(op: Operation, axis: int, operands: list[Label], streams: Mapping[int, Stream]) -> int:
    """How many of the first results are constant. They are computed now, so that they delay nothing."""
    for index, operand in enumerate(operands):
        if index not in streams:
            source = axis_from(op, index, axis)
            if operand.value.constant is None or (source is not None and operand.value.shape[source] != 1):
                return 0
    return min(0 if x.prefix is None else len(x.prefix) for x in streams.values())


def _without_first(x: Stream, known: int) -> Stream:
    if x.prefix is None:
        return x
    prefix = x.prefix[known:] if known < len(x.prefix) else None
    return Stream(x.value, x.axis, x.length - known, replace(x.arrival, skip=x.arrival.skip + known), prefix)


def static_part(line: Timeline, static: Value, axis: int | None, like: Stream) -> Value:
    """What goes with each chunk of a stream: all of a static value, or its part along `axis`."""
    part = static
    if axis is not None:
        part = periodic_chunk(line, static, axis, like) or static_chunk(line, static, axis, like.arrival)
    return line.sampled(part, line.ticks_of(like.arrival, like.length))


def static_chunk(line: Timeline, static: Value, axis: int, arrival: Arrival, depth: int = 0) -> Value:
    """On every tick, the part of a static tensor along time that goes with the latest chunk."""
    b, op, array, length = line.b, static.op, static.constant, static.shape[axis]
    if length == 1:
        return static
    if array is not None and array.size and (array == np.take(array, [0], axis)).all():
        return b.broadcast(b.slice(static, axis, 0, 1), static.type.with_dim(axis, arrival.chunk).shape)
    if op and op.name == "iota":
        return b.cast(b.add(line.index(arrival), np.arange(arrival.chunk)), static.dtype)
    if op and op.name == "slice" and isinstance(length, Length) and isinstance(op.attrs["start"][axis], int):
        return _from_table(line, op, axis, arrival, depth)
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
            operand if source is None else static_chunk(line, operand, source, arrival, deeper)
            for operand, source in zip(op.operands, sources, strict=True)
        ]
        return resized(b, op, axis, parts, arrival.chunk)
    start = line.first_element(arrival)
    padding = replaced(((0, 0),) * static.rank, axis, (arrival.skip, arrival.chunk - 1))
    return b.op("dynamic_slice", b.op("pad", static, padding=padding), start, axis=axis, size=arrival.chunk)


def _from_table(line: Timeline, op: Operation, axis: int, arrival: Arrival, depth: int) -> Value:
    """The chunk of `table[start : start + T]`, where the table is stored or computed from a range."""
    b, (table,), start, stride = line.b, op.operands, op.attrs["start"][axis], op.attrs["stride"][axis]

    def cut(x: Value, size: Dim, step: int) -> Value:
        along = {"start": 0, "size": size, "stride": step}
        return b.op("slice", x, **{key: replaced(op.attrs[key], axis, item) for key, item in along.items()})

    if isinstance(table.shape[axis], Length):
        wide = replace(arrival, chunk=arrival.chunk * stride, skip=arrival.skip * stride - start)
        return cut(static_chunk(line, table, axis, wide, depth + 1), arrival.chunk, stride)
    rows = b.add(b.mul(line.index(arrival), stride), start + stride * np.arange(arrival.chunk))
    return b.op("take", cut(table, table.shape[axis], 1), rows, axis=axis)


def axis_from(op: Operation, operand: int, axis: int) -> int | None:
    """The operand's axis that becomes this axis of the result."""
    follow = definition(op).axis
    return next((a for a in range(op.operands[operand].rank) if follow(op, operand, a) == axis), None)
