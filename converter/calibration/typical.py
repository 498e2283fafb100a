"""Inputs like those that a model was calibrated for: pieces of that data, or else the ranges that it had."""

import math
from collections.abc import Sequence

import numpy as np

from converter.calibration import data, ranges_file
from converter.calibration.running import Recording
from converter.execution.runners import Stream
from converter.options import Options
from converter.pipeline import Compiled
from midlevel_tosa.ir import F32, Array
from reactive.lus import StepPort
from reactive.streaming import Mode, Streamed


def has_data(options: Options) -> bool:
    return bool(options.calibration) and not any(map(ranges_file.is_ranges_file, options.calibration))


def input_ranges(compiled: Compiled) -> dict[str, Array]:
    """[2, channels] for each input that was a float. Empty unless the model is quantized."""
    if not compiled.quantized:
        return {}
    storage = compiled.quantized.integer.storage
    pairs = zip(compiled.machine.inputs, storage.flow.graph.arguments, strict=False)
    return {port.port.name: storage.ranges.of(x) for port, x in pairs if x.dtype == F32}


def excerpt(compiled: Compiled, options: Options, count: int, lengths: range, seed: int) -> list[Stream]:
    """`count` pieces of the longest of these `lengths` from all over the data, or more and shorter ones if need be.

    Where no recording has the least length, they are joined and repeated.
    """
    assert compiled.quantized
    program, plan = compiled.quantized.float_program, compiled.streamed.plan
    recordings, step = data.read(Streamed(program, plan), options.calibration).streams, program.pacing.frames
    least, size, unit = lengths[0], lengths[-1], lengths.step
    if not (long := [x for x in recordings if len(x[0]) >= least]):
        window = plan.window if plan.window and plan.mode == Mode.WINDOWS else 1
        whole = [np.concatenate([x[: len(x) // window * window] for x in xs]) for xs in zip(*recordings, strict=True)]
        long = [[x.take(range(max(len(x), least)), 0, mode="wrap") for x in whole]]
    pieces = [
        [x[at : at + min(size, len(x) // unit * unit)] for x in recording]
        for recording in long
        for at in range(0, max(len(recording[0]) - size, 0) + 1, size)
    ]
    count = min(len(pieces), math.ceil(count * size * len(pieces) / sum(len(piece[0]) for piece in pieces)))
    chosen = (np.arange(count) + np.random.default_rng(seed).random()) * len(pieces) / count
    return [_as_steps(program.inputs, pieces[int(index)], step, plan.mode.by_frame) for index in chosen]


def _as_steps(ports: Sequence[StepPort], recording: Recording, frames: int, by_frame: bool) -> Stream:
    def part(port: StepPort, x: Array, at: int) -> Array:
        if port.time_axis is None:
            return np.array(x[0 if by_frame else at])
        return np.concatenate(x[at : at + frames], port.time_axis)

    pairs = list(zip(ports, recording, strict=True))
    return [[part(port, x, at) for port, x in pairs] for at in range(0, len(recording[0]), frames)]


def as_recording(ports: Sequence[StepPort], stream: Stream, frames: int) -> Recording:
    """A stream whose steps have so many `frames`, with one frame on each tick."""

    def parts(port: StepPort, x: Array) -> list[Array]:
        return [x] * frames if port.time_axis is None else np.split(x, frames, port.time_axis)

    return [np.stack([x for tick in stream for x in parts(port, tick[index])]) for index, port in enumerate(ports)]
