"""Streaming rules for a `take` that moves along time at an even pace.

Exporters write framing and nearest-neighbour upsampling as look-ups. The indices [[0, 1, 2, 3], [2, 3, 4, 5], ...] are
a receptive field of 4 with a stride of 2, and [0, 0, 1, 1, ...] is a field of 1 that gives two elements.
"""

from dataclasses import replace

import numpy as np

from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.ir import I32, Array, Operation
from midlevel_tosa.ops.receptive_field import ReceptiveField
from reactive.streaming.labels import Label, Stream, first_stream
from reactive.streaming.rules.progressions import progression
from reactive.streaming.rules.registry import RULES
from reactive.streaming.walk import Walk


@RULES.register("take")
def framing(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """A `take` along time whose constant indices repeat, further on each time: overlapping frames, or upsampling."""
    x, indices = first_stream(operands), op.operands[1].constant
    if x is None or indices is None or indices.dtype == object or x.axis != op.attrs["axis"] or indices.ndim == 0:
        return None
    old = op.operands[0].shape[x.axis]
    if not isinstance(old, int) or not 0 <= indices.min() <= indices.max() < old:
        return None
    rows = indices.reshape(len(indices), -1).astype(np.int64)
    for group in (group for group in range(1, len(rows) // 2 + 1) if len(rows) % group == 0):
        frames = rows.reshape(-1, group * rows.shape[1])
        hop, start = int(frames[1, 0] - frames[0, 0]), int(frames[0].min())
        if hop > 0 and (np.diff(frames, axis=0) == hop).all():
            break
    else:
        return None
    field = ReceptiveField(int(frames[0].max()) - start + 1, hop, 1, -start, 0)
    count = field.outputs(x.length) - (field.outputs(old) - len(frames))
    return [_framed(walk, x, field, count, indices[:group].astype(np.int64) - start)]


@RULES.register("take")
def endless_framing(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """The same on an unbounded axis, where the indices are computed from a range."""
    x, rows = operands[0], progression(op.operands[1])
    if not isinstance(x, Stream) or x.axis != op.attrs["axis"] or not rows or rows.step < 1 or rows.first.min() < 0:
        return None
    start, count = int(rows.first.min()), op.operands[1].shape[0]
    field = ReceptiveField(int(rows.first.max()) - start + 1, rows.step, 1, -start, 0)
    if not keeps_within(count, field.outputs(x.length)):
        return None
    return [_framed(walk, x, field, count, np.asarray(rows.first - start)[None])]


def _framed(walk: Walk, x: Stream, field: ReceptiveField, count: Dim, rows: Array) -> Stream:
    """Each of `count` places of the field gives one element for each row of indices into it."""
    y, b, group = walk.slider.read(x, field, count), walk.timeline.b, len(rows)
    picks = np.concatenate([rows + field.stride * turn for turn in range(y.arrival.chunk)])
    arrival = replace(y.arrival, chunk=y.arrival.chunk * group, skip=y.arrival.skip * group)
    return Stream(b.op("take", y.value, b.const(picks, I32), axis=x.axis), x.axis, y.length * group, arrival)


def keeps_within(length: Dim, limit: Dim) -> bool:
    """Whether two unbounded lengths grow alike, and the first is never the greater."""
    if not isinstance(length, Length) or not isinstance(limit, Length) or length.rate != limit.rate:
        return False
    gap = limit - length
    return min(gap.table if isinstance(gap, Length) else [gap]) >= 0
