"""Operators that combine the elements along one axis. All but `argmax` keep the rank."""

from collections.abc import Callable
from typing import Any

import numpy as np

from midlevel_tosa.composer import Composer
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I32, Array, Operation, TensorType, Value
from midlevel_tosa.ops.definition import define
from midlevel_tosa.ops.layout import AXIS, checked_axis, other_axes
from midlevel_tosa.ops.traits import Trait

MASKED = -5000.0
"""A softmax's score below this counts as minus infinity. The mildest mask in use is -10000."""


def _checked(op: Operation, kinds: str) -> int:
    axis, x = checked_axis(op), op.operands[0]
    require(x.dtype.kind in kinds, f"{op.name} cannot take {x.dtype}")
    require(x.shape[axis] != 0, f"{op.name} cannot work along an empty axis")
    return axis


def _reduction(
    name: str, kinds: str, function: Callable[..., Any], combiner: str, *traits: Trait, **options: Any
) -> None:
    def evaluate(op: Operation, x: Array) -> Any:
        return function(x.astype(np.float64) if x.dtype.kind == "f" else x, op.attrs["axis"], keepdims=True)

    def infer(op: Operation) -> list[TensorType]:
        return [op.operands[0].type.with_dim(_checked(op, kinds), 1)]

    define(
        name, infer, evaluate, other_axes, attrs=AXIS, traits={Trait.REDUCTION, *traits}, combiner=combiner, **options
    )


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


def _mean(b: Composer, op: Operation, x: Value) -> Value:
    axis = op.attrs["axis"]
    return b.mul(b.op("reduce_sum", x, axis=axis), 1 / x.type.static_shape[axis])


_reduction("reduce_sum", "fiu", np.sum, "add", Trait.SYMBOLIC)
_reduction("reduce_product", "fiu", np.prod, "mul", Trait.SYMBOLIC)
_reduction("reduce_max", "fiu", np.max, "maximum", Trait.COMPARES, Trait.SELECTS, Trait.SYMBOLIC)
_reduction("reduce_min", "fiu", np.min, "minimum", Trait.COMPARES, Trait.SELECTS, Trait.SYMBOLIC)
_reduction("reduce_all", "b", np.all, "logical_and")
_reduction("reduce_any", "b", np.any, "logical_or")
_reduction("reduce_mean", "f", np.mean, "add", dialect="ext", expansion=_mean)
define(
    "argmax",
    _argmax_type,
    lambda op, x: np.argmax(x, op.attrs["axis"]),
    _argmax_axis,
    attrs=AXIS,
    traits={Trait.COMPARES},
)
define("softmax", _softmax_type, _softmax, other_axes, attrs=AXIS, traits={Trait.KEEPS_AXES, Trait.GATE}, dialect="ext")
