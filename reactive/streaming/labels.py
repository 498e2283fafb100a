"""What the streaming pass knows of each tensor of the model: when its elements exist, and the lus value with them.

In `dense(mean(conv(x, weights)))`, the weights are Static, x and the convolution are Streams, and the mean and the
dense layer are Final. Under --hop, x and the convolution are Shared instead.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import Array, Value
from reactive.streaming.ticks import Arrival, Ticks


@dataclass(frozen=True)
class Static:
    """Known before the first frame. `value` is the whole tensor, on every tick."""

    value: Value


@dataclass(frozen=True, eq=False)
class Stream:
    """Arrives a chunk at a time along `axis`, where the model's tensor has `length`. `value` is the chunk.

    `prefix` holds any constant elements before the first chunk, such as left padding, with time on axis 0. They take
    no ticks: a ring buffer starts out with them. The arrival's skip is then minus their number.
    """

    value: Value
    axis: int
    length: Dim
    arrival: Arrival
    prefix: Array | None = None


@dataclass(frozen=True)
class Final:
    """Known as a whole. `value` is the tensor, on `ticks`: within a window, that is one tick.

    Without a window, any frame may be the last, so it comes again and again and answers for the frames so far.
    """

    value: Value
    ticks: Ticks


@dataclass(frozen=True, eq=False)
class Shared:
    """One of overlapping windows, of `size` elements each, whose middle parts all lie in one endless stream.

    For i in `inner`, element i of window j is element j * advance + (i - inner.start) * spacing of the stream. The
    elements before and after `inner` are `left` and `right`, which exist on the window's last tick.
    """

    stream: Stream
    size: int
    inner: range
    advance: int
    spacing: int = 1
    left: Value | None = None
    right: Value | None = None

    @property
    def value(self) -> Value:
        return self.stream.value

    @property
    def axis(self) -> int:
        return self.stream.axis


Label: TypeAlias = Static | Stream | Final | Shared


def time_axis(operands: list[Label]) -> int | None:
    """The first operand's, if it comes over time and all the others are static."""
    x, *rest = operands
    return x.axis if isinstance(x, Stream | Shared) and all(isinstance(other, Static) for other in rest) else None


def first_stream(operands: list[Label]) -> Stream | None:
    """The first operand, if it is a stream and all the others are static. Under --hop there is none."""
    return operands[0] if isinstance(operands[0], Stream) and time_axis(operands) is not None else None


def prefix_of(b: Builder, x: Stream) -> Value:
    """The prefix as a constant, with its axes in the stream's order."""
    assert x.prefix is not None
    return b.const(np.moveaxis(x.prefix, 0, x.axis))


def as_prefix(constant: Value, axis: int) -> Array:
    """A value that is made from constants alone, with its time axis first."""
    # The builder leaves an operation unfolded if its result is much larger than its operands.
    array = constant.constant
    if array is None:
        assert constant.op
        (array,) = evaluate(constant.op, [as_prefix(operand, 0) for operand in constant.op.operands])
    return np.moveaxis(array, axis, 0) if axis else array
