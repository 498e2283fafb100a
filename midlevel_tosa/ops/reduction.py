"""Operators that combine the elements along one axis. All but `argmax` keep the rank."""

from collections.abc import Callable
from typing import Any

import numpy as np

from midlevel_tosa.errors import require
from midlevel_tosa.ir import I32, Array, Operation, TensorType
from midlevel_tosa.ops.definition import define
from midlevel_tosa.ops.layout import checked_axis, other_axes


def _checked(op: Operation, kinds: str) -> int:
    axis, x = checked_axis(op), op.operands[0]
    require(x.dtype.kind in kinds, f"{op.name} cannot take {x.dtype}")
    require(x.shape[axis] != 0, f"{op.name} cannot work along an empty axis")
    return axis


def _reduction(name: str, kinds: str, function: Callable[..., Any], **options: Any) -> None:
    def evaluate(op: Operation, x: Array) -> Any:
        return function(x.astype(np.float64) if x.dtype.kind == "f" else x, op.attrs["axis"], keepdims=True)

    define(name, lambda op: [op.operands[0].type.with_dim(_checked(op, kinds), 1)], evaluate, other_axes, **options)


def _argmax_type(op: Operation) -> list[TensorType]:
    """The first of equal maxima wins."""
    axis, shape = _checked(op, "fiu"), op.operands[0].shape
    return [TensorType(I32, shape[:axis] + shape[axis + 1 :])]


def _argmax_axis(op: Operation, operand: int, axis: int) -> int | None:
    return None if axis == op.attrs["axis"] else axis - int(axis > op.attrs["axis"])


def _softmax_type(op: Operation) -> list[TensorType]:
    _checked(op, "f")
    return [op.operands[0].type]


def _softmax(op: Operation, x: Array) -> Any:
    powers = np.exp(x.astype(np.float64) - x.max(op.attrs["axis"], keepdims=True))
    return powers / powers.sum(op.attrs["axis"], keepdims=True)


_reduction("reduce_sum", "fiu", np.sum, symbolic=True)
_reduction("reduce_product", "fiu", np.prod, symbolic=True)
_reduction("reduce_max", "fiu", np.max, symbolic=True)
_reduction("reduce_min", "fiu", np.min, symbolic=True)
_reduction("reduce_all", "b", np.all)
_reduction("reduce_any", "b", np.any)
_reduction("reduce_mean", "f", np.mean, dialect="ext")
define("argmax", _argmax_type, lambda op, x: np.argmax(x, op.attrs["axis"]), _argmax_axis)
define("softmax", _softmax_type, _softmax, other_axes, dialect="ext")
