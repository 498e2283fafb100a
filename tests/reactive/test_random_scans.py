"""Stream = batch on random graphs of parallel scans. RANDOM_SCANS=1000 runs more of them."""

import os
from dataclasses import replace

import numpy as np
import pytest

from midlevel_tosa.dims import T
from midlevel_tosa.interpreter import run
from midlevel_tosa.passes import optimize
from midlevel_tosa.passes.parallel import to_recurrent
from midlevel_tosa.passes.rolling import roll_loops
from midlevel_tosa.rewrite import with_length
from midlevel_tosa.verifier import verify
from reactive.streaming import StreamOptions, to_program
from tests.reactive.layers_scans import RandomScans
from tests.reactive.test_random_streams import assert_output, runner_for, shortest, stream

FIRST, COUNT = int(os.environ.get("FIRST_SCAN", 0)), int(os.environ.get("RANDOM_SCANS", 36))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_stream_equals_batch(seed):
    rng, is_fixed = np.random.default_rng(seed), seed % 2 == 1
    window, per_step = int(rng.integers(8, 16)), int(rng.choice([1, 1, 2, 3]))
    made = RandomScans(seed, window if is_fixed else T, integer=False, whole=is_fixed)
    source = made.model.graph
    verify(graph := to_recurrent(roll_loops(source)))
    model = replace(made.model, graph=optimize(graph))
    streamed = to_program(model, StreamOptions(True, {"x0": 1}, detect_state=False, frames_per_step=per_step))
    assert streamed.plan.warnings == []  # nothing is buffered

    frames = window * per_step * 2 if is_fixed else (shortest(made) + window) * per_step
    inputs = [made.array(1, frames, *value.shape[2:]) for value in source.arguments]
    calls = stream(runner_for(model, streamed, "host" if seed % 19 == 0 else "machine"), inputs, per_step)
    if is_fixed:
        expected = [run(source, [x[:, t : t + window] for x in inputs]) for t in range(0, frames, window)]
    else:
        expected = [run(with_length(source, frames), inputs)]
    for index, port in enumerate(streamed.program.outputs):
        given = [call[index] for call in calls if call[index] is not None]
        assert_output(port, given, [row[index] for row in expected], len(expected), is_fixed)
