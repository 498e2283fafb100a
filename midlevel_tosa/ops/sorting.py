"""Ranks the elements along the last axis."""

import numpy as np

from midlevel_tosa.errors import require
from midlevel_tosa.ir import I32, Array, Operation, TensorType
from midlevel_tosa.ops.attributes import optional, required
from midlevel_tosa.ops.definition import define
from midlevel_tosa.ops.fourier import leading_axes
from midlevel_tosa.ops.traits import Trait


def _top_k_type(op: Operation) -> list[TensorType]:
    """The positions of the `k` largest elements, from the largest; or of the smallest, from the smallest.

    Equal elements keep their order, and NaN counts as larger than every number.
    """
    x, k = op.operands[0], op.attrs["k"]
    require(x.rank and x.dtype.kind in "fiu", f"cannot rank {x.type}")
    require(isinstance(x.shape[-1], int) and 0 <= k <= x.shape[-1], f"cannot take {k} of {x.shape[-1]} elements")
    return [TensorType(I32, (*x.shape[:-1], k))]


def _top_k(op: Operation, x: Array) -> Array:
    if not op.attrs["largest"]:
        return np.argsort(x, kind="stable")[..., : op.attrs["k"]]
    from_end = np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    return np.asarray(x.shape[-1] - 1 - from_end[..., : op.attrs["k"]])


define(
    "top_k",
    _top_k_type,
    _top_k,
    leading_axes,
    attrs={"k": required(int), "largest": optional(bool, True)},
    traits={Trait.COMPARES},
    dialect="ext",
)
