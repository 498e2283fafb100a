"""Models as Keras and PyTorch export them, tick by tick, against onnxruntime on whole sequences."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import frontends
from frontends.options import ImportOptions
from midlevel_tosa.errors import Refusal
from reactive.lus.printer import to_text
from reactive.machine.lowering import to_machine
from reactive.streaming import Mode, StreamOptions, to_program
from tests.reactive.ticks import assert_streams

DATA = Path(__file__).parents[1] / "data"

# The state is four bytes for each unit of each carry, four for a window's counter, and any buffered window.
STREAMED = [
    ("keras3_lstm", Mode.WINDOWS, 36),
    ("keras3_lstm_softmax_gate", Mode.WINDOWS, 36),
    ("keras3_simplernn", Mode.WINDOWS, 36),
    ("keras3_bilstm", Mode.WINDOWS, 40 + 20 * 16 * 4),
    ("torchscript_lstm_last", Mode.WINDOWS, 68),
    ("dynamo_lstm_last", Mode.WINDOWS, 68),
    ("dynamo_lstm_external_data", Mode.WINDOWS, 100),
    ("keras3_gru2_seq_dyn", Mode.UNBOUNDED, 56),
    ("keras2_gru2_seq_dyn", Mode.UNBOUNDED, 56),
    ("torchscript_lstm2_dyn", Mode.UNBOUNDED, 128),
    ("dynamo_lstm2_dyn", Mode.UNBOUNDED, 128),
    ("torchscript_gru_dyn", Mode.UNBOUNDED, 32),
    ("dynamo_gru_dyn", Mode.UNBOUNDED, 32),
    ("torchscript_denoise_gru", Mode.UNBOUNDED, 672),
    ("torchscript_amp_lstm32", Mode.UNBOUNDED, 256),
    ("torchscript_lstm_state_io", Mode.STATE_IO, 64),
    ("dynamo_lstm_state_io", Mode.STATE_IO, 64),
]


def convert(name, streaming=True):
    model = frontends.load(DATA / f"{name}.onnx", ImportOptions(streaming=streaming))
    return model, to_program(model, StreamOptions(streaming))


def compare(name, streaming=True):
    model, streamed = convert(name, streaming)
    options = onnxruntime.SessionOptions()
    # Its optimiser trusts shape annotations, and PyTorch leaves the example's length in them.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, rng = onnxruntime.InferenceSession(DATA / f"{name}.onnx", options), np.random.default_rng(0)
    shapes = {
        port.name: [dim if isinstance(dim, int) else 23 for dim in value.shape]
        for port, value in zip(model.inputs, model.graph.arguments, strict=True)
    }
    pairs = dict(streamed.plan.state_pairs)
    state = {name: np.zeros(shapes.pop(name), np.float32) for name in pairs}
    calls, expected = [], []
    for _ in range(1 if streamed.plan.mode == Mode.UNBOUNDED else 3):
        inputs = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
        outputs = dict(zip([port.name for port in model.outputs], session.run(None, inputs | state), strict=True))
        state = {name: outputs.pop(source) for name, source in pairs.items()}
        calls.append(list(inputs.values()))
        expected.append(list(outputs.values()))
    assert_streams(streamed, calls, expected)
    return streamed


@pytest.mark.parametrize(("name", "mode", "state_bytes"), STREAMED)
def test_streamed(name, mode, state_bytes):
    streamed = compare(name)
    assert streamed.plan.mode == mode
    assert streamed.plan.state_pairs == ([("h", "hn"), ("c", "cn")] if mode == Mode.STATE_IO else [])
    assert sum(slot.type.nbytes for slot in to_machine(streamed.program).slots) == state_bytes


@pytest.mark.parametrize("name", ["keras3_lstm", "torchscript_matmul_nd"])
def test_whole(name):
    assert compare(name, streaming=False).plan.mode == Mode.ONE_CALL


def test_a_reactive_lstm():
    program = convert("keras3_lstm")[1].program
    assert [node.name for node in program.nodes()] == ["main", "lstm"]
    assert "lus.when %true_each_49" in to_text(program)
    assert sorted(slot.name for slot in to_machine(program).slots) == ["lstm_c", "lstm_h", "tick_of_49"]


def test_an_unbounded_bidirectional_layer_is_refused():
    with pytest.raises(Refusal, match=r"LSTM.*future.*--input-shape"):
        convert("torchscript_bilstm_dyn")
