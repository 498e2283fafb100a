"""Reading and writing elements at indices, which may count from the end."""

import numpy as np

from frontends.layers import assignment
from frontends.layers.tensors import fixed, holds_lengths
from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, product, replaced
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I32, I64, U32, U64, Value


def from_start(b: Builder, indices: Value, length: Dim) -> Value:
    """The same positions, none of them negative."""
    require(indices.dtype.kind in "iu", f"{indices.dtype} cannot serve as indices")
    known = indices.constant
    if known is not None and isinstance(length, int) and not holds_lengths(indices):
        require(((known >= -length) & (known < length)).all(), f"an index is outside an axis of length {length}")
    if indices.dtype in (U32, U64):
        return b.cast(b.pointwise("minimum", indices, np.iinfo(I32).max), I32)
    if indices.dtype.kind == "u" or indices.made_by("argmax") or (known is not None and (known >= 0).all()):
        return indices
    if indices.dtype.itemsize < 4:
        indices = b.cast(indices, I64)
    wrapped = b.add(indices, b.const(length, indices.dtype))
    return b.pointwise("select", b.pointwise("greater", 0, indices), wrapped, indices)


def take(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    return b.op("take", x, from_start(b, indices, x.shape[axis]), axis=axis)


def _rows(b: Builder, x: Value, axis: int) -> Value:
    """[everything else, axis]."""
    moved = b.move_axis(x, axis, x.rank - 1)
    return b.reshape(moved, (product(moved.shape[:-1]), moved.shape[-1]))


def take_along(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Each index picks one element along `axis`, at its own position on the other axes."""
    require(x.rank == indices.rank, "the indices and the data differ in rank")
    for other in range(x.rank):
        if other != axis:
            x = b.slice(x, other, 0, indices.shape[other])
    source = repeated.operands[0] if (repeated := indices.made_by("broadcast")) else indices
    if source.shape == replaced((1,) * x.rank, axis, indices.shape[axis]) and not source.type.is_static:
        return take(b, x, b.reshape(source, (-1,)), axis)  # one row of indices for all, which may be a range
    positions = _rows(b, from_start(b, indices, x.shape[axis]), axis)
    picked = b.op("gather", b.unsqueeze(_rows(b, x, axis), 2), positions)
    shape = (*indices.shape[:axis], *indices.shape[axis + 1 :], indices.shape[axis])
    return b.move_axis(b.reshape(picked, shape), x.rank - 1, axis)


def put_along(b: Builder, x: Value, indices: Value, updates: Value, axis: int, combine: str | None = None) -> Value:
    """The inverse of `take_along`."""
    require(x.rank == indices.rank and updates.shape == indices.shape, "the indices do not fit the updates")
    if assigned := assignment.along(b, x, indices, updates, axis, combine):
        return assigned
    shape = x.type.static_shape
    grid = np.indices(indices.type.static_shape)
    parts = [b.cast(indices, I64) if i == axis else b.const(grid[i], I64) for i in range(len(shape))]
    return scatter_nd(b, x, b.concat([b.unsqueeze(part, x.rank) for part in parts], x.rank), updates, combine)


def _flat_positions(b: Builder, x: Value, indices: Value, batch_axes: int) -> tuple[Value, Value]:
    """The data as [batch, positions, rest], and each tuple of coordinates as one position."""
    require(indices.rank > batch_axes >= 0, "the indices have too few axes")
    end = batch_axes + fixed(indices.shape[-1], "the number of coordinates")
    require(batch_axes < end <= x.rank, f"the indices {list(indices.shape)} do not fit {list(x.shape)}")
    flat = b.const(0, I64)
    for i, length in enumerate(x.shape[batch_axes:end]):
        coordinate = from_start(b, b.cast(b.index(indices, indices.rank - 1, i), I64), length)
        coordinate = b.pointwise("minimum", b.pointwise("maximum", coordinate, 0), b.const(length - 1, I64))
        flat = b.add(b.mul(flat, b.const(length, I64)), coordinate) if i else coordinate
    batch = product(x.shape[:batch_axes])
    table = b.reshape(x, (batch, product(x.shape[batch_axes:end]), product(x.shape[end:])))
    return table, b.reshape(flat, (batch, product(indices.shape[batch_axes:-1])))


def gather_nd(b: Builder, x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """The last axis of `indices` holds coordinates into the axes of `x` that follow the batch axes."""
    if not batch_axes and x.rank and indices.shape[-1:] == (1,):
        return take(b, x, b.squeeze(indices, indices.rank - 1), 0)
    table, positions = _flat_positions(b, x, indices, batch_axes)
    picked = b.op("take", table, positions, axis=1) if table.shape[0] == 1 else b.op("gather", table, positions)
    rest = x.shape[batch_axes + fixed(indices.shape[-1], "the number of coordinates") :]
    return b.reshape(picked, (*indices.shape[:-1], *rest))


def _accumulated(b: Builder, table: Value, positions: Value, rows: Value, combine: str) -> Value:
    """A scatter that combines each row with what is there. Rows for one position must take turns."""
    known = positions.constant
    if known is not None and len(set(known.flat)) == known.size:
        return b.op("scatter", table, positions, b.op(combine, b.op("gather", table, positions), rows))

    def body(inner: Builder, values: list[Value]) -> list[Value]:
        state, position, row = values
        old = inner.op("dynamic_slice", state, position, axis=1, size=1)
        return [inner.op("dynamic_update", state, inner.pointwise(combine, old, row), position, axis=1)]

    return regions.scan(b, [table], [b.squeeze(positions, 0), b.squeeze(rows, 0)], body, positions.shape[1])[0]


def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, combine: str | None = None) -> Value:
    """`combine` names a pointwise operator on the old and the new element. Without one, the new replaces the old."""
    if assigned := assignment.at_coordinates(b, x, indices, updates, combine):
        return assigned
    table, positions = _flat_positions(b, x, indices, 0)
    rows = b.reshape(updates, (*positions.shape, table.shape[2]))
    if combine:
        return b.reshape(_accumulated(b, table, positions, rows, combine), x.shape)
    return b.reshape(b.op("scatter", table, positions, rows), x.shape)


def one_hot(b: Builder, indices: Value, depth: int, axis: int, off: Value, on: Value) -> Value:
    """An index outside 0..depth-1 marks nothing."""
    classes = b.const(np.arange(depth).reshape([-1 if i == axis else 1 for i in range(indices.rank + 1)]), I64)
    return b.pointwise("select", b.op("equal", b.unsqueeze(b.cast(indices, I64), axis), classes), on, off)
