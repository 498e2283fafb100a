"""--max-latency gives the same outputs, a fixed number of steps later."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import converter
from codegen import targets
from codegen.drivers.spread import lower_spread
from codegen.emit import llvm, llvm_printer
from codegen.policy import Policy
from converter.execution.loaded import LoadedModel
from converter.pipeline import Compiled
from midlevel_tosa.dims import T
from midlevel_tosa.passes import optimize
from reactive.lus.interpreter import ProgramInterpreter
from reactive.machine.lowering import to_machine
from reactive.streaming import StreamOptions, to_program
from tests.converter.random_models import needs_board
from tests.reactive.random_graphs import RandomModel
from tests.reactive.test_random_streams import assert_equal, shortest, stream

STRIDED = Path(__file__).parents[2] / "data/torchscript_strided.onnx"


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_SPREADS", 12))))
def test_outputs_are_the_interpreters_but_later(seed):
    rng, is_fixed = np.random.default_rng(seed), seed % 4 != 0
    window, per_step, most = int(rng.integers(5, 24)), int(rng.choice([1, 1, 2])), int(rng.integers(1, 12))
    made = RandomModel(seed, window if is_fixed else T, integer=seed % 3 > 0, whole=is_fixed)
    model = replace(made.model, graph=optimize(made.model.graph))
    options = StreamOptions(True, {"x0": 1}, detect_state=False, hop=3 if seed % 4 == 3 else None)
    streamed = to_program(model, replace(options, frames_per_step=per_step))
    machine, target = to_machine(streamed.program), targets.resolve(("generic", "host")[seed % 5 == 0])
    program = lower_spread(machine, "m", target, Policy.of(target), most)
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


def test_an_allowance_beyond_32_bits_is_counted_in_larger_units(monkeypatch):
    target = targets.resolve("cortex-m4")
    monkeypatch.setitem(vars(target), "costs", replace(target.costs, load=1 << 28))
    conversion = converter.convert(STRIDED, name="m", streaming=True, target="cortex-m4", max_latency=8)
    assert max(conversion.compiled.program.spread.after) > 1 << 32
    assert 1 << 20 < max(map(int, re.findall(r"room\d* = (\d+);", conversion.files()["m.c"].decode()))) < 1 << 30


def test_a_pseudo_random_clock_with_a_long_period_is_spread(tmp_path):
    (tmp_path / "p.lus").write_text("""
node main(x: float^64) returns (c: bool; y: float^64 when c)
var n: int;
let
  n = 4096 fby (n * 5 + 12288) mod 67108864; -- 16,384 values, too far apart to tabulate
  c = n < 4000000;
  y = tanh(exp(x when c));
tel""")
    assert converter.convert(tmp_path / "p.lus", target="generic", max_latency=2).compiled.program.spread
