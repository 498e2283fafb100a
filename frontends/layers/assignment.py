"""Assignments to slices, which exporters write as scatters, become slices and concatenations.

`y[1:] = x` is a scatter at `range(T)[1:]`, or at a whole grid of such ranges. It is also `concat(y[:1], x)`, which
needs no index at run time, and which streams as a delay. A *box* is what is assigned to: a range for each axis.
"""

import math
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from frontends.layers.padding import pad
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, greatest, least, never_less, replaced
from midlevel_tosa.ir import Array, Value
from midlevel_tosa.ops import Trait, definition, has, maker
from midlevel_tosa.progressions import computed
from midlevel_tosa.ranges import Range, range_of

Box: TypeAlias = list[Range]


def at_coordinates(b: Builder, x: Value, indices: Value, updates: Value, combine: str | None) -> Value | None:
    """As ScatterND, if the coordinates run through a box in order."""
    known = computed(indices) if indices.dtype.kind in "iu" and indices.rank and 0 not in indices.shape else None
    box = _structural_box(indices) if known is None else _listed_box(known.astype(np.int64))
    if not box or len(box) > x.rank:
        return None
    return _combined(b, x, box + [Range(0, dim, 1) for dim in x.shape[len(box) :]], updates, combine)


def along(b: Builder, x: Value, indices: Value, updates: Value, axis: int, combine: str | None) -> Value | None:
    """As ScatterElements, if all rows have the same range for their indices."""
    found = _varying(indices)
    if not found or found[0] != (None if indices.shape[axis] == 1 else axis):
        return None
    box = [found[1] if other == axis else Range(0, dim, 1) for other, dim in enumerate(indices.shape)]
    return _combined(b, x, box, updates, combine)


def _listed_box(indices: Array) -> Box | None:
    coordinates = indices.reshape(-1, indices.shape[-1]).T
    used = [np.unique(row) for row in coordinates]
    if math.prod(map(len, used)) != coordinates.shape[1] or any(len(set(np.diff(row))) > 1 for row in used):
        return None
    if (np.reshape(np.meshgrid(*used, indexing="ij"), coordinates.shape) != coordinates).any():
        return None
    return [Range(int(row[0]), len(row), int(row[1] - row[0]) if len(row) > 1 else 0) for row in used]


def _structural_box(indices: Value) -> Box | None:
    """Each coordinate is a range along an axis of its own, repeated along the others."""
    joined = indices.made_by("concat")
    parts = joined.operands if joined and joined.attrs["axis"] == indices.rank - 1 else [indices]
    found = [item for part in parts if part.shape[-1:] == (1,) and (item := _varying(part))]
    long = [axis for axis, dim in enumerate(indices.shape[:-1]) if dim != 1]
    if len(found) < len(parts) or [axis for axis, _ in found if axis is not None] != long:
        return None
    return [item for _, item in found]


def _varying(value: Value) -> tuple[int | None, Range] | None:
    """The one axis along which the indices change, if any, and their range along it."""
    op, known = value.op, value.constant
    if op and known is not None and known.size:
        for axis in range(known.ndim):
            if (known == known.take([0], axis)).all():
                known = known.take([0], axis)
        value = Builder().const(known, value.dtype)
    if found := range_of(value):
        axis_of_range = next((axis for axis, dim in enumerate(value.shape) if dim != 1), None)
        return (axis_of_range, found) if found.step else (None, Range(found.start, 1, 0))
    if op is None or not (op.name == "broadcast" or has(op, Trait.RELAYOUT)) or not (inner := _varying(op.operands[0])):
        return None
    if inner[0] is None:
        return inner
    moved = definition(op).axis(op, 0, inner[0])
    return None if moved is None else (moved, inner[1])


def _combined(b: Builder, x: Value, box: Box, updates: Value, combine: str | None) -> Value | None:
    box = [
        replace(part, start=part.start + dim if never_less(-1, part.high) else part.start, step=part.step or 1)
        for part, dim in zip(box, x.shape, strict=True)
    ]
    if not all(part.step > 0 and part.lies_in(dim) for part, dim in zip(box, x.shape, strict=True)):
        return None
    if any(part.step > 1 and not isinstance(part.start, int) for part in box):
        return None
    block = b.reshape(updates, [part.count for part in box])
    if combine:
        starts, steps = [part.start for part in box], [part.step for part in box]
        block = b.op(combine, b.op("slice", x, start=starts, size=block.shape, stride=steps), block)
    return _under_layouts(b, x, block, box)


def _under_layouts(b: Builder, x: Value, block: Value, box: Box) -> Value:
    """Exporters transpose around a scatter. Without that, one assignment sees the pieces that another left."""
    if layout := maker(x, Trait.RELAYOUT):
        source = layout.operands[0]
        if layout.name == "transpose":
            inverse = np.argsort(layout.attrs["perm"]).tolist()
            inner = _under_layouts(b, source, b.transpose(block, inverse), [box[axis] for axis in inverse])
            return b.transpose(inner, layout.attrs["perm"])
        if [dim for dim in source.shape if dim != 1] == [dim for dim in x.shape if dim != 1]:
            long = (part for part, dim in zip(box, x.shape, strict=True) if dim != 1)
            box = [Range(0, 1, 1) if dim == 1 else next(long) for dim in source.shape]
            return b.reshape(_under_layouts(b, source, b.reshape(block, [part.count for part in box]), box), x.shape)
    return _assigned(b, x, block, box, 0)


def _assigned(b: Builder, x: Value, block: Value, box: Box, axis: int) -> Value:
    """The concatenations of successive assignments join, so nothing moves twice."""
    if axis == len(box):
        return block
    part, length = box[axis], x.shape[axis]
    if part.step > 1:
        return _interleaved(b, x, block, box, axis)
    end = part.start + part.count
    middle = _assigned(b, b.concat(_pieces(b, x, axis, part.start, end), axis), block, box, axis + 1)
    return b.concat([*_pieces(b, x, axis, 0, part.start), middle, *_pieces(b, x, axis, end, length)], axis)


def _pieces(b: Builder, x: Value, axis: int, low: Dim, high: Dim) -> list[Value]:
    """x[low:high], from the operands of the concatenation that made it."""
    joined, pieces = x.made_by("concat"), []
    for part in joined.operands if joined and joined.attrs["axis"] == axis else [x]:
        begin, end = greatest(low, 0), least(high, part.shape[axis])
        if not never_less(begin, end):
            pieces.append(b.slice(part, axis, begin, end - begin))
        low, high = low - part.shape[axis], high - part.shape[axis]
    return pieces


def _interleaved(b: Builder, x: Value, block: Value, box: Box, axis: int) -> Value:
    """Every n-th element is one place in each group of n."""
    part, length = box[axis], x.shape[axis]
    groups, (first, place) = (length + part.step - 1) // part.step, (part.start // part.step, part.start % part.step)
    if isinstance(length, Length) and never_less(part.last + part.step, length):
        # Whether the last group has that place depends on the length. Where it has not, the crop below removes it.
        block, part = _extended(b, block, axis, groups - first), replace(part, count=groups - first)
    shape = (*x.shape[:axis], groups, part.step, *x.shape[axis + 1 :])
    grouped = b.reshape(_extended(b, x, axis, groups * part.step), shape)
    inner = [*box[:axis], Range(first, part.count, 1), Range(place, 1, 1), *box[axis + 1 :]]
    result = _assigned(b, grouped, b.unsqueeze(block, axis + 1), inner, axis)
    return b.slice(b.reshape(result, replaced(x.shape, axis, groups * part.step)), axis, 0, length)


def _extended(b: Builder, x: Value, axis: int, length: Dim) -> Value:
    return pad(b, x, replaced(((0, 0),) * x.rank, axis, (0, length - x.shape[axis])))
