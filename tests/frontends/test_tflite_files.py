"""What a .tflite file says about its ports, and the files that are refused."""

from pathlib import Path

import numpy as np
import pytest

from frontends import tflite
from midlevel_tosa.dims import T
from midlevel_tosa.errors import Refusal
from midlevel_tosa.model import Port
from tests.frontends.onnx_support import floats, operations
from tests.frontends.tflite_support import Net, Options, check, i32, load, micro

DATA = Path(__file__).parents[1] / "data"


def chain(*kinds, options=None):
    net = Net()
    x = net.input(floats(2, 3))
    for kind in kinds:
        x = net.op(kind, x, options=options)
    net.output(x)
    return net


def test_keras_recurrences_over_any_length():
    model = check(DATA / "keras3_gru2_seq_dyn.tflite", calls=[[floats(1, 9, 16)]], streaming=True)
    assert [op.attrs["length"] for op in operations(model, "scan")] == [T, T]


def test_a_stateful_keras_layer():
    check(DATA / "keras3_lstm_stateful.tflite", calls=[[floats(1, 1, 40, seed=i)] for i in range(4)])


def test_ports_carry_their_quantization():
    net = Net()
    net.output(net.op("RESHAPE", net.input(np.int8([[1, 2]]), scale=0.5, zero_point=-3), i32(2)))
    model = load(net)
    assert (model.inputs, model.outputs) == ([Port("t0", 0.5, -3)], [Port("t2", 0.5, -3)])


def test_the_signature_says_which_dimensions_are_free():
    net = Net()
    net.output(net.op("TANH", net.input(floats(1, 1, 3), free=[0, 1])))
    assert load(net, streaming=True).graph.arguments[0].shape == (1, T, 3)
    check(net, calls=[[floats(2, 5, 3)]], input_shapes={"t0": (2, 5, 3)})
    with pytest.raises(Refusal, match="--input-shape"):
        load(net)


def test_quantization_that_tflite_micro_ignores_is_ignored():
    net = Net()
    x = net.input(floats(2, 3), scale=[0.5] * 7, axis=3)
    net.output(net.op("TANH", x))
    assert check(net, micro).inputs == [Port("t0")]


def test_all_unsupported_operators_are_named_at_once():
    with pytest.raises(Refusal) as caught:
        load(chain("UNIQUE", "TANH", "FlexErf", "UNIQUE", "MyOwn", "WHERE"))
    for words in (
        "unsupported operators: UNIQUE (layer 't1' and 1 more), WHERE",
        "Flex operator: FlexErf",
        "custom operator: MyOwn",
        "TFLITE_BUILTINS",
    ):
        assert words in str(caught.value)


@pytest.mark.parametrize("kind", ["ethos-u", "edgetpu-custom-op"])
def test_a_model_for_an_npu_is_refused(kind):
    with pytest.raises(Refusal, match=r"already compiled for an NPU.*from before"):
        load(chain(kind))


def test_no_option_is_ignored():
    with pytest.raises(Refusal, match=r"layer 't1' \(L2_NORMALIZATION\).*fused_activation_function"):
        load(chain("L2_NORMALIZATION", options=Options("L2Norm", fused_activation_function="RELU")))


def test_shuffled_weights_are_refused():
    net = Net()
    options = Options("FullyConnected", weights_format=1)
    net.output(net.op("FULLY_CONNECTED", net.input(floats(4, 16)), floats(4, 16), None, options=options))
    with pytest.raises(Refusal, match="weights_format"):
        load(net)


def test_a_slice_whose_size_depends_on_the_data_is_refused():
    net = Net()
    net.output(net.op("SLICE", net.input(floats(5)), i32(0), net.input(i32(2))))
    with pytest.raises(Refusal, match="depends on the data"):
        load(net)


def test_a_subgraph_that_calls_itself_is_refused():
    with pytest.raises(Refusal, match="calls itself"):
        load(chain("WHILE", options=Options("While")))


def test_damage_never_escapes_as_another_error():
    content, random = (DATA / "keras3_lstm_stateful.tflite").read_bytes(), np.random.default_rng(0)
    for size in (8, 40, len(content) // 2, len(content) - 9):
        with pytest.raises(Refusal, match="damaged"):
            load(content[:size])
    refused = 0
    for _ in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(8, len(content), 4)] = random.integers(0, 256, 4)
        try:
            load(damaged.tobytes())
        except Refusal:
            refused += 1
    assert refused


def test_the_list_of_operators_holds_only_builtins():
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    assert len(tflite.supported()) > 100
    assert all(hasattr(BuiltinOperator, kind) for kind in tflite.supported())
    assert not set(tflite.supported()) & set(tflite.LEFT_OUT)
