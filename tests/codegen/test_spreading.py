"""--max-latency gives the same outputs, a fixed number of steps later."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import converter
from codegen import llvm, llvm_printer, targets
from codegen.spreading import lower_spread
from converter.loaded import LoadedModel
from converter.pipeline import Compiled
from midlevel_tosa.dims import T
from midlevel_tosa.passes import optimize
from reactive.interpreter import ProgramInterpreter
from reactive.lowering import to_machine
from reactive.streaming import StreamOptions, to_program
from tests.converter.random_models import needs_board
from tests.reactive.random_graphs import RandomModel
from tests.reactive.test_random_streams import assert_equal, shortest, stream

STRIDED = Path(__file__).parents[1] / "data/torchscript_strided.onnx"


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_SPREADS", 12))))
def test_outputs_are_the_interpreters_but_later(seed):
    rng, is_fixed = np.random.default_rng(seed), seed % 4 != 0
    window, per_step, most = int(rng.integers(5, 24)), int(rng.choice([1, 1, 2])), int(rng.integers(1, 12))
    made = RandomModel(seed, window if is_fixed else T, integer=seed % 3 > 0, whole=is_fixed)
    model = replace(made.model, graph=optimize(made.model.graph))
    options = StreamOptions(True, {"x0": 1}, detect_state=False, hop=3 if seed % 4 == 3 else None)
    streamed = to_program(model, replace(options, frames_per_step=per_step))
    machine, target = to_machine(streamed.program), targets.resolve(("generic", "host")[seed % 5 == 0])
    program = lower_spread(machine, "m", target, most)
    code = llvm.Jit(llvm_printer.module(program), target)
    ours, delay = LoadedModel("m", Compiled(model, streamed, machine, program, target), code), program.spread.delay
    assert delay <= most and max(program.spread.after) <= max(program.spread.before)

    for steps in (shortest(made), shortest(made) + 3 * window):
        inputs = [made.array(1, steps * per_step, *value.shape[2:]) for value in made.model.graph.arguments]
        calls, expected = (stream(runner, inputs, per_step) for runner in (ours, ProgramInterpreter(streamed.program)))
        expected = [[None] * len(machine.outputs)] * delay + expected
        expected[steps:] = [call for call in expected[steps:] if any(output is not None for output in call)]
        for call, wanted in zip(calls, expected, strict=True):
            assert [output is None for output in call] == [output is None for output in wanted]
            for pair in zip(call, wanted, strict=True):
                if pair[0] is not None:
                    assert_equal(*pair)


@needs_board("cortex-m4")
def test_the_worst_step_comes_near_the_mean_on_a_cortex_m4():
    def worst_over_mean(**options):
        conversion = converter.convert(STRIDED, streaming=True, target="cortex-m4", **options)
        assert converter.check(conversion).passed
        counts = converter.bench(conversion).back_ends["C"].instructions
        return max(counts) / np.mean(counts)

    assert worst_over_mean(max_latency=8) < 0.75 * worst_over_mean()
