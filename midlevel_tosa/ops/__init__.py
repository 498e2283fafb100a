"""One definition per operator. Importing this package registers them all."""

from midlevel_tosa.ops import contraction, control, indexing, layout, pointwise, pooling, reduction
from midlevel_tosa.ops.definition import OpDef, define, definition

__all__ = [
    "OpDef",
    "contraction",
    "control",
    "define",
    "definition",
    "indexing",
    "layout",
    "pointwise",
    "pooling",
    "reduction",
]
