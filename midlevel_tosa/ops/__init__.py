"""One definition per operator. Importing this package registers them all."""

from midlevel_tosa.ops import (
    contraction,
    control,
    custom,
    fourier,
    indexing,
    layout,
    pointwise,
    pooling,
    reduction,
    sorting,
)
from midlevel_tosa.ops.definition import OpDef, define, definition

__all__ = [
    "OpDef",
    "contraction",
    "control",
    "custom",
    "define",
    "definition",
    "fourier",
    "indexing",
    "layout",
    "pointwise",
    "pooling",
    "reduction",
    "sorting",
]
