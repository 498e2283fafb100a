"""What a program looks like to its caller: the ports of a step, and how many ticks a call runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.ir import Array, TensorType
from midlevel_tosa.model import Port

MAX_OUTPUTS = 31  # one bit each in a step's result, beside the error bit


@dataclass(frozen=True)
class StepPort:
    """An input or output as one step sees it. An output comes on the ticks first_tick + n * period, counted from 1.

    A period of 0 says that its ticks follow no such rule, as when a program's data decide them.
    """

    port: Port
    type: TensorType
    time_axis: int | None = None
    period: int = 1
    first_tick: int = 1

    def cut(self, array: Array, start: int, stop: int) -> Array:
        """A view of these frames. Without a time axis, a value holds for all of them."""
        return array if self.time_axis is None else array[(slice(None),) * self.time_axis + (slice(start, stop),)]

    def joined(self, values: Sequence[Array]) -> Array:
        """End to end along the time axis, or else stacked on a new first axis."""
        if self.time_axis is None:
            return np.array(values, self.type.dtype).reshape(len(values), *self.type.static_shape)
        nothing = np.empty(self.type.with_dim(self.time_axis, 0).static_shape, self.type.dtype)
        return np.concatenate([nothing, *values], self.time_axis)


def frames_in(ports: Sequence[StepPort], arrays: Sequence[Array]) -> int:
    """How many frames the inputs bring. At least one of them has a time axis."""
    pairs = zip(ports, arrays, strict=True)
    counts = {port.port.name: x.shape[port.time_axis] for port, x in pairs if port.time_axis is not None}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise ValueError(f"the inputs must have the same number of frames, but {listed}")
    return int(next(iter(counts.values())))


@dataclass(frozen=True)
class Pacing:
    """How the calls of `step` and `flush` turn into ticks. By default a step is one tick, and a flush is none.

    The outputs of one call's ticks are put end to end along their time axes.
    """

    frames: int = 1
    """A step runs one tick for each of this many frames along its inputs' time axes."""
    drains: bool = False
    """Whether a tick can ask for another to follow at once. That one brings no new frame."""
    flushes: bool = False
    """Whether a flush runs ticks, until one gives an output or asks for no more. Then a tick takes one more argument,
    which says whether it has a frame."""
    masked: tuple[int, ...] = ()
    """The outputs that come with a boolean for each of their frames, which says whether it exists."""
    max_frames: int = 0
    """If not 0, a step that takes the stream past this many frames reports an error."""
    any_count: bool = False
    """Whether a call may bring fewer than `frames`. Later calls then start on any frame, and the outputs' ports have
    room for that."""
