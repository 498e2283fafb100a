"""The fused int16x8 LSTM in an exported model, whole and streamed, against TFLite Micro."""

from pathlib import Path

import numpy as np
import pytest

from midlevel_tosa.errors import Refusal
from tests.frontends.tflite_support import Net, assert_same, checked, interpret, load, micro, schema

INT8_EXPORT = Path(__file__).parents[1] / "data/keras2_lstm_seq_int8.tflite"
TYPES = schema.TensorType


def unpacked():
    net = Net()
    net.model = schema.ModelT.InitFromPackedBuf(INT8_EXPORT.read_bytes(), 0)
    net.graph = net.model.subgraphs[0]
    return net, next(op for op in net.graph.operators if len(op.inputs) == 24)


def widened(bias_type=np.int64):
    """The int8 export with symmetric int16 activations. TensorFlow's converter cannot write such a file."""
    net, lstm = unpacked()
    for tensor in net.graph.tensors:
        described, data = tensor.quantization, net.model.buffers[tensor.buffer].data
        if described is None or described.scale is None:
            continue
        if tensor.type == TYPES.INT8 and data is None:
            tensor.type, described.scale, described.zeroPoint = TYPES.INT16, described.scale / 128, [0]
        elif tensor.type == TYPES.INT32:
            kind = bias_type if net.graph.tensors.index(tensor) in lstm.inputs else np.int64
            bias = data.view(np.int32).astype(kind) * 128 + 37
            tensor.type, tensor.buffer = getattr(TYPES, kind.__name__.upper()), len(net.model.buffers)
            described.scale = described.scale / 128
            net.model.buffers.append(schema.BufferT(data=bias.view(np.uint8)))
    return net


@pytest.mark.parametrize("streaming", [False, True])
def test_c_and_llvm_give_tflite_micros_bits(streaming):
    result = checked(widened(), frames=None if streaming else 3, emit=["c", "llvm"], streaming=streaming)
    assert result.passed and result.reference.startswith("tflite-micro") and not result.warnings
    assert [(x.back_end, x.bound, x.error) for x in result.comparisons] == [("C", None, 0), ("LLVM", None, 0)]


def test_int32_biases_mean_the_same_as_int64_ones():
    """TensorFlow's MLIR quantizer writes those, and TFLite Micro reads them as int64."""
    net, rng = widened(np.int32), np.random.default_rng(0)
    model = load(net)
    port = model.graph.arguments[0]
    calls = [[(rng.normal(size=port.shape) * (1 if port.dtype.kind == "f" else 4000)).astype(port.dtype)]] * 2
    assert_same(interpret(model, calls), micro(widened().content(), calls))
    assert any("int32 biases" in note for note in model.notes)
    result = checked(net, frames=2)
    assert result.passed and "given them as int64" in str(result)


def test_the_half_quantized_lstm_that_tensorflow_writes_is_refused():
    net, lstm = unpacked()
    net.graph.inputs = list(net.graph.inputs)
    x = net.input(np.zeros(net.graph.tensors[lstm.inputs[0]].shape, np.float32))
    lstm.inputs = [x.index, *lstm.inputs[1:]]
    with pytest.raises(Refusal, match=r"half quantized.*unroll=True"):
        load(net)
