"""Gives a program that takes one frame in a step a longer step, without going back to the model."""

from dataclasses import replace

from reactive.lus.ir import NodeBuilder, Program
from reactive.lus.ports import StepPort


def with_frames(program: Program, frames: int) -> Program:
    """The same ticks, in steps of any number of frames up to `frames`.

    Each output has room for all that every frame could bring. One without a time axis gets a new first axis.
    """
    b, graph = NodeBuilder(), program.main.graph
    b.graph = replace(graph, ops=list(graph.ops))
    results, outputs = list(graph.results), list(program.outputs)
    for index, port in enumerate(program.outputs):
        if port.time_axis is None:
            results[index] = b.unsqueeze(results[index], 0)
            outputs[index] = replace(port, type=results[index].type, time_axis=0)

    def longer(port: StepPort) -> StepPort:
        if (axis := port.time_axis) is None:
            return port
        type = port.type.with_dim(axis, port.type.static_shape[axis] * frames)
        return StepPort(port.port, type, axis, -(-port.period // frames), (port.first_tick - 1) // frames + 1)

    pacing = replace(program.pacing, frames=frames, any_count=True)
    main = replace(program.main, graph=replace(b.graph, results=results))
    return Program(main, [*map(longer, program.inputs)], [*map(longer, outputs)], pacing)
