"""What the user asks of the streaming pass, and what it reports."""

from dataclasses import dataclass, field
from enum import Enum

from reactive.lus import Program


@dataclass(frozen=True)
class StreamOptions:
    streaming: bool = False
    time_axes: dict[str | None, int] = field(default_factory=dict)
    """By input name. The key None stands for the first input, and those that share its time axis."""
    states: tuple[tuple[str, str], ...] = ()
    """(input, output) names."""
    detect_state: bool = True
    knows_pairs: bool = False
    """Whether detection has been done, and `states` holds all that it found."""
    hop: int | None = None
    continuous: bool = False
    frames_per_step: int = 1
    reset_each_window: bool = False
    max_context: int | None = None
    compensates: bool = True
    """Whether a long float sum makes up for its rounding errors. One that will be quantized has no need to."""


class Mode(Enum):
    """What the steps compute, put end to end."""

    UNBOUNDED = "unbounded"
    """The model on the whole stream since reset. An output without a time axis answers for the frames so far."""
    WINDOWS = "windows"
    """The model on each window of frames, back to back."""
    HOPS = "hops"
    """The model on the window that starts at every `hop`-th frame."""
    CONTINUOUS = "continuous"
    """As UNBOUNDED, for a model whose file has a fixed length."""
    STATE_IO = "state_io"
    """One call of the model per step, with its state outputs fed back."""
    ONE_CALL = "one_call"
    """One call of the model per step."""
    PROGRAM = "program"
    """One tick of a Lustre program per step."""

    @property
    def by_frame(self) -> bool:
        """Whether a step takes frames of a sequence, and not all that one call of the source takes."""
        return self not in (Mode.STATE_IO, Mode.ONE_CALL, Mode.PROGRAM)


@dataclass
class Plan:
    mode: Mode
    window: int | None = None
    """The model's fixed length."""
    hop: int | None = None
    """With HOPS only."""
    max_context: int | None = None
    """How many frames attention keeps, where it would otherwise reach further back."""
    exact_frames: int | None = None
    """After so many frames of a stream or a window, --max-context makes the steps differ, or the stored masks end."""
    compensates: bool = True
    drain: int = 0
    """How many ticks without input follow the last frame of a window or a stream."""
    time_axes: dict[str, int] = field(default_factory=dict)
    """By input name. With STATE_IO, only axes that are unbounded in the source."""
    state_pairs: list[tuple[str, str]] = field(default_factory=list)
    """(input, output) names. With UNBOUNDED, the source's one call on the whole stream gets zeros for these."""
    dropped_pairs: list[tuple[str, str]] = field(default_factory=list)
    """Those of the source that no output of --only needs."""
    caches: dict[str, int] = field(default_factory=dict)
    """The inputs that hold all the frames so far, with their time axes. Those that are not state give the new ones."""
    state_reasons: dict[str, str] = field(default_factory=dict)
    """By input name, for the pairs that were detected: the evidence."""
    is_time_detected: bool = False
    """Whether the time axis was chosen among fixed axes."""
    notes: list[str] = field(default_factory=list)
    """What the user should be told, apart from the model's own notes."""
    warnings: list[str] = field(default_factory=list)
    """What was guessed, or is likely to surprise. --strict fails on these."""


@dataclass(frozen=True)
class Streamed:
    program: Program
    plan: Plan
