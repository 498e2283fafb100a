"""Saving and restoring a loaded model's state. Expected values are onnxruntime's, on whole sequences."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest

import converter
from tests.converter.random_models import assert_close

# A stride with look-ahead, so the state has a clock and a ring buffer, and `flush` has something to give.
MODEL = """<ir_version: 8, opset_import: ["": 17]>
g (float[1, 1, T] x) => (float[1, 1, U] y) <float[1, 1, 5] w = {0.5, -1.5, 2, 1, LAST}, float[1] b = {0.25}> {
  sums = Conv<pads = [2, 2], strides = [2]>(x, w, b)
  near = Tanh(sums)
  y = Conv<pads = [4, 0]>(near, w, b)
}"""
FRAMES = np.random.default_rng(0).standard_normal((3, 12, 1, 1, 1), np.float32)


def network(last="0.75"):
    return onnx.parser.parse_model(MODEL.replace("LAST", last))


def expected(*parts):
    session = onnxruntime.InferenceSession(network().SerializeToString())
    return session.run(None, {"x": np.concatenate([frame for part in parts for frame in part], 2)})[0]


def stepped(model, frames):
    return [model.step(frame) for frame in frames]


def joined(ticks):
    return np.concatenate([y for (y,) in ticks if y is not None], 2)


@pytest.fixture(scope="module")
def conversion():
    return converter.convert(network(), streaming=True)


@pytest.mark.parametrize("options", [{}, {"max_latency": 3}, {"threads": 2}, {"style": "automaton"}])
def test_branches_continue_from_one_prefix_in_another_loaded_model(options):
    first, second = (converter.convert(network(), streaming=True, **options).load() for _ in range(2))
    prefix = FRAMES[0, :7]
    before = stepped(first, prefix)
    snapshot = first.snapshot()
    stepped(first, FRAMES[1])
    del first  # and its threads
    for rest in FRAMES[1:]:
        second.restore(pickle.loads(pickle.dumps(snapshot)))
        second.poison()
        assert second.snapshot() == snapshot
        assert_close(joined(before + stepped(second, rest) + second.flush()), expected(prefix, rest))


def test_one_model_serves_streams_in_turn(conversion):
    model = conversion.load()
    states, ticks = [model.snapshot()] * 3, [[], [], []]
    for frames in FRAMES.swapaxes(0, 1):
        for stream, frame in enumerate(frames):
            model.restore(states[stream])
            ticks[stream].append(model.step(frame))
            states[stream] = model.snapshot()
    for state, given, frames in zip(states, ticks, FRAMES, strict=True):
        model.restore(state)
        assert_close(joined(given + model.flush()), expected(frames))


def test_an_ended_stream_stays_ended(conversion):
    model = conversion.load()
    model.flush()
    ended = model.snapshot()
    model.reset()
    model.restore(ended)
    with pytest.raises(RuntimeError, match="ended the stream"):
        model.step(FRAMES[0, 0])


def test_another_model_s_snapshot_is_refused_even_if_only_a_weight_differs(conversion):
    model, other = conversion.load(), converter.convert(network("0.5"), streaming=True).load()
    before = stepped(model, FRAMES[0])
    with pytest.raises(ValueError, match="another model"):
        model.restore(other.snapshot())
    with pytest.raises(TypeError, match="not a bytes"):
        model.restore(model.snapshot().data)
    assert_close(joined(before + model.flush()), expected(FRAMES[0]))
