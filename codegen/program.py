"""A whole model in the loop IR: what the printers turn into files."""

from dataclasses import dataclass, field

from codegen.loops.function import Function
from codegen.targets import Target
from midlevel_tosa.ir import Array, DType
from reactive.machine import StepPort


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


@dataclass
class Program:
    name: str
    target: Target
    inputs: list[StepPort]
    outputs: list[StepPort]
    fields: list[Field]
    state_bytes: int
    scratch_bytes: int
    constants: list[Constant]
    kernels: list[Function]
    """Private functions, each before its callers."""
    entries: list[Function]
    """NAME_reset, NAME_step, NAME_flush and NAME_frames."""
    arena: list[Allocation] = field(default_factory=list)

    @property
    def arena_peak(self) -> list[Allocation]:
        """The buffers alive when they cover the most bytes."""
        moments = sorted({item.first for item in self.arena})
        alive = ([item for item in self.arena if item.first <= moment <= item.last] for moment in moments)
        return max(alive, key=_covered, default=[])

    weights_section: str = ""
    """The linker section of the constants, if not the compiler's own."""

    @property
    def weight_bytes(self) -> int:
        return sum(constant.data.nbytes for constant in self.constants)


def _covered(allocations: list[Allocation]) -> int:
    """A result may lie over its operand, and those bytes count once."""
    total = end = 0
    for item in sorted(allocations, key=lambda item: item.offset):
        total += max(item.offset + item.nbytes - max(item.offset, end), 0)
        end = max(end, item.offset + item.nbytes)
    return total
