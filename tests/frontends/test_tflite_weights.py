"""Float16 and int8 weights in float models."""

import numpy as np
import pytest

from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import floats
from tests.frontends.test_tflite_state import calls, lstm
from tests.frontends.tflite_support import Net, Options, check, i32, litert, load


def quantized(array, axis=None):
    """Symmetric int8 values, their scales, and the real values that they stand for."""
    others = tuple(i for i in range(array.ndim) if i != axis)
    scales = np.abs(array).max(others, keepdims=True) / np.float32(127)
    values = np.rint(array / scales).astype(np.int8)
    return values, scales.ravel(), values * scales


def as_int8(net, array, axis=None):
    values, scales, _ = quantized(array, axis)
    return net.constant(values, scale=scales, axis=axis or 0)


def as_float(net, array, axis=None):
    return net.constant(quantized(array, axis)[2])


def dequantize(net, tensor):
    return net.op("DEQUANTIZE", tensor, out=net.tensor(tensor.shape))


def layers(stored):
    """Every layer that has weights, with one scale and with one for each channel."""
    net, window = Net(), {"padding": "SAME", "stride_h": 2, "stride_w": 2, "fused_activation_function": "RELU"}
    x = net.input(floats(1, 5, 6, 3))
    for per_channel in (False, True):

        def weights(*shape, axis=0, per_channel=per_channel):
            return stored(net, floats(*shape), axis if per_channel else None)

        depthwise = Options("DepthwiseConv2D", depth_multiplier=2, **window)
        transposed = i32(1, 10, 12, 7), weights(7, 3, 2, 3), x, floats(7)
        net.output(
            net.op("FULLY_CONNECTED", x, weights(7, 3), floats(7), options=Options("FullyConnected")),
            net.op("CONV_2D", x, weights(7, 3, 2, 3), floats(7), options=Options("Conv2D", **window)),
            net.op("DEPTHWISE_CONV_2D", x, weights(1, 3, 2, 6, axis=3), floats(6), options=depthwise),
            net.op("TRANSPOSE_CONV", *transposed, out=net.like(x), options=Options("TransposeConv", **window)),
            net.op("BATCH_MATMUL", x, weights(3, 7, axis=1), options=Options("BatchMatMul")),
            net.op("BATCH_MATMUL", x, weights(5, 7, 3, axis=1), options=Options("BatchMatMul", adj_y=True)),
            net.op("EMBEDDING_LOOKUP", net.input(i32(4, 0, 2)), weights(5, 3), out=net.like(x)),
        )
    return net


def same_as(net):
    """LiteRT would also round a hybrid layer's input, so the reference is the model with the same weights in float."""
    return lambda _, feeds: litert(net.content(), feeds)


def weight_types(model):
    kinds = ("linear", "conv2d", "depthwise_conv2d", "transpose_conv2d")
    return {op.operands[1].dtype.name for op in model.graph.walk() if op.name in kinds}


def test_hybrid_layers_keep_their_weights_as_int8_and_say_so():
    model = check(layers(as_int8), same_as(layers(as_float)), compiled=True)
    assert weight_types(model) == {"int8"}
    assert ["computed in float" in note for note in model.notes] == [True]


def test_dequantized_weights_stay_int8():
    net = layers(lambda net, array, axis: dequantize(net, as_int8(net, array, axis)))
    assert weight_types(check(net, same_as(layers(as_float)))) == {"int8"}


def test_float16_and_asymmetric_weights():
    check(layers(lambda net, array, _: dequantize(net, net.constant(array.astype(np.float16)))))
    net = Net()
    weights = dequantize(net, net.constant(quantized(floats(7, 3))[0], scale=0.02, zero_point=-5))
    net.output(net.op("FULLY_CONNECTED", net.input(floats(2, 3)), weights, None, options=Options("FullyConnected")))
    check(net)


def test_int4_weights():
    net = Net()
    packed = net.constant(np.uint8([0x8F, 0x71, 0x03]), shape=(5,), dtype="int4", scale=0.5)
    net.output(net.op("MUL", net.input(np.ones(5, np.float32)), dequantize(net, packed), options=Options("Mul")))
    check(net, lambda *_: [[np.float32([-0.5, -4, 0.5, 3.5, 1.5])]])


@pytest.mark.parametrize("options", [{}, {"peepholes": True, "projected": True, "normalized": True}], ids=str)
def test_hybrid_lstm(options):
    net, plain = (lstm((2, 4, 5), stored=stored, **options) for stored in (as_int8, as_float))
    assert weight_types(check(net, same_as(plain), calls(2, 4, 5), compiled=True)) == {"int8"}


def test_hybrid_svdf():
    def svdf(stored):
        net = Net()
        matrices = stored(net, floats(6, 7)), stored(net, floats(6, 4))
        operands = net.input(floats(2, 7)), *matrices, floats(3), net.tensor((2, 24), variable=True)
        net.output(net.op("SVDF", *operands, options=Options("SVDF", rank=2)))
        return net

    check(svdf(as_int8), same_as(svdf(as_float)), calls(2, 7, count=6))


@pytest.mark.parametrize("description", [{}, {"scale": 0.1, "zero_point": 3}, {"scale": [0.1, 0.2]}], ids=str)
def test_weights_with_doubtful_quantization_are_refused(description):
    net = Net()
    weights = net.constant(np.ones((7, 3), np.int8), **description)
    net.output(net.op("FULLY_CONNECTED", net.input(floats(2, 3)), weights, None, options=Options("FullyConnected")))
    with pytest.raises(Refusal, match="Quantize the model again"):
        load(net)
