"""Operators whose positions are known only at run time. An index out of range is clamped."""

from typing import Any

import numpy as np

from midlevel_tosa.dims import Length
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Array, Operation, TensorType, Value
from midlevel_tosa.ops.attributes import required
from midlevel_tosa.ops.definition import define
from midlevel_tosa.ops.layout import AXIS, checked_axis, other_axes
from midlevel_tosa.ops.traits import Trait


def _check_indices(indices: Value, rank: int | None = None) -> None:
    require(indices.dtype.kind in "iu" and rank in (None, indices.rank), f"{indices.type} cannot serve as indices")


def _clamped(indices: Array, count: int) -> Array:
    return np.asarray(np.clip(indices.astype(np.int64), 0, count - 1))


def _take_type(op: Operation) -> list[TensorType]:
    """The indices' axes replace `axis`."""
    (x, indices), axis = op.operands, checked_axis(op)
    _check_indices(indices)
    require(x.shape[axis] != 0, "cannot take from an empty axis")
    return [TensorType(x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))]


def _take(op: Operation, x: Array, indices: Array) -> Any:
    return np.take(x, _clamped(indices, x.shape[op.attrs["axis"]]), op.attrs["axis"])


def _take_axis(op: Operation, operand: int, axis: int) -> int | None:
    taken: int = op.attrs["axis"]
    if operand == 1:
        return taken + axis
    return None if axis == taken else axis if axis < taken else axis + op.operands[1].rank - 1


def _gather_type(op: Operation) -> list[TensorType]:
    """values [N, K, C] at indices [N, W] give [N, W, C]."""
    values, indices = op.operands
    _check_indices(indices, 2)
    require(values.rank == 3 and values.shape[0] == indices.shape[0], f"cannot gather from {values.type}")
    require(values.shape[1] != 0, "cannot gather from an empty axis")
    return [TensorType(values.dtype, (*indices.shape, values.shape[2]))]


def _gather(op: Operation, values: Array, indices: Array) -> Array:
    return np.take_along_axis(values, _clamped(indices, values.shape[1])[:, :, None], 1)


def _scatter_type(op: Operation) -> list[TensorType]:
    """values [N, K, C] with updates [N, W, C] written at indices [N, W]. The last of equal indices wins."""
    (gathered,) = _gather_type(Operation("gather", op.operands[:2]))
    require(op.operands[2].type == gathered, f"the updates are {op.operands[2].type}, not {gathered}")
    return [op.operands[0].type]


def _scatter(op: Operation, values: Array, indices: Array, updates: Array) -> Array:
    result = values.copy()
    for (batch, row), index in np.ndenumerate(_clamped(indices, values.shape[1])):
        result[batch, index] = updates[batch, row]
    return result


def _dynamic_slice_type(op: Operation) -> list[TensorType]:
    """`size` elements along `axis`, from a scalar start."""
    (x, start), axis = op.operands, checked_axis(op)
    _check_indices(start, 0)
    require(0 <= op.attrs["size"] <= x.shape[axis], f"a slice reaches outside {list(x.shape)}")
    return [x.type.with_dim(axis, op.attrs["size"])]


def _cyclic_slice(op: Operation, x: Array, start: Array) -> Array:
    """Like `dynamic_slice`, but it goes round past the end. The start is not negative."""
    return np.take(x, int(start) + np.arange(op.attrs["size"]), op.attrs["axis"], mode="wrap")


def _span(x: Array, start: Array, axis: int, size: int) -> tuple[slice, ...]:
    first = int(_clamped(start, x.shape[axis] - size + 1))
    return (*[slice(None)] * axis, slice(first, first + size))


def _dynamic_update_type(op: Operation) -> list[TensorType]:
    """The first operand, with the second written over it along `axis` from a scalar start."""
    (x, update, start), axis = op.operands, checked_axis(op)
    _check_indices(start, 0)
    fits = update.type.with_dim(axis, x.shape[axis]) == x.type and update.shape[axis] <= x.shape[axis]
    require(fits, f"{update.type} does not fit in {x.type}")
    return [x.type]


def _dynamic_update(op: Operation, x: Array, update: Array, start: Array) -> Array:
    result, axis = x.copy(), op.attrs["axis"]
    result[_span(x, start, axis, update.shape[axis])] = update
    return result


_SPAN = AXIS | {"size": required(int | Length)}
define("take", _take_type, _take, _take_axis, attrs=AXIS, traits={Trait.MOVES, Trait.SYMBOLIC}, dialect="ext")
define(
    "gather",
    _gather_type,
    _gather,
    lambda op, operand, axis: None if (operand, axis) == (0, 1) else axis,
)
define(
    "scatter", _scatter_type, _scatter, lambda op, operand, axis: None if axis == 1 else axis, traits={Trait.UPDATES}
)
define(
    "dynamic_slice",
    _dynamic_slice_type,
    lambda op, x, start: x[_span(x, start, op.attrs["axis"], op.attrs["size"])],
    other_axes,
    attrs=_SPAN,
    dialect="ext",
)
define("cyclic_slice", _dynamic_slice_type, _cyclic_slice, other_axes, attrs=_SPAN, dialect="ext")
define(
    "dynamic_update",
    _dynamic_update_type,
    _dynamic_update,
    other_axes,
    attrs=AXIS,
    traits={Trait.UPDATES},
    dialect="ext",
)
