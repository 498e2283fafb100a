"""Stream = batch for index arithmetic over time. RANDOM_STREAMS=1000 runs more random graphs."""

import os

import numpy as np
import pytest

from frontends.layers import indexing
from frontends.layers.tensors import arange, python_slice
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import T
from midlevel_tosa.ir import F32, I64, TensorType
from midlevel_tosa.model import Model, Port
from reactive.lus.interpreter import ProgramInterpreter
from reactive.streaming import StreamOptions, to_program
from tests.reactive import test_random_streams
from tests.reactive.layers_index import IndexModel

FIRST, COUNT = int(os.environ.get("FIRST_STREAM", 0)), int(os.environ.get("RANDOM_STREAMS", 40))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_stream_equals_batch(seed, monkeypatch):
    monkeypatch.setattr(test_random_streams, "RandomModel", IndexModel)
    test_random_streams.assert_stream_equals_batch(
        seed, ("unbounded", "windows", "unbounded", "windows", "hops")[seed % 5]
    )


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
