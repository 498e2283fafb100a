"""What the streaming pass knows of each tensor of the model: when its elements exist, and the lus value with them."""

from dataclasses import dataclass
from typing import TypeAlias

from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import Value


@dataclass(frozen=True)
class Static:
    """Known before the first frame. `value` is the whole tensor, on every tick."""

    value: Value


@dataclass(frozen=True)
class Stream:
    """Element n along `axis` exists on tick offset + n * period of its window, counted from 0.

    `value` holds that element, and has length 1 along the axis. The model's tensor has `length` there.
    """

    value: Value
    axis: int
    length: Dim
    period: int = 1
    offset: int = 0

    @property
    def timing(self) -> tuple[Dim, int, int]:
        return self.length, self.period, self.offset


@dataclass(frozen=True)
class Final:
    """Known when the window ends. `value` is the whole tensor, on that tick.

    Without a window, any tick may be the last, so it exists on each and answers for the frames so far.
    """

    value: Value


Label: TypeAlias = Static | Stream | Final
