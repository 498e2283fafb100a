"""What a program looks like to its caller: the ports of a step, and how many ticks a call runs."""

from dataclasses import dataclass

from midlevel_tosa.ir import TensorType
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
