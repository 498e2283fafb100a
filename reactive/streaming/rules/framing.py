"""Streaming rules for a `take` that moves along time at an even pace.

Exporters write framing and nearest-neighbour upsampling as look-ups. The indices [[0, 1, 2, 3], [2, 3, 4, 5], ...] are
a receptive field of 4 with a stride of 2, and [0, 0, 1, 1, ...] is a field of 1 that gives two elements.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, replaced
from midlevel_tosa.ir import I32, Array, Operation, Value
from midlevel_tosa.ops.receptive_field import ReceptiveField
from midlevel_tosa.progressions import computed, keeps_within, progression
from reactive.streaming.labels import Label, Shared, Stream, first_stream, time_axis
from reactive.streaming.rules.registry import RULES
from reactive.streaming.sliding import Sliding
from reactive.streaming.walk import Walk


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


@RULES.register("take")
def shared_framing(walk: Walk, op: Operation, operands: list[Label]) -> Sequence[Label] | None:
    """Under --hop, the windows share the frames."""
    x, axis = operands[0], op.attrs["axis"]
    if not isinstance(x, Shared) or time_axis(operands) != axis or not (rows := progression(op.operands[1])):
        return None
    start, indices = int(rows.first.min()), computed(op.operands[1])
    if rows.period > 1 or start < 0 or indices is None or indices.max() >= x.size:
        return None
    if rows.axis:
        turned = np.moveaxis(indices, rows.axis, 0)

        def with_time_first(b: Builder, values: list[Value]) -> Value:
            return b.move_axis(b.op("take", values[0], b.const(turned), axis=axis), axis, axis + rows.axis)

        return walk.instead(op.operands[:1], operands[:1], with_time_first)
    return walk.slide(op, operands[:1], _picking(op, axis, rows.first[0] - start, rows.step, start))


@RULES.register("reshape")
def shared_blocks(walk: Walk, op: Operation, operands: list[Label]) -> Sequence[Label] | None:
    """Time that is cut into blocks is framed without overlap, as `tf.signal.frame` does first."""
    x, old, new = operands[0], op.operands[0].shape, op.result.shape
    if not isinstance(x, Shared) or len(new) <= x.axis or new[: x.axis] != old[: x.axis]:
        return None
    size, rest = divmod(x.size, op.result.type.static_shape[x.axis])
    return None if rest or size == x.size else walk.slide(op, operands, _picking(op, x.axis, np.arange(size), size, 0))


def _picking(op: Operation, axis: int, picks: Array, hop: int, start: int) -> Sliding:
    """Each result holds these elements of its receptive field."""

    def rebuild(b: Builder, values: list[Value], field: ReceptiveField) -> Value:
        count = field.outputs(values[0].shape[axis])
        assert isinstance(count, int)
        indices = np.add.outer(np.arange(count) * field.stride - field.before, picks * field.dilation)
        return b.reshape(
            b.op("take", values[0], b.const(indices, I32), axis=axis), replaced(op.result.shape, axis, count)
        )

    return Sliding(ReceptiveField(int(picks.max()) + 1, hop, 1, -start, 0), rebuild)


def _framed(walk: Walk, x: Stream, field: ReceptiveField, count: Dim, rows: Array) -> Stream:
    """Each of `count` places of the field gives one element for each row of indices into it."""
    y, b, group = walk.slider.read(x, field, count), walk.timeline.b, len(rows)
    picks = np.concatenate([rows + field.stride * turn for turn in range(y.arrival.chunk)])
    arrival = replace(y.arrival, chunk=y.arrival.chunk * group, skip=y.arrival.skip * group)
    return Stream(b.op("take", y.value, b.const(picks, I32), axis=x.axis), x.axis, y.length * group, arrival)
