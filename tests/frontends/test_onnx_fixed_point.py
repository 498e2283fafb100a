"""What stands between DequantizeLinear and QuantizeLinear runs on integers, and gives what onnxruntime does."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import converter
from tests.frontends.onnx_support import Input, check, compare, floats, ints, reference
from tests.frontends.test_onnx_quantized import (
    F32,
    I8,
    I16,
    U8,
    U16,
    Net,
    fed,
    float_operators,
    grid,
    integers,
    weights,
)
from tests.quantization.support import forbid_wrapping, streamed

ONE = numpy_helper.from_array(F32([1]))


def masked(net, x, y):
    return net("Softmax", net("Add", x, np.where(np.tri(5, 19, 3), F32(0), F32(-1e9))))


def padded(net, x, y):
    return net("Mul", net("Pad", net("Add", x, y), ints(0, 0, 0, 1, 0, 0, 0, 2), F32(0.3)), floats(22))


def layer(net, x, y):
    return net("Add", net("Tanh", net("Add", net("MatMul", x, weights(19, 19, axis=1)), floats(19))), y)


# The body, the output's scale for 8 bits, and the steps by which 16 bits may differ: tables have about 14 bits.
GROUPS = {
    "product": (lambda net, x, y: net("Mul", x, y), 0.03, 1),
    "gate": (lambda net, x, y: net("Mul", net("Sigmoid", x), y), 0.013, 3),
    "residual": (lambda net, x, y: net("Relu", net("Sub", net("Mul", x, F32(-0.7)), y)), 0.03, 1),
    "quotient": (lambda net, x, y: net("Div", x, y), 0.05, 3),
    "distance": (lambda net, x, y: net("Sqrt", net("Add", net("Mul", x, x), net("Mul", y, y))), 0.03, 3),
    "logarithm": (lambda net, x, y: net("Log", net("Add", net("Abs", net("Mul", x, y)), F32(1e-6))), 0.06, 1),
    "prelu": (lambda net, x, y: net("PRelu", x, floats(3, 1, 1)), 0.03, 1),
    "leaky": (lambda net, x, y: net("LeakyRelu", x), 0.03, 1),
    "hard_swish": (lambda net, x, y: net("HardSwish", x), 0.03, 1),
    "gelu": (lambda net, x, y: net("Gelu", x), 0.02, 3),
    "elu": (lambda net, x, y: net("Elu", x), 0.02, 3),
    "softplus": (lambda net, x, y: net("Softplus", net("Add", x, y)), 0.04, 3),
    "sine": (lambda net, x, y: net("Sin", net("Add", x, y)), 0.01, 3),
    "choice": (lambda net, x, y: net("Where", net("Less", x, y), x, net("Neg", y)), 0.03, 1),
    "largest": (lambda net, x, y: net("Add", net("Max", x, net("Exp", y)), y), 0.06, 3),
    "padded": (padded, 0.06, 1),
    "batch_norm": (lambda net, x, y: net("BatchNormalization", x, *floats(3, 3), floats(3) ** 2 + 1), 0.04, 1),
    "layer_norm": (lambda net, x, y: net("LayerNormalization", x, *floats(2, 19)), 0.04, 3),
    "quiet_norm": (lambda net, x, y: net("LayerNormalization", net("Mul", x, F32(1e-3)), floats(19)), 0.03, 3),
    "instance_norm": (lambda net, x, y: net("InstanceNormalization", x, *floats(2, 3)), 0.04, 3),
    "softmax": (lambda net, x, y: net("Softmax", x, axis=2), 1 / 128, 3),
    "log_softmax": (lambda net, x, y: net("LogSoftmax", x), 0.06, 1),
    "masked": (masked, 1 / 128, 3),
    "sum": (lambda net, x, y: net("ReduceSum", net("Mul", x, y), ints(3)), 0.1, 1),
    "mean": (lambda net, x, y: net("ReduceMean", x, ints(1, 3)), 0.005, 1),
    "pool": (lambda net, x, y: net("AveragePool", x, kernel_shape=[2, 3], pads=[1, 1, 0, 1]), 0.013, 1),
    "resize": (lambda net, x, y: net("Resize", x, "", F32([1, 1, 2, 1.5]), mode="linear"), 0.023, 1),
    "layer": (layer, 0.03, 3),
}
PAIRS = (I8, U16), (U8, I16)


@pytest.mark.parametrize(("name", "dtype"), [(name, dtype) for i, name in enumerate(GROUPS) for dtype in PAIRS[i % 2]])
def test_groups(name, dtype, monkeypatch):
    forbid_wrapping(monkeypatch)
    (body, scale, steps), net = GROUPS[name], Net()
    x, y = net.name(fed(dtype, 1, 3, 5, 19)), net.name(fed(dtype, 1, 3, 5, 19, scale=0.013, zero=20, seed=1))
    source, feeds = net.model(net("QuantizeLinear", body(net, x, y), *grid(dtype, scale, 9)))
    expected = reference(source, feeds)
    assert len(np.unique(expected[0])) > 4, "the test's output is saturated"
    steps = steps if dtype in (I16, U16) else 1
    assert not float_operators(check(source, feeds, expected, steps, jit=name == "quotient", streaming=False))


def assert_integer(net, y, steps=1):
    assert not float_operators(check(*net.model(y), steps=steps, streaming=False))


@pytest.mark.parametrize(("dtype", "width", "steps"), [(I8, 77, 1), (I8, 1501, 1), (I16, 77, 3)])
def test_a_norm_holds_for_rows_that_hardly_vary(dtype, width, steps, monkeypatch):
    forbid_wrapping(monkeypatch)
    q, net = integers(dtype, 5, width), Net()
    q[1], q[2], q[3], q[4] = q[1] // 64, 0, 5 + (np.arange(width) == 1), q[4] % 3 - 100
    y = net("LayerNormalization", (Input(q), *grid(dtype, 0.05, 0)), *floats(2, width))
    assert_integer(net, net("QuantizeLinear", y, *grid(dtype, 0.05, 3)), steps)


def test_a_long_softmax_counts_its_many_small_terms():
    q, net = np.full((3, 2001), -100, I8), Net()
    q[:, 7] = 12, 5, -20
    assert_integer(net, net("QuantizeLinear", net("Softmax", (Input(q), F32(0.1), I8(3))), F32(1 / 256), I8(-128)))


def test_a_sigmoid_that_is_always_small_keeps_its_digits():
    net = Net()
    y = net("Sigmoid", net("Sub", fed(I16, 5, 19), F32(9)))
    assert_integer(net, net("QuantizeLinear", y, F32(1e-7), I16(-3)))


def test_a_threshold_that_a_value_equals():
    net, (_, scale, zero) = Net(), fed(I16, 3)
    x = net.name((Input(np.arange(-40, 41, dtype=I16)), scale, zero))
    y = net("Where", net("Equal", x, F32(17) * scale), F32(1), net("ThresholdedRelu", x, alpha=float(F32(13) * scale)))
    assert_integer(net, net("QuantizeLinear", y, scale, zero), steps=0)


def test_a_truth_value_keeps_its_factor_in_a_sum():
    net = Net()
    x = net.name((Input(integers(I16, 5, 19)), F32(2**-15), I16(0)))
    step = net("Mul", net("Cast", net("Greater", x, F32(0)), to=TensorProto.FLOAT), F32(0.7))
    assert_integer(net, net("QuantizeLinear", net("Add", step, x), *grid(I16, 0.02, 9)))


def test_activations_with_a_scale_for_each_channel():
    net, scales, zeros = Net(), F32([0.02, 0.007, 0.011]), I8([3, -20, 9])
    y = net("Add", (Input(integers(I8, 2, 3, 19)), scales, zeros), fed(I8, 2, 3, 19, seed=1))
    assert_integer(net, net("QuantizeLinear", y, 3 * scales[::-1], zeros))


def stream_of(net, y):
    """Its one input is [1, channels, time]."""
    source, feeds = net.model(y)
    source.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "T"
    conversion = converter.convert(source, streaming=True)
    return conversion, streamed(conversion, feeds["in0"], axis=2)[0], reference(source, feeds)[0]


@pytest.mark.parametrize(("dtype", "kind"), [(I8, "Add"), (U8, "Mul"), (U16, "Sub")])
def test_a_delay_line_is_as_narrow_as_its_tensor(dtype, kind):
    net, middle = Net(), grid(dtype, 0.03, 5)
    x = net.name(fed(dtype, 1, 5, 29))
    late = net("QuantizeLinear", net("Conv", x, weights(5, 5, 7), pads=[3, 3]), *middle)
    conversion, given, expected = stream_of(net, net("QuantizeLinear", net(kind, x, (late, *middle)), *middle))
    compare([given], [expected], steps=2)  # one from each layer
    rings = [slot.type.dtype.itemsize for slot in conversion.compiled.machine.slots if slot.type.size > 1]
    assert rings == [dtype().itemsize] * 2


def test_a_mean_over_an_endless_stream_sums_integers():
    net = Net()
    y = net("QuantizeLinear", net("GlobalAveragePool", fed(I8, 1, 5, 29)), *grid(I8, 0.005, 9))
    conversion, given, expected = stream_of(net, y)
    compare([given.reshape(29, 1, 5, 1)[-1]], [expected], steps=1)
    assert all(slot.type.dtype.kind != "f" for slot in conversion.compiled.machine.slots)


@pytest.mark.parametrize("zero", [0, 60000])
def test_a_large_zero_point_is_not_taken_for_a_mask(zero):
    net, scores, shares = Net(), (F32(0.001), U16(zero)), (F32(1 / 65535), U16(0))
    x = net.name(fed(U16, 1, 3, 13))
    products = net("QuantizeLinear", net("MatMul", net("Transpose", x, perm=[0, 2, 1]), x), *scores)
    length = net("Shape", x, start=2)
    band = net("Trilu", net("ConstantOfShape", net("Concat", length, length, axis=0), value=ONE), upper=0)
    allowed = net("Cast", net("Trilu", band, np.int64(-3)), to=TensorProto.BOOL)
    y = net("Softmax", net("Where", allowed, (products, *scores), F32(-np.inf)))
    y = net("MatMul", (net("QuantizeLinear", y, *shares), *shares), net("Transpose", x, perm=[0, 2, 1]))
    _, given, expected = stream_of(net, net("QuantizeLinear", y, *grid(U16, 0.3, 9)))
    compare([given], [expected], steps=2)
