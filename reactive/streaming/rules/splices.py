"""Streaming rules for a stream's first frames, and for a stream between a head and a tail of fixed size.

Pre-emphasis is `concat(x[:1], x[1:] - a * x[:-1])`. The body is padded to its place in the result, the head runs beside
it, and each element's position selects between the two. So every element comes as soon as its own piece has it:

    tick      0    1        2
    head      x0   .        .
    body      0    x1-a*x0  x2-a*x1
    result    x0   x1-a*x0  x2-a*x1

On an endless stream, the first frames are a final value that is *settled*: later frames do not change it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, period_of, replaced
from midlevel_tosa.ir import I32, Operation, Value, ancestors
from midlevel_tosa.ops import Trait
from midlevel_tosa.ops.receptive_field import ReceptiveField
from midlevel_tosa.progressions import computed
from midlevel_tosa.rewrite import copy
from reactive.lus.words import PeriodicWord
from reactive.streaming.delays import Reading, not_before
from reactive.streaming.frames import axis_from, frame_by_frame, resized
from reactive.streaming.labels import Final, Label, Shared, Static, Stream, first_stream
from reactive.streaming.rules.registry import RULES
from reactive.streaming.ticks import Ticks, earliest
from reactive.streaming.timeline import Timeline
from reactive.streaming.walk import Walk


@RULES.register("slice")
def first_frames(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """They are kept from the tick that brings the last of them."""
    line, b, x = walk.timeline, walk.timeline.b, first_stream(operands)
    if line.window or x is None or not _counts_from_start(op, x.axis):
        return None
    start, size, stride = (op.attrs[key][x.axis] for key in ("start", "size", "stride"))
    if size > 1 and not any(not value.type.is_static for value in ancestors([op.result], walk.uses)):
        return None  # it caps the length, and what follows would wait for all of it
    x, span = walk.delays.materialized(x), (size - 1) * stride + 1
    ticks = replace(line.ticks_of(x.arrival, x.length), offset=x.arrival.tick(start + span - 1))
    always = replace(ticks, period=1)
    read = walk.delays.gather(x, ticks, Reading(start, span, x.arrival.chunk))
    frames = b.op("slice", read, **op.attrs | {"start": replaced(op.attrs["start"], x.axis, 0)})
    before = b.fby(b.zeros(frames.type), name="first_frames")
    clock = line.clock(ticks)
    latest = b.merge(clock, frames, b.when(clock, before, False)) if clock else frames
    now = b.where(_until(line, ticks.offset), latest, before)
    b.feed(before, now)
    return [Final(line.sampled(now, always), always)]


def _counts_from_start(op: Operation, axis: int) -> bool:
    """A fixed graph does not say so of any frame but the very first."""
    start, size, old = op.attrs["start"][axis], op.attrs["size"][axis], op.operands[0].shape[axis]
    if isinstance(old, Length):
        return isinstance(start, int) and isinstance(size, int) and start >= 0
    return (start, size) == (0, 1) and old > 1


def _is_settled(walk: Walk, value: Value) -> bool:
    """Whether a final value reads no more of an endless stream than its first frames."""
    finals = ancestors([value], lambda v: v.op.operands if v.op and isinstance(walk.labels.get(v), Final) else [])
    return all(
        v.op.name == "slice" and _counts_from_start(v.op, x.axis)
        for v in finals
        if v.op and isinstance(walk.labels.get(v), Final)
        for operand in v.op.operands
        if isinstance(x := walk.labels.get(operand), Stream)
    )


def _until(line: Timeline, tick: int) -> Value:
    """True up to this tick of the stream or window."""
    if line.window:
        return line.b.pointwise("greater_equal", tick, line.position)
    return line.word(PeriodicWord(((True, tick + 1),), ((False, 1),)), f"first_{tick + 1}")


@RULES.register("concat")
def spliced(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """The last stream is the body. What stands before and after it has a fixed size."""
    axis, total = op.attrs["axis"], op.result.shape[op.attrs["axis"]]
    operands = [_as_stream(walk, x, axis) for x in operands] if isinstance(total, Length) else operands
    place = max((i for i, x in enumerate(operands) if isinstance(x, Stream)), default=0)
    y = operands[place]
    if not isinstance(y, Stream) or y.axis != axis:
        return None
    for part in reversed(op.operands[:place]):
        if not (longer := _with_head(walk, part, y, total)):
            return None
        y = longer
    tail = op.operands[place + 1 :]
    whole = _with_tail(walk, y, tail) if tail else y
    return [whole] if whole else None


@RULES.register("slice")
def first_frames_of_windows(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Under --hop they are an edge of each window, and do not end the sharing."""
    x = operands[0]
    if not isinstance(x, Shared) or op.attrs["start"][x.axis] or 2 * op.result.shape[x.axis] > x.size:
        return None
    if not any(value.made_by("concat") for value in walk.uses(op.result)):
        return None
    window = walk.result(x)
    return [replace(window, value=copy(walk.timeline.b, op, [window.value])[0])] if isinstance(window, Final) else None


@RULES.register("concat")
def spliced_windows(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Under --hop, a head and a tail widen the body's edges."""
    axis, b = op.attrs["axis"], walk.timeline.b
    if not any(isinstance(operand, Shared) for operand in operands):
        return None
    place = max(range(len(operands)), key=lambda index: op.operands[index].type.static_shape[axis])
    if not isinstance(x := operands[place], Shared) or x.axis != axis or 2 * x.size <= op.result.shape[axis]:
        return None
    head, tail = ([walk.result(part).value for part in parts] for parts in (operands[:place], operands[place + 1 :]))
    shift = sum(part.type.static_shape[axis] for part in head)
    sides = [*head, *filter(None, [x.left])], [*filter(None, [x.right]), *tail]
    left, right = (b.concat(parts, axis) if parts else None for parts in sides)
    inner = range(x.inner.start + shift, x.inner.stop + shift)
    return [replace(x, size=op.result.type.static_shape[axis], inner=inner, left=left, right=right)]


def _as_stream(walk: Walk, x: Label, axis: int) -> Label:
    """A static tensor of unbounded length, such as a mask of ones, has no place of its own for a head."""
    length = x.value.shape[axis]
    if not isinstance(x, Static) or not isinstance(length, Length) or length.growth <= 0:
        return x
    if not x.value.type.with_dim(axis, 1).is_static:
        return x
    arrival = earliest(period_of(length), length.growth, lambda element: length.frames_for(element + 1) - 1)
    return Stream(walk.static_part(x.value, axis, Stream(x.value, axis, length, arrival)), axis, length, arrival)


def _with_head(walk: Walk, part: Value, body: Stream, total: Dim) -> Stream | None:
    line, b, axis, label = walk.timeline, walk.timeline.b, body.axis, walk.labels[part]
    if not isinstance(size := part.shape[axis], int):
        return None
    if isinstance(label, Static) and (array := computed(label.value)) is not None:
        return walk.delays.prefixed(np.moveaxis(array, axis, 0), body)
    if not line.window and isinstance(label, Final) and not _is_settled(walk, part):
        return None
    padded = _with_room(walk, body, size)
    head = label if line.window or size == 1 else _unfinished(walk, part, axis) or label
    if isinstance(head, Stream) and head.axis == axis and head.arrival.rate == body.arrival.rate:
        joined = walk.delays.joined([_lengthened(walk, head, padded), padded])
        assert joined
        chunk, y = joined[0].value, joined[1]
    elif isinstance(head, Stream):
        return None
    else:
        y = _from_tick(walk, padded, walk.delays.known_at(head))
        chunk = _everywhere(walk, head, y)
        if size > 1:
            places = b.add(line.index(y.arrival), np.arange(y.arrival.chunk))
            chunk = b.op("take", chunk, line.sampled(places, line.ticks_of(y.arrival, y.length)), axis=axis)
    delay = y.arrival.tick(size) - body.arrival.tick(0)
    if _waits_long(line, delay):
        return None
    # A fixed graph that runs for ever does not say which piece grows, unless the head is short and early.
    if not line.window and isinstance(total, int) and 3 * max(size, int(delay * y.arrival.rate)) >= total:
        return None
    return replace(y, value=b.where(_is_among_first(line, y, size), chunk, y.value))


def _with_tail(walk: Walk, body: Stream, parts: list[Value]) -> Stream | None:
    """The body is padded, late enough for the tail to be known when the padding comes."""
    line, b, axis, labels = walk.timeline, walk.timeline.b, body.axis, [walk.labels[part] for part in parts]
    if not isinstance(size := sum(part.shape[axis] for part in parts), int):
        return None
    finals = [label for label in labels if isinstance(label, Final)]
    x = walk.delays.materialized(body, certain=True)
    if isinstance(x.length, int):
        delay = max(map(walk.delays.known_at, labels)) - x.arrival.tick(x.length)
    else:
        overrun = max((final.ticks.slack for final in finals), default=0)
        delay = overrun - 1 - line.slack(x.arrival, x.length, x.arrival.chunk - 1)
    if _waits_long(line, delay):
        return None
    x = walk.delays.retimed(x, replace(x.arrival, offset=x.arrival.offset + max(delay, 0)))
    y = walk.slider.read(x, ReceptiveField(1, 1, 1, 0, size), x.length + size)
    ticks, lanes = line.ticks_of(y.arrival, y.length), np.arange(y.arrival.chunk)
    # A stream of ones beside the body shows its end: element i of the tail is the (i + 1)-th without a one.
    ones = Stream(b.const(np.ones(x.arrival.chunk, I32)), 0, x.length, x.arrival)
    marks = walk.slider.read(ones, ReceptiveField(size, 1, 1, size - 1, size), y.length).value
    tail = b.concat([_everywhere(walk, label, y) for label in labels], axis)
    if size > 1:
        recent = b.op("take", marks, b.const(lanes[:, None] + np.arange(size), I32), axis=0)
        latest = b.pointwise("minimum", line.sampled(b.add(line.index(y.arrival), lanes), ticks), size - 1)
        places = b.sub(b.cast(latest, I32), b.squeeze(b.op("reduce_sum", recent, axis=1), 1))
        tail = b.op("take", tail, places, axis=axis)
    is_body = b.pointwise("greater", b.slice(marks, 0, size - 1, len(lanes)), 0)
    return replace(y, value=b.where(_along(b, is_body, y), y.value, tail))


def _along(b: Builder, vector: Value, like: Stream) -> Value:
    return b.reshape(vector, [-1 if axis == like.axis else 1 for axis in range(like.value.rank)])


def _with_room(walk: Walk, x: Stream, count: int) -> Stream:
    """With elements before it that mean nothing. As far as possible, they take the idle ticks before its first."""
    line, old = walk.timeline, x.arrival
    if x.prefix is None:
        turns = min(-((old.skip - count) // old.chunk), old.offset // old.period)
        room = old.skip + turns * old.chunk
        gained = min(count, room)
        arrival = replace(old, offset=old.offset - turns * old.period, skip=room - gained)
        value = walk.delays.resampled(x.value, line.ticks_of(old, x.length), line.ticks_of(arrival, x.length + gained))
        x, count = Stream(value, x.axis, x.length + gained, arrival), count - gained
    zeros = np.zeros(x.value.type.with_dim(x.axis, count).static_shape, x.value.dtype)
    return walk.delays.prefixed(np.moveaxis(zeros, x.axis, 0), x)


def _waits_long(line: Timeline, delay: int) -> bool:
    """A delay of most of a window is buffering, which deserves its warning."""
    return line.window is not None and 2 * delay >= line.window


def _unfinished(walk: Walk, value: Value, axis: int) -> Stream | None:
    """A stream that starts with this head, if that is made frame by frame from first frames."""
    label, op = walk.labels[value], value.op
    if not isinstance(label, Final) or op is None or len(op.results) > 1:
        return label if isinstance(label, Stream) else None
    if op.name == "slice" and isinstance(x := walk.labels[op.operands[0]], Stream):
        if x.axis != axis:
            return None
        start, stride = op.attrs["start"][axis], op.attrs["stride"][axis]
        field = ReceptiveField(1, stride, 1, -start, 0)
        y = walk.slider.read(x, field, field.outputs(x.length))
        first = replace(op, attrs=op.attrs | {"start": replaced(op.attrs["start"], axis, 0)})
        return replace(y, value=resized(walk.timeline.b, first, axis, [y.value], y.arrival.chunk))
    operands: list[Label] = []
    for index, operand in enumerate(op.operands):
        source = axis_from(op, index, axis)
        is_alike = source is None or operand.shape[source] == 1
        found = walk.labels[operand] if source is None or is_alike else _unfinished(walk, operand, source)
        if found is None or isinstance(found, Final):
            return None
        operands.append(found)
    streams = [x for x in operands if isinstance(x, Stream)]
    if len({x.arrival.rate for x in streams}) != 1:
        return None
    operands = [_lengthened(walk, x, streams[0]) if isinstance(x, Stream) else x for x in operands]
    results = frame_by_frame(walk.delays, op, operands)
    return results[0] if results and isinstance(results[0], Stream) else None


def _lengthened(walk: Walk, x: Stream, like: Stream) -> Stream:
    """With the length of another stream of the same rate. What it gains is never looked at."""
    old, new = (walk.timeline.ticks_of(x.arrival, length) for length in (x.length, like.length))
    return replace(x, value=walk.delays.resampled(x.value, old, new), length=like.length)


def _from_tick(walk: Walk, x: Stream, tick: int) -> Stream:
    """Delayed so that no chunk comes before this tick."""
    first = max(tick, not_before(x))
    return walk.delays.retimed(x, earliest(x.arrival.period, x.arrival.chunk, x.arrival.tick, not_before=first))


def _everywhere(walk: Walk, label: Label, like: Stream) -> Value:
    """A static or settled value, with each chunk of a stream."""
    ticks = walk.timeline.ticks_of(like.arrival, like.length)
    return walk.timeline.sampled(walk.delays.held(label) if isinstance(label, Final) else label.value, ticks)


def _is_among_first(line: Timeline, x: Stream, count: int) -> Value:
    """For each place in a chunk, whether its element's position is less than `count`."""
    b, arrival = line.b, x.arrival
    last, lanes = arrival.tick(count - 1), (count - 1 + arrival.skip) % arrival.chunk + 1
    test = _until(line, last)
    if lanes < arrival.chunk:
        sooner = _until(line, last - 1) if last > arrival.offset else b.const(False)
        test = b.where(b.const(np.arange(arrival.chunk) < lanes), test, sooner)
    return line.sampled(_along(b, test, x), line.ticks_of(arrival, x.length))


@RULES.register(Trait.POINTWISE, "concat", "matmul", "scan")
def conditioned_on_first_frames(walk: Walk, op: Operation, operands: list[Label]) -> Sequence[Label] | None:
    """In `x - x[:1]`, a value that is settled early is as good as static from then on."""
    line, streams = walk.timeline, [x for x in operands if isinstance(x, Stream)]
    finals = {index: x for index, x in enumerate(operands) if isinstance(x, Final)}
    if not finals or not (line.window or all(_is_settled(walk, op.operands[i]) for i in finals)):
        return None
    tick = max(map(walk.delays.known_at, finals.values()))
    if not streams:
        if line.window or len({x.ticks for x in finals.values()}) == 1:
            return None
        ticks = Ticks(tick, 1, max(x.ticks.slack for x in finals.values()))
        return [Final(y, ticks) for y in copy(line.b, op, [walk.delays.whole(x, ticks) for x in operands])]
    if _waits_long(line, tick - max(x.arrival.offset for x in streams)):
        return None
    labels = [_from_tick(walk, x, tick) if isinstance(x, Stream) else x for x in operands]
    for index, x in finals.items():
        labels[index] = Static(walk.delays.held(x))
    results: Sequence[Label] | None = frame_by_frame(walk.delays, op, labels)
    for rule in walk.rules.of(op):
        results = results or rule(walk, op, labels)
    return results
