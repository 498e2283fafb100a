"""One definition per operator. Importing this package registers them all."""

from midlevel_tosa.ops import (
    contraction,
    control,
    custom,
    fixed_fourier,
    fourier,
    indexing,
    layout,
    pointwise,
    pooling,
    reduction,
    sorting,
)
from midlevel_tosa.ops.attributes import optional, required
from midlevel_tosa.ops.definition import OpDef, behind_views, define, definition, has, maker
from midlevel_tosa.ops.rules import Rules
from midlevel_tosa.ops.traits import Trait

__all__ = [
    "OpDef",
    "Rules",
    "Trait",
    "behind_views",
    "contraction",
    "control",
    "custom",
    "define",
    "definition",
    "fixed_fourier",
    "fourier",
    "has",
    "indexing",
    "layout",
    "maker",
    "optional",
    "pointwise",
    "pooling",
    "reduction",
    "required",
    "sorting",
]
