"""What the passes leave."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from codegen.program import Program
from codegen.targets.description import Target
from converter.pipeline.soft_floats import soft_float_warnings
from midlevel_tosa.model import Model
from reactive import lus
from reactive.machine import Machine
from reactive.quantizing import Integer
from reactive.streaming import Mode, Streamed
from reactive.work import Work, work_of


@dataclass(frozen=True)
class Quantized:
    """What --quantize made of a model."""

    integer: Integer
    float_program: lus.Program
    snr: dict[str, float]
    """Of each output that was a float, in dB, on the calibration data."""
    ticks: int
    """Of that data."""
    ranges_file: bytes
    notes: list[str]
    warnings: list[str]
    mode: str
    """As --quantize gave it."""

    @property
    def program(self) -> lus.Program:
        return self.integer.program


@dataclass(frozen=True)
class Compiled:
    """The model at each level."""

    model: Model
    streamed: Streamed
    machine: Machine
    program: Program
    target: Target
    imported: Model | None = None
    """Before any pass, with its layers' results."""
    narrowed: int = 0
    """How many layers have their weights in fewer bits than the source's."""
    half_weights: bool = False
    """Whether weights that float16 holds are stored so."""
    quantized: Quantized | None = None
    quantized_imports: Mapping[str, Quantized] = field(default_factory=dict)
    """Those of a Lustre program, by their names in it."""
    shifting: Streamed | None = None
    """If caches became ring buffers: the nodes from before, for a budget that those miss."""

    @property
    def warnings(self) -> list[str]:
        plan = self.streamed.plan
        slow = soft_float_warnings(self.machine.step, self.target, plan.mode == Mode.PROGRAM)
        return [*self.model.warnings, *self.streamed.program.warnings, *plan.warnings, *slow]

    @property
    def dropped_outputs(self) -> set[str]:
        """The source model's outputs that --only has left out."""
        source = self.imported or self.model
        return {*source.omitted.values(), *(x.name for x in source.outputs)} - {x.name for x in self.model.outputs}

    @cached_property
    def work(self) -> Work:
        return work_of(self.machine, self.streamed.plan)
