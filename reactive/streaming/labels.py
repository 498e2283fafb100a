"""What the streaming pass knows of each tensor of the model: when its elements exist, and the lus value with them."""

from dataclasses import dataclass
from typing import TypeAlias

from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import Array, Value
from reactive.streaming.timing import Beat, Timing


@dataclass(frozen=True)
class Static:
    """Known before the first frame. `value` is the whole tensor, on every tick."""

    value: Value


@dataclass(frozen=True, eq=False)
class Stream:
    """Arrives a chunk at a time along `axis`, where the model's tensor has `length`. `value` is the chunk.

    With a negative skip, the elements before the first chunk are the constant `head`, which has time on axis 0.
    """

    value: Value
    axis: int
    length: Dim
    timing: Timing
    head: Array | None = None


@dataclass(frozen=True)
class Final:
    """Known as a whole. `value` is the tensor, on the one tick of the window that `beat` names.

    Without a window, any frame may be the last, so it comes again and again and answers for the frames so far.
    """

    value: Value
    beat: Beat


Label: TypeAlias = Static | Stream | Final
