"""Expansions of the operators that move elements."""

import numpy as np

from midlevel_tosa.dims import replaced
from midlevel_tosa.ir import BOOL, I8, I16, I32, I64, Operation, Value
from midlevel_tosa.standard.export.expander import Expander, expands

_MAX_LIST = 64  # the most tensors that one operator takes at TOSA's level 8K


def pad_after(b: Expander, x: Value, axis: int, count: int) -> Value:
    return b.op("pad", x, padding=replaced(((0, 0),) * x.rank, axis, (0, count)))


@expands("broadcast")
def _broadcast(b: Expander, op: Operation, x: Value) -> Value:
    sizes = zip(x.shape, op.result.shape, strict=True)
    return b.op("tile", x, multiples=[new if old == 1 else 1 for old, new in sizes])


@expands("concat")
def _long_concat(b: Expander, op: Operation, *parts: Value) -> Value | None:
    if len(parts) <= _MAX_LIST:
        return None
    return b.again(op, *(b.again(op, *parts[i : i + _MAX_LIST]) for i in range(0, len(parts), _MAX_LIST)))


@expands("concat")
def _int16_concat(b: Expander, op: Operation, *parts: Value) -> Value | None:
    """MLIR's validator takes this only from TOSA 1.1 on."""
    return b.cast(b.again(op, *(b.cast(x, I32) for x in parts)), I16) if op.result.dtype == I16 else None


@expands("slice")
def _strided_slice(b: Expander, op: Operation, x: Value) -> Value | None:
    """Every n-th element is the first column of a matrix with n columns."""
    start, size, stride = op.attrs["start"], op.attrs["size"], op.attrs["stride"]
    if set(stride) == {1}:
        return None
    spans = [(count - 1) * step + 1 for count, step in zip(size, stride, strict=True)]
    x = b.op("slice", x, start=start, size=spans, stride=[1] * x.rank)
    for axis, (count, step) in enumerate(zip(size, stride, strict=True)):
        if min(count, step) > 1:
            rows = b.reshape(pad_after(b, x, axis, step - 1), (*x.shape[:axis], count, step, *x.shape[axis + 1 :]))
            x = b.index(rows, axis + 1, 0)
    return x


def _clamped(b: Expander, indices: Value, count: int) -> Value:
    return b.cast(b.limit(indices if indices.dtype == I64 else b.cast(indices, I32), 0, count - 1), I32)


@expands("gather", "scatter")
def _of_booleans(b: Expander, op: Operation, *operands: Value) -> Value | None:
    if op.result.dtype != BOOL:
        return None
    return b.cast(b.again(op, *(b.cast(x, I8) if x.dtype == BOOL else x for x in operands)), BOOL)


@expands("gather")
def _gather(b: Expander, op: Operation, values: Value, indices: Value) -> Value:
    return b.native("gather", values, _clamped(b, indices, values.type.static_shape[1]))


@expands("scatter")
def _scatter(b: Expander, op: Operation, values: Value, indices: Value, updates: Value) -> Value:
    """TOSA forbids equal indices, so an update that a later one overwrites goes to a spare row."""
    length, count = values.type.static_shape[1], indices.type.static_shape[1]
    indices = _clamped(b, indices, length)
    if count == 1 or (indices.constant is not None and np.diff(np.sort(indices.constant)).all()):
        return b.native("scatter", values, indices, updates)
    places = b.const(np.arange(count)[None], I32)
    same = b.op("equal", b.unsqueeze(indices, 2), b.unsqueeze(indices, 1))
    last = b.squeeze(b.op("reduce_max", b.where(same, b.unsqueeze(places, 1), b.const(0, I32)), axis=2), 2)
    distinct = b.where(b.op("equal", last, places), indices, b.add(places, length))
    return b.slice(b.native("scatter", pad_after(b, values, 1, count), distinct, updates), 1, 0, length)


@expands("take")
def _take(b: Expander, op: Operation, x: Value, indices: Value) -> Value:
    axis = op.attrs["axis"]
    first = b.move_axis(x, axis, 0)
    taken = b.op("gather", b.reshape(first, (1, x.shape[axis], -1)), b.reshape(indices, (1, -1)))
    return b.reshape(b.move_axis(b.reshape(taken, (-1, *first.shape[1:])), 0, axis), op.result.shape)


@expands("dynamic_slice")
def _dynamic_slice(b: Expander, op: Operation, x: Value, start: Value) -> Value:
    axis, size = op.attrs["axis"], op.attrs["size"]
    first = _clamped(b, start, x.type.static_shape[axis] - size + 1)
    return b.op("take", x, b.add(np.arange(size), first), axis=axis)


@expands("cyclic_slice")
def _cyclic_slice(b: Expander, op: Operation, x: Value, start: Value) -> Value:
    axis = op.attrs["axis"]
    places = b.add(np.arange(op.attrs["size"]), b.cast(start, I32))
    return b.op("take", x, b.pointwise("rem", places, x.type.static_shape[axis]), axis=axis)


@expands("dynamic_update")
def _dynamic_update(b: Expander, op: Operation, x: Value, update: Value, start: Value) -> Value:
    axis = op.attrs["axis"]
    length, size = x.type.static_shape[axis], update.type.static_shape[axis]
    if size in (0, length):
        return update if size else x
    if x.dtype == BOOL:
        return b.cast(b.again(op, b.cast(x, I8), b.cast(update, I8), start), BOOL)
    places = b.add(np.arange(size)[None], _clamped(b, start, length - size + 1))
    first, rows = b.move_axis(x, axis, 0), b.reshape(b.move_axis(update, axis, 0), (1, size, -1))
    written = b.native("scatter", b.reshape(first, (1, length, -1)), places, rows)
    return b.move_axis(b.reshape(written, first.shape), 0, axis)
