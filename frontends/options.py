"""What the user may say about a model's inputs, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from midlevel_tosa.ir import Array


@dataclass(frozen=True)
class ImportOptions:
    input_shapes: dict[str, tuple[int | str, ...]] = field(default_factory=dict)
    """--input-shape. "T" marks the unbounded dimension."""
    fixed: dict[str, Array | float | int] = field(default_factory=dict)
    """--fix. These inputs become constants and leave the interface."""
    streaming: bool = False
    time_axes: dict[str | None, int] = field(default_factory=dict)
    """--time-axis. The key None stands for any input."""
    state_inputs: tuple[str, ...] = ()
    """The inputs that --state feeds. Their free dimensions are 1."""
    state_outputs: tuple[str, ...] = ()
    """The outputs that --state feeds back."""
    no_state: bool = False
    only: tuple[str, ...] = ()
    """--only. An importer may leave out the other outputs."""
    allow_code: bool = False
    """--allow-code. Whether code that the file holds may run."""
    custom_objects: tuple[str | Mapping[str, object], ...] = ()
    """--custom-objects. Python files or module names that define custom layers, or those objects by name."""
    signature: str | None = None
    """--signature. Which function of a TFLite file or a SavedModel to import."""
