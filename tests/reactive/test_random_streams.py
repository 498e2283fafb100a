"""Stream = batch on random graphs, in every mode. RANDOM_STREAMS=5000 runs more of them."""

import os
from dataclasses import replace

import numpy as np
import pytest

from codegen import llvm, llvm_printer, targets
from codegen.lowering import lower
from converter.loaded import LoadedModel
from converter.pipeline import Compiled
from midlevel_tosa.dims import T
from midlevel_tosa.interpreter import run
from midlevel_tosa.passes import optimize
from midlevel_tosa.rewrite import with_length
from reactive.interpreter import MachineInterpreter, ProgramInterpreter
from reactive.lowering import to_machine
from reactive.streaming import Mode, StreamOptions, to_program
from tests.reactive.random_graphs import RandomModel

MODES = ("unbounded", "windows", "hops", "windows", "continuous")
RUNNERS = ("lus", "machine", "host", "machine", "generic", "host", "lus")
FIRST, COUNT = int(os.environ.get("FIRST_STREAM", 0)), int(os.environ.get("RANDOM_STREAMS", 200))


def runner_for(model, streamed, kind):
    if kind == "lus":
        return ProgramInterpreter(streamed.program)
    machine = to_machine(streamed.program)
    if kind == "machine":
        return MachineInterpreter(machine)
    program = lower(machine, "m", target := targets.resolve(kind))
    code = llvm.Jit(llvm_printer.module(program), target)
    return LoadedModel("m", Compiled(model, streamed, machine, program, target), code)


def stream(runner, inputs, frames_per_step):
    """Each call's outputs, through the flush. The runner has been part of the way through a stream before."""
    steps = [[x[:, t : t + frames_per_step] for x in inputs] for t in range(0, inputs[0].shape[1], frames_per_step)]
    for frames in steps[:7]:
        runner.step(*frames) if isinstance(runner, LoadedModel) else runner.step(frames)
    runner.reset()
    calls = []
    for frames in steps:
        if isinstance(runner, LoadedModel):
            runner.poison()
        calls.append(runner.step(*frames) if isinstance(runner, LoadedModel) else runner.step(frames))
    return calls + runner.flush()


def assert_equal(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(
        actual, expected, 0, 5e-5 * max(np.abs(expected).max(), 0.1) * (expected.dtype.kind == "f")
    )


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_stream_equals_batch(seed):
    rng, mode = np.random.default_rng(seed), MODES[seed % len(MODES)]
    window, per_step = int(rng.integers(5, 24)), int(rng.choice([1, 1, 1, 2, 5]))
    hop, is_fixed = int(rng.choice([1, 1, 2, 3, 4, 6, 25])) if mode == "hops" else None, mode in ("windows", "hops")
    made = RandomModel(seed, window if is_fixed else T, integer=seed % 3 > 0, whole=is_fixed)
    source = model = made.model
    frames = window * 3 + int(rng.integers(window)) if is_fixed else int(rng.integers(100, 124))
    frames += -frames % per_step
    inputs = [made.array(1, frames, *value.shape[2:]) for value in source.graph.arguments]
    if mode == "continuous":
        model = replace(source, graph=with_length(source.graph, 432))
    options = StreamOptions(
        True, {"x0": 1}, detect_state=False, hop=hop, continuous=mode == "continuous", frames_per_step=per_step
    )
    streamed = to_program(replace(model, graph=optimize(model.graph)), options)

    if is_fixed:
        starts = range(0, frames - window + 1, hop or window)
        expected = [run(source.graph, [x[:, t : t + window] for x in inputs]) for t in starts]
    else:
        expected = [run(with_length(source.graph, frames), inputs)]
    calls = stream(runner_for(model, streamed, RUNNERS[seed % len(RUNNERS)]), inputs, per_step)
    for index, port in enumerate(streamed.program.outputs):
        given, wanted = [call[index] for call in calls if call[index] is not None], [row[index] for row in expected]
        axis = port.time_axis
        assert all(axis is None or part.shape[axis] <= port.type.shape[axis] for part in given)
        if axis is None or len(port.type.shape) > wanted[0].ndim:
            given, wanted = np.stack(given) if axis is None else np.concatenate(given), np.stack(wanted)
            axis, given = 0, given if is_fixed else given[-1:]
        else:
            given, wanted = np.concatenate(given, axis), np.concatenate(wanted, axis)
        # What the frames of an unfinished window complete comes too.
        assert_equal(
            given.take(range(wanted.shape[axis]), axis) if streamed.plan.mode == Mode.WINDOWS else given, wanted
        )
