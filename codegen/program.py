"""A whole model in the loop IR: what the printers turn into files."""

from dataclasses import dataclass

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
    weights_section: str = ""
    """The linker section of the constants, if not the compiler's own."""

    @property
    def weight_bytes(self) -> int:
        return sum(constant.data.nbytes for constant in self.constants)
