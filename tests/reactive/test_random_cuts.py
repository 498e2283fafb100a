"""Any way of cutting a stream gives the model's results on all of it. RANDOM_CUTS=2000 runs more models."""

import os
from dataclasses import replace

import numpy as np
import pytest

from converter.artifacts.bundle import Bundle
from converter.execution.loading import load
from converter.options import Options
from converter.pipeline import compile_imported
from midlevel_tosa.dims import T
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import ancestors
from midlevel_tosa.rewrite import with_length
from reactive.lus.interpreter import ProgramInterpreter
from reactive.machine.interpreter import MachineInterpreter
from tests.reactive.random_graphs import RandomModel
from tests.reactive.test_random_layers import KINDS
from tests.reactive.test_random_streams import assert_output, shortest

FIRST, COUNT = int(os.environ.get("FIRST_CUT", 0)), int(os.environ.get("RANDOM_CUTS", 15))
MODES = ("unbounded", "windows", "unbounded", "hops", "unbounded")


def drawn(seed, length):
    """Every fourth model has attention or the like. Two in three of the others are of integers."""
    kind = KINDS[seed // 4 % len(KINDS)] if seed % 4 == 3 else RandomModel
    while True:
        made = kind(seed, length, integer=seed % 3 > 0, whole=length != T, margins=seed % 2 == 0, rounded=False)
        graph = made.model.graph
        if all(set(graph.arguments) & ancestors([y]) for y in graph.results):
            return made
        seed += 1_000_000  # a crop has left only padding


def in_random_blocks(rng, model, inputs, most):
    """Whole steps among blocks of no frames, of some, and of more than a step. Gives each output's values."""
    calls, start = [], 0
    model.reset()
    while start < inputs[0].shape[1]:
        count = int(rng.choice([0, 1, most - 1, most, *rng.integers(1, most, 3), rng.integers(most, 3 * most)]))
        block, start = [x[:, start : start + count] for x in inputs], start + count
        model.poison()
        is_whole = block[0].shape[1] == most and rng.random() < 0.5
        calls.append(model.step(*block) if is_whole else unstacked(model.outputs, model.step_frames(*block)))
    return gathered(model.outputs, calls + model.flush())


def unstacked(ports, outputs):
    return [list(y) if y is not None and port.time_axis is None else y for port, y in zip(ports, outputs, strict=True)]


def gathered(ports, calls):
    """Frame by frame, whichever call gave them."""
    columns = []
    for port, column in zip(ports, zip(*calls, strict=True), strict=True):
        values = [y for given in column if given is not None for y in (given if isinstance(given, list) else [given])]
        axis = port.time_axis
        columns.append(values if axis is None else [x for y in values for x in np.split(y, y.shape[axis], axis)])
    return columns


def on_whole_streams(made, inputs, window, hop):
    """The interpreter's results for each call of the unstreamed model, and how many of the calls are complete."""
    graph, frames = made.model.graph, inputs[0].shape[1]
    if not window:
        return [run(with_length(graph, frames), inputs)], 1
    longer = [np.concatenate([x, made.array(1, window, *x.shape[2:])], 1) for x in inputs]
    starts = range(0, frames + 1, hop or window)
    return [run(graph, [x[:, t : t + window] for x in longer]) for t in starts], (frames - window) // (
        hop or window
    ) + 1


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_any_cuts_give_the_results_on_the_whole_stream(seed):
    rng, mode = np.random.default_rng(seed), MODES[seed % len(MODES)]
    window = None if mode == "unbounded" else int(rng.integers(5, 24))
    hop, most = int(rng.choice([1, 2, 3, 6])) if mode == "hops" else None, int(rng.choice([2, 3, 5, 8, 13, 16, 70]))
    made = drawn(seed, window or T)
    given = {"hop": hop, "max_context": None if hop else made.context, "target": "generic" if seed % 7 == 0 else "host"}
    options = Options(name="m", emit=("llvm",), streaming=True, time_axis={"x0": 1}, no_state=True, **given)
    compiled = compile_imported(made.converted or made.model, replace(options, frames_per_step=most))
    if not compiled.program.max_step_frames:  # what the note advises
        assert f"--frames-per-step {window}," in str(compiled.streamed.plan.notes)
        compiled = compile_imported(made.converted or made.model, replace(options, frames_per_step=(most := window)))
    model, ports = load(Bundle(None, options, compiled)), compiled.machine.outputs
    interpreter = MachineInterpreter(compiled.machine) if seed % 2 else ProgramInterpreter(compiled.streamed.program)

    # The first stream may end within the look-ahead, and the second wraps the rings.
    least = window or shortest(made)
    for frames in (least + int(rng.integers(3)), 2 * least + 2 * most + int(rng.integers(20, 32))):
        inputs = [made.array(1, frames, *value.shape[2:]) for value in made.model.graph.arguments]
        expected, whole = on_whole_streams(made, inputs, window, hop)
        sides = [in_random_blocks(rng, model, inputs, most) for _ in range(2)]
        if frames < least + 3:
            sides.append(gathered(ports, [unstacked(ports, interpreter.step_frames(inputs)), *interpreter.flush()]))
        for side in sides:
            for index, port in enumerate(ports):
                assert_output(port, side[index], [row[index] for row in expected], whole, bool(window))
