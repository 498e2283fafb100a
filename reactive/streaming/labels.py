"""What the streaming pass knows of each tensor of the model: when its elements exist, and the lus value with them."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.interpreter import evaluate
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


def head_of(b: Builder, x: Stream) -> Value:
    """The head as a constant, with its axes in the stream's order."""
    assert x.head is not None
    return b.const(np.moveaxis(x.head, 0, x.axis))


def as_head(constant: Value, axis: int) -> Array:
    """A value that is made from constants alone, with its time axis first."""
    # The builder leaves an operation unfolded if its result is much larger than its operands.
    array = constant.constant
    if array is None:
        assert constant.op
        (array,) = evaluate(constant.op, [as_head(operand, 0) for operand in constant.op.operands])
    return np.moveaxis(array, axis, 0) if axis else array
