"""Stream = batch for index arithmetic over time."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import converter
from frontends.layers import indexing
from frontends.layers.tensors import arange, python_slice
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I64, TensorType
from midlevel_tosa.model import Model, Port
from reactive.lus.interpreter import ProgramInterpreter
from reactive.streaming import StreamOptions, to_program
from tests.reactive import test_random_streams


def streamed(build, length=T, **options):
    """The program for `build(b, x)`, where x is [1, length, 3]."""
    b = Builder()
    graph = b.finish([build(b, b.argument(TensorType(F32, (1, length, 3))))])
    result = to_program(Model(graph, [Port("x")], [Port("y")]), StreamOptions(True, {"x": 1}, **options))
    assert not result.plan.warnings
    return result.program


def assert_gives(program, reference, lengths):
    for length in lengths:
        x = np.random.default_rng(length).normal(size=(1, length, 3)).astype(F32)
        given = [y for (y,) in test_random_streams.stream(ProgramInterpreter(program), [x]) if y is not None]
        test_random_streams.assert_equal(np.concatenate(given, 1), reference(x))


@pytest.mark.parametrize("length", [T, 11])
@pytest.mark.parametrize("lag", [1, 3])
def test_pre_emphasis_adds_no_latency(length, lag):
    def build(b, x):
        head, late, early = (python_slice(b, x, 1, *ends) for ends in ((0, lag), (lag, None), (0, -lag)))
        return b.concat([b.mul(head, 2), b.sub(late, b.mul(early, 0.5))], 1)

    program = streamed(build, length)
    assert program.outputs[0].first_tick == 1
    lengths = range(1, 8) if length == T else [length]
    assert_gives(program, lambda x: np.concatenate([2 * x[:, :lag], x[:, lag:] - x[:, :-lag] / 2], 1), lengths)


def test_pre_emphasis_of_a_fixed_length_can_run_for_ever():
    def build(b, x):
        return b.concat([b.op("abs", b.slice(x, 1, 0, 2)), b.sub(b.slice(x, 1, 2, 18), b.slice(x, 1, 0, 18))], 1)

    program = streamed(build, 20, continuous=True)
    assert_gives(program, lambda x: np.concatenate([abs(x[:, :2]), x[:, 2:] - x[:, :-2]], 1), (1, 2, 3, 45))


def test_a_roll_that_is_not_hidden_is_refused():
    def build(b, x):
        roll = b.concat([python_slice(b, x, 1, -2, None), python_slice(b, x, 1, 0, -2)], 1)
        mask = b.pointwise("greater_equal", arange(b, 0, T, 1, I64), 1)
        return b.mul(roll, b.reshape(b.cast(mask, F32), (1, -1, 1)))

    with pytest.raises(Refusal, match="lies in the future"):
        streamed(build)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "trunc"])
def test_a_fraction_of_the_length_is_rounded_exactly(rounding):
    b = Builder()
    frames = b.op(rounding, b.add(b.pointwise("div", b.const(T - 7, F32), 6), 1.5)).constant.item()
    assert [frames.at(t) for t in range(40)] == [getattr(np, rounding)((t - 7) / 6 + 1.5) for t in range(40)]


@pytest.mark.parametrize(
    ("name", "first_tick", "shortest"),
    [
        ("shift_by_assignment.ts", 2, 2),
        ("shift_by_assignment.dy", 2, 2),
        ("roll_then_zero.dy", 1, 2),
        ("extra_padding.dy", 9, 7),
        ("valid_length.ts", 14, 9),
    ],
)
def test_exports_of_a_free_length_flush_at_every_length(name, first_tick, shortest):
    path = Path(__file__).parents[1] / "data" / "modern" / f"{name}_dyn.onnx"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, conversion = onnxruntime.InferenceSession(path, options), converter.convert(path, streaming=True)
    assert not conversion.warnings
    model = conversion.load()
    for length in range(shortest, shortest + 13):
        x = np.random.default_rng(length).normal(size=(1, 3, length)).astype(F32)
        model.reset()
        calls = [*(model.step(x[..., t : t + 1]) for t in range(length)), *model.flush()]
        given = {tick: y for tick, (y,) in enumerate(calls, 1) if y is not None}
        assert min(given) == min(first_tick, length + 1)
        test_random_streams.assert_equal(np.concatenate([*given.values()], 2), session.run(None, {"x": x})[0])


def test_a_look_up_at_a_range_is_a_slice():
    def build(b, x):
        return indexing.take(b, x, b.add(arange(b, 0, T - 1, 2, I64), 1), 1)

    b = Builder()
    assert build(b, b.argument(TensorType(F32, (1, T, 3)))).made_by("slice")
    assert_gives(streamed(build), lambda x: x[:, 1::2], range(2, 8))


@pytest.mark.parametrize("length", [T - 1, 50])
def test_a_look_up_that_is_clamped_is_no_slice(length):
    b = Builder()
    assert b.op("take", b.argument(TensorType(F32, (length,))), arange(b, 0, T, 1, I64), axis=0).made_by("take")
