"""Runs programs and machines tick by tick on NumPy arrays. An absent value is None."""

from collections.abc import Sequence

import numpy as np

from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import I32, Array, Operation, Value
from reactive.causality import ordered
from reactive.inlining import Equation, flatten
from reactive.lus import Program
from reactive.machine import Guard, Machine
from reactive.words import position


class ProgramInterpreter:
    """The meaning of a lus program. It neither normalises nor optimises."""

    def __init__(self, program: Program) -> None:
        self._flat = ordered(flatten(program.main))
        self.reset()

    def reset(self) -> None:
        self._previous: dict[Equation, Array] = {}
        self._ticks: dict[Equation, int] = {}

    def step(self, inputs: Sequence[Array]) -> list[Array | None]:
        values = _bound(self._flat.arguments, inputs)
        for equation in self._flat.equations:
            if equation.has_memory and any(_holds(clock, values) for clock in equation.restarts):
                self._previous.pop(equation, None)
                self._ticks.pop(equation, None)
            if _holds(equation.clock or (), values):
                values.update(zip(equation.op.results, self._evaluate(equation, values), strict=True))
        for equation in self._flat.equations:
            if equation.op.name == "lus.fby" and equation.op.result in values:
                self._previous[equation] = values[equation.op.operands[1]]
        return [np.array(values[value]) if _holds(clock, values) else None for value, clock in self._flat.results]

    def _evaluate(self, equation: Equation, values: dict[Value, Array]) -> list[Array]:
        op = equation.op
        if op.name == "lus.fby":
            return [self._previous.get(equation, values[op.operands[0]])]
        if op.name in ("lus.counter", "lus.periodic"):
            tick = self._ticks.get(equation, 0)
            self._ticks[equation] = tick + 1
            if op.name == "lus.periodic":
                return [np.array(op.attrs["word"].at(tick))]
            return [np.array(position(tick, op.attrs["lead"], op.attrs["period"]), I32)]
        if op.name in ("lus.copy", "lus.when"):
            return [values[op.operands[-1]]]
        return _computed(op, values)


class MachineInterpreter:
    """The meaning of a machine, which generated code has to keep."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.reset()

    def reset(self) -> None:
        self._slots = {slot: slot.initial for slot in self._machine.slots}

    def step(self, inputs: Sequence[Array]) -> list[Array | None]:
        values = _bound(self._machine.step.arguments, inputs)
        outputs: list[Array | None] = [None] * len(self._machine.outputs)
        for op in self._machine.step.ops:
            if not _holds(self._machine.guard(op), values):
                continue
            if op.name == "step.load":
                values[op.result] = self._slots[op.attrs["slot"]]
            elif op.name == "step.store":
                self._slots[op.attrs["slot"]] = values[op.operands[0]]
            elif op.name == "step.output":
                outputs[op.attrs["index"]] = np.array(values[op.operands[0]])
            else:
                values.update(zip(op.results, _computed(op, values), strict=True))
        return outputs


def _bound(arguments: list[Value], inputs: Sequence[Array]) -> dict[Value, Array]:
    """Copies the inputs, since the state may keep them after the caller has reused its arrays."""
    values = {argument: np.array(array) for argument, array in zip(arguments, inputs, strict=True)}
    for argument, array in values.items():
        if (array.dtype, array.shape) != (argument.dtype, argument.shape):
            raise ValueError(f"expected {argument.type}, got {array.dtype}{list(array.shape)}")
    return values


def _holds(guard: Guard, values: dict[Value, Array]) -> bool:
    return all(bool(values[condition]) == on for condition, on in guard)


def _computed(op: Operation, values: dict[Value, Array]) -> list[Array]:
    if op.name in ("lus.merge", "step.merge"):
        return [values[op.operands[1 if values[op.operands[0]] else 2]]]
    return evaluate(op, [values[operand] for operand in op.operands])
