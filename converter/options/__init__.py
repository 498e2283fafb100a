"""The options of a conversion. This package loads nothing of the compiler, so that `--help` starts at once."""

from converter.options.kinds import (
    Link,
    UsageError,
    identifier,
    parse_fixed,
    parse_input_shapes,
    parse_size,
    parse_states,
    parse_time_axes,
)
from converter.options.schema import SCHEMA, Conflict, Option, Options, Place

__all__ = [
    "SCHEMA",
    "Conflict",
    "Link",
    "Option",
    "Options",
    "Place",
    "UsageError",
    "identifier",
    "parse_fixed",
    "parse_input_shapes",
    "parse_size",
    "parse_states",
    "parse_time_axes",
]
