"""Constants, and operators that only move elements."""

from collections.abc import Set
from typing import Any

import numpy as np

from midlevel_tosa import dims
from midlevel_tosa.dims import Area, Dim, Length, Shape, product, replaced, volume
from midlevel_tosa.errors import InvalidOperation, require
from midlevel_tosa.ir import Array, Attrs, Operation, TensorType
from midlevel_tosa.ops.attributes import optional, required
from midlevel_tosa.ops.definition import define
from midlevel_tosa.ops.traits import Trait

AXIS = {"axis": required(int)}


def checked_axis(op: Operation) -> int:
    axis: int = op.attrs["axis"]
    require(0 <= axis < op.operands[0].rank, f"there is no axis {axis} in the shape {list(op.operands[0].shape)}")
    return axis


def other_axes(op: Operation, operand: int, axis: int) -> int | None:
    return None if axis == op.attrs["axis"] else axis


def _like(op: Operation, shape: Shape) -> list[TensorType]:
    require(all(isinstance(dim, Length) or dim >= 0 for dim in shape), f"the shape {list(shape)} is negative")
    return [TensorType(op.operands[0].dtype, tuple(shape))]


def _resize(key: str) -> Any:
    def resized(op: Operation, axis: int, length: Dim) -> Attrs:
        return {**op.attrs, key: replaced(op.attrs[key], axis, length)}

    return resized


def _reshape_type(op: Operation) -> list[TensorType]:
    old, new = op.operands[0].shape, op.attrs["shape"]
    sizes = volume(old), volume(new)
    fits = sizes[0] == sizes[1] if Area in map(type, sizes) else dims.common(product(old), product(new)) is not None
    require(fits, f"cannot reshape {list(old)} to {list(new)}")
    return _like(op, new)


def _reshape_axis(op: Operation, operand: int, axis: int) -> int | None:
    old, new = op.operands[0].shape, op.attrs["shape"]
    before = volume(old[:axis])
    return next((i for i, dim in enumerate(new) if dim == old[axis] and volume(new[:i]) == before), None)


def _transpose_type(op: Operation) -> list[TensorType]:
    shape, perm = op.operands[0].shape, op.attrs["perm"]
    require(sorted(perm) == list(range(len(shape))), f"{list(perm)} is no order of the axes of {list(shape)}")
    return _like(op, tuple(shape[axis] for axis in perm))


def _slice_type(op: Operation) -> list[TensorType]:
    """Takes `size` elements from `start`, `stride` apart. The stride is positive."""
    shape, attrs = op.operands[0].shape, op.attrs
    require(len(shape) == len(attrs["start"]) == len(attrs["size"]) == len(attrs["stride"]), "slice needs every axis")
    for dim, start, size, stride in zip(shape, attrs["start"], attrs["size"], attrs["stride"], strict=True):
        if all(isinstance(number, int) for number in (dim, start, size)) and size:
            require(start >= 0 and start + (size - 1) * stride < dim, f"a slice reaches outside {list(shape)}")
        require(stride > 0, "a slice's stride is positive")
    return _like(op, attrs["size"])


def _slice(op: Operation, x: Array) -> Array:
    ranges = zip(op.attrs["start"], op.attrs["size"], op.attrs["stride"], strict=True)
    return np.asarray(x[tuple(slice(start, start + size * stride, stride) for start, size, stride in ranges)])


def _slice_axis(op: Operation, operand: int, axis: int) -> int | None:
    return axis if op.attrs["size"][axis] == op.operands[0].shape[axis] else None


def _concat_type(op: Operation) -> list[TensorType]:
    axis, first = checked_axis(op), op.operands[0]
    shape = list(first.shape)
    for other in op.operands[1:]:
        require(other.dtype == first.dtype and other.rank == first.rank, f"cannot join {first.type} and {other.type}")
        for i, dim in enumerate(other.shape):
            size = shape[i] + dim if i == axis else dims.common(shape[i], dim)
            if size is None:
                raise InvalidOperation(f"cannot join {list(first.shape)} and {list(other.shape)} on axis {axis}")
            shape[i] = size
    return _like(op, tuple(shape))


def _pad_type(op: Operation) -> list[TensorType]:
    """`padding` holds a (before, after) pair for each axis, and `value` fills them."""
    shape, padding = op.operands[0].shape, op.attrs["padding"]
    require(len(padding) == len(shape), "pad needs every axis")
    require(all(isinstance(n, Length) or n >= 0 for pair in padding for n in pair), "padding is not negative")
    return _like(op, tuple(dim + before + after for dim, (before, after) in zip(shape, padding, strict=True)))


def _broadcast_type(op: Operation) -> list[TensorType]:
    old, new = op.operands[0].shape, op.attrs["shape"]
    fits = len(old) == len(new) and all(a in (1, b) for a, b in zip(old, new, strict=True))
    require(fits, f"cannot broadcast {list(old)} to {list(new)}")
    return _like(op, new)


def _tile_type(op: Operation) -> list[TensorType]:
    shape, multiples = op.operands[0].shape, op.attrs["multiples"]
    require(len(shape) == len(multiples), "tile needs every axis")
    return _like(op, tuple(dim * count for dim, count in zip(shape, multiples, strict=True)))


def _reverse_type(op: Operation) -> list[TensorType]:
    checked_axis(op)
    return [op.operands[0].type]


def _move(name: str, *rules: Any, traits: Set[Trait], **options: Any) -> None:
    define(name, *rules, traits={Trait.MOVES, Trait.SYMBOLIC, *traits}, **options)


define(
    "const",
    lambda op: [TensorType(op.attrs["dtype"], op.attrs["value"].shape)],
    lambda op: op.attrs["value"],
    attrs={"value": required(np.ndarray), "dtype": required(np.dtype)},
)
# 0, 1, 2 and so on: the position of each element of a stream. With a fixed length it folds into a constant.
define(
    "iota",
    lambda op: [TensorType(op.attrs["dtype"], (op.attrs["length"],))],
    lambda op: np.arange(op.attrs["length"]),
    attrs={"length": required(int | Length), "dtype": required(np.dtype)},
    dialect="ext",
)
_move(
    "reshape",
    _reshape_type,
    lambda op, x: x.reshape(op.attrs["shape"]),
    _reshape_axis,
    _resize("shape"),
    attrs={"shape": required(tuple)},
    traits={Trait.VIEW, Trait.RELAYOUT},
)
_move(
    "transpose",
    _transpose_type,
    lambda op, x: x.transpose(op.attrs["perm"]),
    lambda op, operand, axis: op.attrs["perm"].index(axis),
    attrs={"perm": required(tuple)},
    traits={Trait.VIEW, Trait.RELAYOUT},
)
_move(
    "slice",
    _slice_type,
    _slice,
    _slice_axis,
    _resize("size"),
    attrs={"start": required(tuple), "size": required(tuple), "stride": required(tuple)},
    traits={Trait.VIEW, Trait.KEEPS_AXES},
)
_move(
    "concat",
    _concat_type,
    lambda op, *xs: np.concatenate(xs, op.attrs["axis"]),
    other_axes,
    attrs=AXIS,
    traits={Trait.KEEPS_AXES},
)
_move(
    "reverse",
    _reverse_type,
    lambda op, x: np.flip(x, op.attrs["axis"]),
    other_axes,
    attrs=AXIS,
    traits={Trait.VIEW, Trait.KEEPS_AXES},
)
_move(
    "pad",
    _pad_type,
    lambda op, x: np.pad(x, op.attrs["padding"], constant_values=op.attrs["value"]),
    lambda op, operand, axis: axis if op.attrs["padding"][axis] == (0, 0) else None,
    attrs={"padding": required(tuple), "value": optional(int | float, 0)},
    traits={Trait.KEEPS_AXES},
)
_move(
    "tile",
    _tile_type,
    lambda op, x: np.tile(x, op.attrs["multiples"]),
    lambda op, operand, axis: axis if op.attrs["multiples"][axis] == 1 else None,
    attrs={"multiples": required(tuple)},
    traits={Trait.REPEATS, Trait.KEEPS_AXES},
)
_move(
    "broadcast",
    _broadcast_type,
    lambda op, x: np.broadcast_to(x, op.attrs["shape"]),
    lambda op, operand, axis: axis,
    _resize("shape"),
    attrs={"shape": required(tuple)},
    traits={Trait.VIEW, Trait.REPEATS},
    dialect="ext",
)
