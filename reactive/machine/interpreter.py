"""Runs machines tick by tick on NumPy arrays. An absent output is None."""

from collections.abc import Sequence

import numpy as np

from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import Array
from reactive.lus.interpreter import Paced, bound, holds
from reactive.machine.ir import Machine


class MachineInterpreter(Paced):
    """The meaning of a machine, which generated code has to keep."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.inputs, machine.outputs, machine.pacing)
        self._machine = machine
        self.reset()

    def reset(self) -> None:
        self._slots = {slot: slot.initial for slot in self._machine.slots}

    def tick(self, arguments: Sequence[Array]) -> tuple[list[Array | None], bool]:
        values, again = bound(self._machine.step.arguments, arguments), False
        outputs: list[Array | None] = [None] * len(self._machine.outputs)
        for op in self._machine.step.ops:
            if not holds(self._machine.guard(op), values):
                continue
            if op.name == "step.load":
                values[op.result] = self._slots[op.attrs["slot"]]
            elif op.name == "step.store":
                self._slots[op.attrs["slot"]] = values[op.operands[0]]
            elif op.name == "step.output":
                index, (value, *mask) = op.attrs["index"], (np.array(values[operand]) for operand in op.operands)
                outputs[index] = self._existing(index, value, *mask) if mask else value
            elif op.name == "step.push":
                chunk, place = (values[operand] for operand in op.operands)
                ring = self._slots[op.attrs["slot"]].copy()
                ring[int(place) : int(place) + len(chunk)] = chunk
                self._slots[op.attrs["slot"]] = ring
            elif op.name == "step.again":
                again = bool(values[op.operands[0]])
            elif op.name == "step.merge":
                values[op.result] = values[op.operands[1 if values[op.operands[0]] else 2]]
            else:
                values.update(zip(op.results, evaluate(op, [values[operand] for operand in op.operands]), strict=True))
        return outputs, again
