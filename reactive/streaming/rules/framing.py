"""The streaming rule for a `take` that moves along time at an even pace.

Exporters write framing and nearest-neighbour upsampling as look-ups. The indices [[0, 1, 2, 3], [2, 3, 4, 5], ...] are
a receptive field of 4 with a stride of 2, and [0, 0, 1, 1, ...] is a field of 1 that gives two elements.
"""

from dataclasses import replace

import numpy as np

from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import I32, Array, Operation
from midlevel_tosa.ops.receptive_field import ReceptiveField
from midlevel_tosa.progressions import keeps_within, progression
from reactive.streaming.labels import Label, Stream, first_stream
from reactive.streaming.rules.registry import RULES
from reactive.streaming.walk import Walk

__all__ = ["framing", "keeps_within"]


@RULES.register("take")
def framing(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """A `take` along time whose indices repeat, further on each time: overlapping frames, or upsampling."""
    x = first_stream(operands)
    if x is None or x.axis != op.attrs["axis"] or not (rows := progression(op.operands[1])) or rows.first.min() < 0:
        return None
    old, count, start = (
        op.operands[0].shape[x.axis],
        op.operands[1].shape[rows.axis] // rows.period,
        int(rows.first.min()),
    )
    field = ReceptiveField(rows.span, rows.step, 1, -start, 0)
    if isinstance(count, int):
        if not isinstance(old, int) or count > field.outputs(old):
            return None
        count = field.outputs(x.length) - (field.outputs(old) - count)
    elif not keeps_within(count, field.outputs(x.length)):
        return None
    y, axis = _framed(walk, x, field, count, np.moveaxis(rows.first, rows.axis, 0) - start), x.axis + rows.axis
    return [replace(y, value=walk.timeline.b.move_axis(y.value, x.axis, axis), axis=axis)]


def _framed(walk: Walk, x: Stream, field: ReceptiveField, count: Dim, rows: Array) -> Stream:
    """Each of `count` places of the field gives one element for each row of indices into it."""
    y, b, group = walk.slider.read(x, field, count), walk.timeline.b, len(rows)
    picks = np.concatenate([rows + field.stride * turn for turn in range(y.arrival.chunk)])
    arrival = replace(y.arrival, chunk=y.arrival.chunk * group, skip=y.arrival.skip * group)
    return Stream(b.op("take", y.value, b.const(picks, I32), axis=x.axis), x.axis, y.length * group, arrival)
