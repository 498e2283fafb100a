"""The step machine, which code generation consumes. `lowering.to_machine` makes one from a lus program."""

from reactive.lus import Pacing, StepPort
from reactive.machine.ir import Guard, Machine, Slot

__all__ = ["Guard", "Machine", "Pacing", "Slot", "StepPort"]
