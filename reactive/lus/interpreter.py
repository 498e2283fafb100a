"""Runs lus programs tick by tick on NumPy arrays. An absent value is None."""

from collections.abc import Sequence

import numpy as np

from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import I32, Array, Value
from reactive.lus.causality import ordered
from reactive.lus.clocks import Clock
from reactive.lus.inlining import Equation, flatten
from reactive.lus.ir import Program
from reactive.lus.ports import Pacing, StepPort, frames_in
from reactive.lus.words import position


class Paced:
    """Turns calls into ticks, as `Pacing` says."""

    def __init__(self, inputs: list[StepPort], outputs: list[StepPort], pacing: Pacing) -> None:
        self._inputs, self._outputs, self._pacing = inputs, outputs, pacing

    def tick(self, arguments: Sequence[Array]) -> tuple[list[Array | None], bool]:
        """The outputs, with only the frames that exist, and whether another tick is to follow."""
        raise NotImplementedError

    def step(self, inputs: Sequence[Array]) -> list[Array | None]:
        count = self._pacing.frames
        given = self._given([inputs] if count == 1 else self._frames(inputs, count))
        return [
            port.joined(parts) if len(parts) > 1 else parts[0] if parts else None
            for port, parts in zip(self._outputs, given, strict=True)
        ]

    def step_frames(self, inputs: Sequence[Array]) -> list[Array | None]:
        """Takes any number of frames. The values of an output without a time axis are stacked on a new first one."""
        given = self._given(self._frames(inputs, frames_in(self._inputs, inputs)))
        return [port.joined(parts) if parts else None for port, parts in zip(self._outputs, given, strict=True)]

    def _frames(self, inputs: Sequence[Array], count: int) -> list[list[Array]]:
        return [[port.cut(x, t, t + 1) for port, x in zip(self._inputs, inputs, strict=True)] for t in range(count)]

    def _given(self, frames: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """Each output's values on these frames' ticks."""
        ticks = []
        for frame in frames:
            again = True
            while again:
                outputs, again = self.tick([*frame, *[np.array(True)] * self._pacing.flushes])
                ticks.append(outputs)
        return [[x for outputs in ticks if (x := outputs[i]) is not None] for i in range(len(self._outputs))]

    def flush(self) -> list[list[Array | None]]:
        """The outputs of each call of the generated flush that gives any."""
        frames = [np.zeros(port.type.static_shape, port.type.dtype) for port in self._inputs]
        frames = [
            x if p.time_axis is None else x.take([0], p.time_axis) for x, p in zip(frames, self._inputs, strict=True)
        ]
        calls, again = [], self._pacing.flushes
        while again:
            outputs, again = self.tick([*frames, np.array(False)])
            calls += [outputs] if any(output is not None for output in outputs) else []
        return calls

    def _existing(self, index: int, value: Array, mask: Array) -> Array | None:
        return np.compress(mask, value, self._outputs[index].time_axis) if mask.any() else None


class ProgramInterpreter(Paced):
    """The meaning of a lus program. It neither normalises nor optimises."""

    def __init__(self, program: Program) -> None:
        super().__init__(program.inputs, program.outputs, program.pacing)
        self._flat = ordered(flatten(program.main))
        self.reset()

    def reset(self) -> None:
        self._previous: dict[Equation, Array] = {}
        self._ticks: dict[Equation, int] = {}

    def tick(self, arguments: Sequence[Array]) -> tuple[list[Array | None], bool]:
        values = bound(self._flat.arguments, arguments)
        for equation in self._flat.equations:
            if equation.has_memory and any(holds(clock, values) for clock in equation.restarts):
                self._previous.pop(equation, None)
                self._ticks.pop(equation, None)
            if holds(equation.clock or (), values):
                values.update(zip(equation.op.results, self._evaluate(equation, values), strict=True))
        for equation in self._flat.equations:
            if equation.op.name == "lus.fby" and equation.op.result in values:
                self._previous[equation] = values[equation.op.operands[1]]
        results = [np.array(values[value]) if holds(clock, values) else None for value, clock in self._flat.results]
        for index, mask in zip(self._pacing.masked, results[len(self._outputs) :], strict=False):
            value = results[index]
            results[index] = None if value is None or mask is None else self._existing(index, value, mask)
        return results[: len(self._outputs)], self._pacing.drains and bool(results[-1])

    def _history(self, equation: Equation, values: dict[Value, Array]) -> Array:
        op, attrs = equation.op, equation.op.attrs
        turns, live, restart = (bool(values[condition]) for condition in op.operands[1:])
        line: Array = self._previous[equation] if equation in self._previous and not restart else attrs["initial"]
        moved, count = 0 if restart else self._ticks.get(equation, 0), op.operands[0].type.static_shape[0]
        if turns:
            absent = line[:count] if attrs["fill"] is None else np.full_like(line[:count], attrs["fill"])
            line, moved = np.concatenate([line[count:], values[op.operands[0]] if live else absent]), moved + count
        self._previous[equation], self._ticks[equation] = line, moved
        return np.asarray(line if attrs["ordered"] else np.roll(line, moved, 0))

    def _evaluate(self, equation: Equation, values: dict[Value, Array]) -> list[Array]:
        op = equation.op
        if op.name == "lus.fby":
            return [self._previous.get(equation, values[op.operands[0]])]
        if op.name == "lus.history":
            return [self._history(equation, values)]
        if op.name in ("lus.counter", "lus.periodic"):
            tick = self._ticks.get(equation, 0)
            self._ticks[equation] = tick + 1
            if op.name == "lus.periodic":
                return [np.array(op.attrs["word"].at(tick))]
            return [np.array(position(tick, op.attrs["lead"], op.attrs["period"]), I32)]
        if op.name in ("lus.copy", "lus.when"):
            return [values[op.operands[-1]]]
        if op.name == "lus.merge":
            return [values[op.operands[1 if values[op.operands[0]] else 2]]]
        return evaluate(op, [values[operand] for operand in op.operands])


def bound(arguments: list[Value], inputs: Sequence[Array]) -> dict[Value, Array]:
    """Copies the inputs, since the state may keep them after the caller has reused its arrays."""
    values = {argument: np.array(array) for argument, array in zip(arguments, inputs, strict=True)}
    for argument, array in values.items():
        if (array.dtype, array.shape) != (argument.dtype, argument.shape):
            raise ValueError(f"expected {argument.type}, got {array.dtype}{list(array.shape)}")
    return values


def holds(clock: Clock, values: dict[Value, Array]) -> bool:
    return all(bool(values[condition]) == on for condition, on in clock)
