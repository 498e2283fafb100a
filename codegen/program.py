"""A whole model in the loop IR: what the printers turn into files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from codegen.loops.function import Call, Function
from codegen.policy import Policy
from codegen.targets.description import Target
from codegen.tasks.tree import Rows
from codegen.tasks.views import View
from midlevel_tosa.errors import Location
from midlevel_tosa.ir import Array, DType, Operation, TensorType, types_of
from reactive.machine import StepPort

FILE_BYTES, _MIN_MOVED_BYTES = 16 << 20, 16 << 10
# port_join, pthread_join, pthread_cond_wait, sem_wait and the like are taken.
_THREAD_LIBRARIES = re.compile(r"port|pthread(_\w+)?|sem|thrd|cnd")


@dataclass(frozen=True)
class Field:
    """An array in the state structure."""

    name: str
    dtype: DType
    count: int
    offset: int


@dataclass(frozen=True)
class Constant:
    name: str
    data: Array
    alignment: int
    comment: str


@dataclass(frozen=True)
class Allocation:
    """A buffer in the arena, alive from `first` to `last` in program order. `role` is "result" or "workspace"."""

    layer: str
    role: str
    offset: int
    nbytes: int
    first: int
    last: int


@dataclass(frozen=True, eq=False)
class Site:
    """A place in `Program.stepping` that calls a kernel. Its costs are those of one call."""

    call: Call
    location: Location
    arguments: list[View]
    macs: int
    nbytes: int
    """The least that it must read and write: each element of its operands, weights and results once."""
    is_float: bool
    candidates: dict[str, list[str]] = field(default_factory=dict)
    """What its kernel could choose among, by key. The cost model's choice comes first."""
    rows: Rows | None = None
    """If it works on a block of frames. Its costs are those of a full one."""


@dataclass(frozen=True)
class Spread:
    """What spreading the work over steps achieved. Costs are the cost model's instructions, for a cycle of steps."""

    delay: int
    before: list[int]
    after: list[int]


@dataclass(frozen=True)
class ScheduledJob:
    """A job in a thread's schedule, with its latest start and end in the cost model's instructions."""

    name: str
    start: int
    end: int


@dataclass(frozen=True)
class External:
    """A function that the user defines.

    It takes a pointer to each input, then to each output, then its attributes and their size if it has any.
    """

    name: str
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    has_attributes: bool


@dataclass
class Offload:
    """One call of an OpenCL kernel, which has a kernel object and buffers of its own."""

    op: Operation
    function: External
    """What the step calls. It takes the state's runtime field before the inputs."""
    constant: Sequence[bool]
    """For each input, whether it is the same on every tick."""
    queue: int = 0

    @staticmethod
    def of(op: Operation, symbol: str, constant: Sequence[bool]) -> "Offload":
        return Offload(op, External(symbol, tuple(types_of(op.operands)), tuple(types_of(op.results)), False), constant)


@dataclass
class Program:
    name: str
    target: Target
    policy: Policy
    inputs: list[StepPort]
    outputs: list[StepPort]
    fields: list[Field]
    state_bytes: int
    scratch_bytes: int
    constants: list[Constant]
    kernels: list[Function]
    """Private functions, each before its callers."""
    entries: list[Function]
    """NAME_reset, NAME_step, NAME_flush, NAME_frames, and those that options add."""
    arena: list[Allocation] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    functions: list[External] = field(default_factory=list)
    """Those that the user defines."""
    weights_section: str = ""
    """The linker section of the constants, if not the compiler's own."""
    spread: Spread | None = None
    schedule: list[list[ScheduledJob]] = field(default_factory=list)
    """With several threads: the jobs of each, in order."""
    offloads: list[Offload] = field(default_factory=list)
    """The calls of OpenCL kernels."""
    max_frames: int = 0
    """If not 0, a step that takes the stream past this many frames reports an error."""
    max_step_frames: int = 0
    """If not 0, it has NAME_step_frames, which takes up to this many frames."""
    block_ticks: int = 0
    """If a step runs its frames layer by layer: the most ticks that go together."""
    has_main_loop: bool = False
    """Whether it has NAME_run."""
    runtime_field: str = ""
    """If the program has NAME_open: the field of the state that it sets."""
    weight_files: list[list[Constant]] = field(default_factory=list)
    """The constants that are defined in files of their own, which are compiled one by one."""
    striped: list[list[Location]] = field(default_factory=list)
    """The layers of each loop that runs them in stripes of rows."""
    saving_workspace: list[Location] = field(default_factory=list)
    """The layers that got less workspace than the policy allows, to fit the arena."""
    fitted_cost: int = 0
    """Where the policy limits the arena: of a tick, by the cost model."""

    def split_weights(self) -> None:
        """Compilers take some twenty times a file's weights in memory, so a large model's go into several."""
        room = 0
        for constant in self.constants if self.weight_bytes > 2 * FILE_BYTES else []:
            if constant.data.nbytes >= _MIN_MOVED_BYTES:
                if constant.data.nbytes > room:
                    self.weight_files.append([])
                    room = FILE_BYTES
                self.weight_files[-1].append(constant)
                room -= constant.data.nbytes

    @property
    def stepping(self) -> Function:
        """The public function that calls a step's kernels."""
        name = f"{self.name}_step_frames" if self.max_step_frames else f"{self.name}_step"
        return next(entry for entry in self.entries if entry.name == name)

    @property
    def arena_peak(self) -> list[Allocation]:
        """The buffers alive when they cover the most bytes."""
        rows = sorted((item.offset, item.nbytes, item.first, item.last) for item in self.arena)
        starts, sizes, firsts, lasts = np.array(rows, np.int64).reshape(-1, 4).T.copy()

        def covered(moment: int) -> int:
            alive = (firsts <= moment) & (moment <= lasts)
            return _covered(starts[alive], starts[alive] + sizes[alive])

        peak = max(sorted({item.first for item in self.arena}), key=covered, default=0)
        return [item for item in self.arena if item.first <= peak <= item.last]

    @property
    def candidates(self) -> dict[str, list[str]]:
        return {key: names for site in self.sites for key, names in site.candidates.items()}

    @property
    def external(self) -> dict[str, Constant]:
        return {constant.name: constant for constants in self.weight_files for constant in constants}

    @property
    def weight_bytes(self) -> int:
        return sum(constant.data.nbytes for constant in self.constants)


def hook_prefix(name: str) -> str:
    """Starts the private functions by which a step forks, joins, waits and signals."""
    return f"{name}_runtime" if _THREAD_LIBRARIES.fullmatch(name) else name


def _covered(starts: Array, ends: Array) -> int:
    """Bytes in ranges that are sorted by start. A result may lie over its operand, and those bytes count once."""
    reached = np.maximum.accumulate(np.append(0, ends))[:-1]
    return int(np.maximum(ends - np.maximum(starts, reached), 0).sum())
