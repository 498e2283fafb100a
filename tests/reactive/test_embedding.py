"""A model as a node gives what the model gives alone, whose steps other tests hold against the source's runtime."""

import os

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import lower
from codegen.emit import llvm, llvm_printer
from converter.execution.loaded import LoadedModel
from converter.pipeline import Compiled
from midlevel_tosa.ir import F32, TensorType
from reactive.embedding import embed
from reactive.lus import NodeBuilder, Program
from reactive.lus.interpreter import ProgramInterpreter
from reactive.lus.words import PeriodicWord
from reactive.machine.lowering import to_machine
from reactive.streaming import Mode, Plan, Streamed
from tests.reactive.paced import MASKED, random_program

SEEDS = sorted({*range(int(os.environ.get("RANDOM_NODES", 16))), *MASKED})


def compiled(program):
    machine, target = to_machine(program), targets.resolve("generic")
    code = lower(machine, "m", target)
    levels = Compiled(None, Streamed(program, Plan(Mode.PROGRAM)), machine, code, target)
    return LoadedModel("m", levels, llvm.Jit(llvm_printer.module(code), target))


def caller(node):
    b = NodeBuilder()
    return Program.of(b.node("main", b.instance(node, [b.argument(x.type, x.name) for x in node.graph.arguments])))


def model_outputs(results, node, ports):
    """What a caller makes of the node's results."""
    results = list(zip(results, node.graph.results, strict=True))
    for port in ports:
        present = results.pop(0)[0] if results[0][1].dtype == bool else None
        value, _ = results.pop(0)
        has_count = present is not None and results and (results[0][1].dtype, results[0][1].shape) == (np.int32, ())
        frames = results.pop(0)[0] if has_count else None
        assert (value is not None) == (present is None or bool(present))
        if value is not None:
            assert 1 not in value.shape
            value = value.reshape(port.type.shape)
        yield value if frames is None else value.take(range(frames), port.time_axis)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tick_of_the_node_is_a_step_of_the_model(seed):
    program, steps = random_program(seed)
    node, alone = embed(program, "model"), ProgramInterpreter(program)
    runner = compiled(caller(node)) if seed % 3 == 0 else ProgramInterpreter(caller(node))
    for inputs in steps:
        plain = [x.squeeze() for x in inputs]
        if seed % 3 == 0:
            runner.poison()
        results = runner.step(*plain) if seed % 3 == 0 else runner.step(plain)
        for actual, expected in zip(model_outputs(results, node, program.outputs), alone.step(inputs), strict=True):
            assert (actual is None) == (expected is None)
            if expected is not None:
                assert actual.shape == expected.shape
                np.testing.assert_allclose(actual, expected, 0, 5e-5 * max(np.abs(expected).max(), 0.1))


def test_the_seeds_cover_every_pacing():
    pacings = [random_program(seed)[0].pacing for seed in SEEDS]
    assert any(p.drains and not p.flushes and p.frames == 1 for p in pacings)
    assert any(p.drains and not p.flushes and p.frames > 1 for p in pacings)
    assert any(p.flushes for p in pacings)
    assert any(p.masked for p in pacings)


def test_outputs_on_one_clock_each_get_a_condition_of_their_own():
    b = NodeBuilder()
    x = b.when(b.periodic(PeriodicWord.parse("(01)")), b.argument(TensorType(F32, (1,)), "x"))
    node = embed(Program.of(b.node("main", [x, b.add(x, 1)])), "model")
    b = NodeBuilder()
    first, y, second, z = b.instance(node, [b.argument(TensorType(F32, ()), "x")])
    runner = compiled(
        Program.of(b.node("main", [b.merge(c, v, b.const(-1, F32)) for c, v in ((first, y), (second, z))]))
    )
    assert [runner.step(np.array(t, F32)) for t in range(4)] == [[-1, -1], [1, 2], [-1, -1], [3, 4]]
