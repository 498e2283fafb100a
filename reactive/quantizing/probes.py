"""A program that shows a step's outputs and some of its inner values on every tick, side by side in one tensor."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.ir import F32, Array, Graph, Value
from midlevel_tosa.model import Port
from midlevel_tosa.quantization.taps import with_taps
from reactive.lus import NodeBuilder, Pacing, Program, StepPort
from reactive.lus.clocks import Calculus, Clock
from reactive.quantizing.nodes import build


@dataclass(frozen=True)
class Probe:
    """`program` runs one tick in a step. Its one output starts with 1 if another tick is to follow, and 0 if not."""

    program: Program
    pacing: Pacing
    """That of the program which it shows."""
    outputs: list[slice]
    values: dict[Value, slice]

    def samples(self, rows: Array) -> dict[Value, Array]:
        """From that output on some ticks. What was absent is NaN."""
        return {x: rows[:, place].reshape(-1, *x.type.static_shape) for x, place in self.values.items()}


def probe(program: Program, graph: Graph, wanted: Container[Value]) -> Probe:
    """`graph` is the program's main node, as `as_graph` has it."""
    b, count, pacing = NodeBuilder(), len(program.outputs), program.pacing
    tapped, values = with_taps(graph, wanted)
    results = build(b, tapped)
    outputs = [b.cast(x, F32) for x in results[:count]]
    for index, mask in zip(pacing.masked, results[count:], strict=False):
        shape = [-1 if axis == program.outputs[index].time_axis else 1 for axis in range(outputs[index].rank)]
        outputs[index] = b.pointwise("select", b.reshape(mask, shape), outputs[index], np.nan)
    again = b.cast(results[len(graph.results) - 1], F32) if pacing.drains else b.const(0, F32)
    shown = [b.reshape(x, (-1,)) for x in (again, *outputs, *results[len(graph.results) :])]

    clocks, groups = Calculus().of(b.node("main", shown)).values, dict[Clock, list[int]]()
    for index, x in enumerate(shown):
        groups.setdefault(clocks.get(x, ()), []).append(index)
    places, parts, start = {}, [], 0
    for clock, indices in groups.items():
        part = b.concat([shown[index] for index in indices], 0)
        for condition, on in reversed(clock):
            sides = part, b.broadcast(b.const(np.nan, F32), part.shape)
            part = b.merge(condition, *(sides if on else sides[::-1]))
        parts.append(part)
        for index in indices:
            places[index], start = slice(start, start + shown[index].type.size), start + shown[index].type.size
    main = b.node("main", [b.concat(parts, 0)])
    ports = [
        [StepPort(Port(f"port{i}"), x.type) for i, x in enumerate(side)]
        for side in (main.graph.arguments, main.graph.results)
    ]
    order = [places[index] for index in range(1, len(shown))]
    return Probe(
        Program(main, ports[0], ports[1]), pacing, order[:count], dict(zip(values, order[count:], strict=True))
    )
