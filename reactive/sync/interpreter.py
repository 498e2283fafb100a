"""Runs reactive functions on NumPy arrays. An absent value is poison: computing with it is an error."""

from collections.abc import Iterable, Sequence

import numpy as np

from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import Array, Operation, Value
from midlevel_tosa.verifier import VerificationError
from reactive.lus import Program
from reactive.lus.interpreter import Paced
from reactive.machine import Slot
from reactive.sync.ir import WRITES, Func, Instance


class Automaton:
    """One running instance of a function."""

    def __init__(self, func: Func) -> None:
        self.func, self.counter = func, 0
        self.variables: dict[Slot, Array | None] = {slot: slot.initial for slot in func.blocks[0].carried}
        self.instances: dict[Instance, Automaton] = {}

    def resume(self, inputs: Sequence[Array]) -> tuple[dict[int, list[Array]], bool]:
        """Runs until the next tick. Gives the operands of each output, and whether another tick was asked for."""
        block, outputs, again = self.func.blocks[self.counter], {}, False
        values = {argument: self.variables[slot] for slot, argument in block.carried.items()}
        for op in block.body:
            if not all(bool(*_present(op, [condition], values)) == on for condition, on in block.guard(op)):
                values.update(dict.fromkeys(op.results, values[op.operands[0]] if op.name in WRITES else None))
            elif op.name == "sync.input":
                values[op.result] = np.array(inputs[op.attrs["index"]])
            elif op.name == "sync.output":
                outputs[op.attrs["index"]] = _present(op, op.operands, values)
            elif op.name == "sync.again":
                again = bool(*_present(op, op.operands, values))
            else:
                values.update(zip(op.results, self._evaluate(op, values), strict=True))
        self.variables = {slot: values[version] for slot, version in block.leaving.items()}
        self.counter = self.func.after(self.counter)
        return outputs, again

    def _evaluate(self, op: Operation, values: dict[Value, Array | None]) -> Sequence[Array | None]:
        if op.name == "sync.undef":
            return [None]
        if op.name == "sync.merge":
            chosen = 1 if bool(*_present(op, op.operands[:1], values)) else 2
            return _present(op, [op.operands[chosen]], values)
        operands = _present(op, op.operands[op.name == "sync.assign" :], values)
        if op.name in ("sync.read", "sync.assign"):
            return operands
        if op.name == "sync.push":
            ring, chunk, place = operands[0].copy(), operands[1], int(operands[2])
            ring[place : place + len(chunk)] = chunk
            return [ring]
        if op.name != "sync.inst":
            return evaluate(op, operands)
        instance = op.attrs["instance"]
        if (op.attrs["restart"] and operands.pop()) or instance not in self.instances:
            self.instances[instance] = Automaton(instance.func)
        outputs, _ = self.instances[instance].resume(operands)
        return [outputs[index][0] for index in range(len(op.results))]


def _present(op: Operation, operands: Iterable[Value], values: dict[Value, Array | None]) -> list[Array]:
    arrays = []
    for operand in operands:
        if (array := values[operand]) is None:
            raise VerificationError(f"{op} uses {operand}, which is absent")
        arrays.append(array)
    return arrays


class SyncInterpreter(Paced):
    """The meaning of `main`, behind the ports of the program that it came from."""

    def __init__(self, main: Func, program: Program) -> None:
        super().__init__(program.inputs, program.outputs, program.pacing)
        self._main = main
        self.reset()

    def reset(self) -> None:
        self._automaton = Automaton(self._main)

    def tick(self, arguments: Sequence[Array]) -> tuple[list[Array | None], bool]:
        written, again = self._automaton.resume(arguments)
        outputs: list[Array | None] = [None] * len(self._main.outputs)
        for index, (value, *mask) in written.items():
            outputs[index] = self._existing(index, value, *mask) if mask else np.array(value)
        return outputs, again
