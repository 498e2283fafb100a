"""A model's program as a node for other nodes to call. One tick of the node is one step of the model.

An output that comes on every tick is one result. Any other is a boolean, then the value on the ticks where that is
true. If the number of its frames varies, that number follows, on the same ticks. No flush ever runs.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I32, Array, Value
from midlevel_tosa.rewrite import inline
from reactive.lus import Node, NodeBuilder, Program
from reactive.lus.clocks import Calculus
from reactive.machine import Guard, Machine, Pacing, StepPort
from reactive.machine.explicit_state import Role, Tick, pure_tick
from reactive.machine.lowering import to_machine
from reactive.sync.periods import tick_costs


@dataclass(frozen=True, eq=False)
class ModelNode(Node):
    constants: dict[str, Array] = field(default_factory=dict)
    """The scales and zero points of quantized ports: `input0_scale`, `output0_zero_point` and so on."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Output:
    """`value` and `frames` are on the clock of `present`."""

    value: Value
    present: Value | None = None
    frames: Value | None = None


def embed(program: Program, name: str) -> ModelNode:
    """Axes of length 1 are dropped from the ports."""
    b, pacing = NodeBuilder(), program.pacing
    if pacing.max_frames:
        problem = f"the model has positions for only {pacing.max_frames} frames, and a node cannot report an error"
        raise Refusal(problem, "Fix its length with --input-shape, so that it starts again with each window.")
    inputs = []
    for port in program.inputs:
        argument = b.argument(replace(port.type, shape=_without_units(port.type.static_shape)), port.port.name)
        inputs.append(b.reshape(argument, port.type.shape))
    if pacing.frames > 1 or pacing.masked or _drains(pacing):
        outputs = _many_ticks(b, to_machine(program), inputs)
    else:
        outputs = _one_tick(b, program, inputs)
    results: list[Value] = []
    for output in outputs:
        value = b.reshape(output.value, _without_units(output.value.type.static_shape))
        results += filter(None, [output.present, value, output.frames])
    return ModelNode(name, b.finish(results), _quantization(program))


def _drains(pacing: Pacing) -> bool:
    """An endless stream drains only in a flush."""
    return pacing.drains and not pacing.flushes


def _without_units(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(dim for dim in shape if dim != 1)


def _quantization(program: Program) -> dict[str, Array]:
    constants: dict[str, Array] = {}
    for side, ports in (("input", program.inputs), ("output", program.outputs)):
        for index, port in enumerate(step.port for step in ports):
            if port.scale is not None:
                constants[f"{side}{index}_scale"] = np.array(port.scale, F32)
                constants[f"{side}{index}_zero_point"] = np.array(port.zero_point or 0, I32)
    return constants


def _one_tick(b: NodeBuilder, program: Program, inputs: list[Value]) -> list[_Output]:
    """The model's own equations, so that they are scheduled with the caller's."""
    graph, clocks = program.main.graph, Calculus().of(program.main).values
    new = dict(zip(graph.arguments, inputs + [b.const(True)] * program.pacing.flushes, strict=True))
    new.update((value, Value(value.type, name=value.name)) for op in graph.ops for value in op.results)
    for op in graph.ops:
        copy = replace(op, operands=[new[x] for x in op.operands], results=[new[y] for y in op.results])
        for result in copy.results:
            result.op = copy
        b.graph.ops.append(copy)
    outputs, taken = [], {new[result] for result in graph.results}
    for result in graph.results[: len(program.outputs)]:
        clock, value = [(new[condition], on) for condition, on in clocks.get(result, ())], new[result]
        match clock:
            case []:
                outputs.append(_Output(value))
            case [(condition, True)] if condition.op and condition not in taken:
                outputs.append(_Output(value, condition))
                taken.add(condition)
            case _:
                outputs.append(_on_own_clock(b, value, clock))
    return outputs


def _on_own_clock(b: NodeBuilder, value: Value, clock: list[tuple[Value, bool]]) -> _Output:
    """To a caller, each result is a variable of its own, so two outputs cannot share one condition."""
    present = b.const(True)
    for condition, on in reversed(clock):
        sides = slice(None, None, 1 if on else -1)
        present = b.merge(condition, *[present, b.const(False)][sides])
        value = b.merge(condition, *[value, b.zeros(value.type)][sides])
    return _Output(b.when(present, value), present)


def _many_ticks(b: NodeBuilder, machine: Machine, inputs: list[Value]) -> list[_Output]:
    """A loop over the model's ticks. It carries the state, then each output's frames so far, then their numbers."""
    tick, pacing, ports = pure_tick(machine), machine.pacing, machine.outputs
    loops = _drains(pacing)
    held = [b.fby(b.const(slot.initial), name=slot.name) for slot in machine.slots]
    carries = [*held, *(b.zeros(port.type) for port in ports), *(b.const(0, I32) for _ in ports)]

    def frame(b: Builder, values: list[Value]) -> list[Value]:
        carried, sliced, given = values[: len(carries)], iter(values[len(carries) :]), list(inputs)
        for index, axis in axes.items():
            given[index] = b.unsqueeze(next(sliced), axis)
        if not loops:
            return _tick(b, machine, tick, given, carried)[1:]

        def body(b: Builder, values: list[Value]) -> list[Value]:
            return _tick(b, machine, tick, given, values[1:])

        return regions.while_loop(b, [b.const(True), *carried], lambda _, x: x[:1], body, _busiest_frame(machine))[1:]

    axes = {index: port.time_axis for index, port in enumerate(machine.inputs) if port.time_axis is not None}
    sequences = [b.move_axis(inputs[index], axis, 0) for index, axis in axes.items()]
    results = regions.scan(b, carries, sequences, frame, pacing.frames)
    for state, then in zip(held, results, strict=False):
        b.feed(state, then)
    outputs = []
    for index, port in enumerate(ports):
        value, count = results[len(held) + index], results[len(held) + len(ports) + index]
        if index not in pacing.masked and not loops and Role("present", index) not in tick.results:
            outputs.append(_Output(value))
            continue
        present = b.pointwise("greater", count, 0)
        frames = b.when(present, count) if _frames(port) > 1 else None
        outputs.append(_Output(b.when(present, value), present, frames))
    return outputs


def _busiest_frame(machine: Machine) -> int:
    """The multiply-adds of a frame and the ticks that drain after it, or 0 if the clocks take too long to repeat."""
    costs: Counter[Guard] = Counter()
    for op in machine.step.ops:
        costs[machine.guard(op)] += at(op_macs(op), 0)
    lead, cycle = tick_costs(machine, dict(+costs)) or ([], [])
    return max(map(sum, lead + cycle), default=0)


def _frames(port: StepPort) -> int:
    return 1 if port.time_axis is None else port.type.static_shape[port.time_axis]


def _tick(b: Builder, machine: Machine, tick: Tick, inputs: list[Value], carried: list[Value]) -> list[Value]:
    """Whether another tick is to follow, then the new carries."""
    slots, ports = len(machine.slots), machine.outputs
    arguments = [*inputs, *[b.const(True)] * machine.pacing.flushes, *carried[:slots]]
    results = dict(zip(tick.results, inline(b, tick.graph, arguments), strict=True))
    values, counts = [], []
    for index, port in enumerate(ports):
        before = [carried[slots + index], carried[slots + len(ports) + index]]
        chunk, mask = results[Role("output", index)], results.get(Role("mask", index))
        present = results.get(Role("present", index)) or b.const(True)
        value, count = regions.cond_if(
            b, present, partial(_appended, port, before, chunk, mask), partial(_kept, before)
        )
        values.append(value)
        counts.append(count)
    again = results.get(Role("again")) or b.const(False)
    return [again, *(results[Role("next_state", index)] for index in range(slots)), *values, *counts]


def _kept(values: list[Value], b: Builder) -> list[Value]:
    return values


def _appended(port: StepPort, before: list[Value], chunk: Value, mask: Value | None, b: Builder) -> list[Value]:
    """The frames so far and their number, with those of `chunk` that `mask` lets through."""
    axis = port.time_axis

    def append(before: list[Value], part: Value, b: Builder) -> list[Value]:
        whole = part if part.type == port.type else b.op("dynamic_update", before[0], part, before[1], axis=axis)
        return [whole, b.add(before[1], 1 if axis is None else part.type.static_shape[axis])]

    def masked(b: Builder, values: list[Value]) -> list[Value]:
        *before, part, exists = values
        return regions.cond_if(b, exists, partial(append, before, b.unsqueeze(part, axis or 0)), partial(_kept, before))

    if mask is None or axis is None:
        return append(before, chunk, b)
    return regions.scan(b, before, [b.move_axis(chunk, axis, 0), mask], masked, chunk.shape[axis])
