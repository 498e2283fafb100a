"""Pooling. Padding takes no part: it never wins a maximum, and an average does not count it."""

from functools import reduce
from typing import Any

import numpy as np

from midlevel_tosa.errors import require
from midlevel_tosa.ir import Array, DType, Operation, TensorType
from midlevel_tosa.ops.attributes import required
from midlevel_tosa.ops.definition import define
from midlevel_tosa.ops.receptive_field import SLIDING_ATTRS, output_image, sliding_axis, taps
from midlevel_tosa.ops.traits import Trait


def lowest(dtype: DType) -> float:
    return -np.inf if dtype.kind == "f" else int(np.iinfo(dtype).min)


def _pool_type(op: Operation) -> list[TensorType]:
    x = op.operands[0]
    require(x.dtype.kind in "fiu", f"{op.name} cannot take {x.dtype}")
    return [TensorType(x.dtype, (*output_image(op), x.shape[3]))]


def _max_pool(op: Operation, x: Array) -> Any:
    return reduce(np.maximum, (image for _, _, image in taps(op, x, lowest(x.dtype))))


def _average_pool(op: Operation, x: Array) -> Any:
    """Integers round to the nearest, halves away from zero."""
    wide = x.astype(np.float64 if x.dtype.kind == "f" else np.int64)
    total = sum(image for _, _, image in taps(op, wide, 0))
    count = np.maximum(sum(image for _, _, image in taps(op, np.ones_like(wide[:1, :, :, :1]), 0)), 1)
    return total / count if x.dtype.kind == "f" else np.sign(total) * ((np.abs(total) + count // 2) // count)


_ATTRS, _TRAITS = SLIDING_ATTRS | {"kernel": required(tuple)}, {Trait.IMAGE, Trait.SLIDING}
define(
    "max_pool2d",
    _pool_type,
    _max_pool,
    sliding_axis,
    attrs=_ATTRS,
    traits=_TRAITS | {Trait.COMPARES, Trait.SELECTS},
    pad_value=lambda op: lowest(op.result.dtype),
)
define("avg_pool2d", _pool_type, _average_pool, sliding_axis, attrs=_ATTRS, traits=_TRAITS)
