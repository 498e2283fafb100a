"""Dense, convolution, pooling, normalisation and recurrent layers against onnxruntime."""

import numpy as np
import pytest

from tests.frontends.onnx_support import Input, check, check_operator, data, floats, operations, reference, single

each = pytest.mark.parametrize
PRODUCTS = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((5,), (2, 5, 3)),
    ((2, 3, 5), (5,)),
    ((2, 3, 5), (5, 7)),
    ((3, 5), (1, 1, 5, 7)),
    ((3, 5), (2, 5, 7)),
    ((2, 1, 4, 3, 5), (3, 4, 5, 7)),
]


@each(("left", "right"), PRODUCTS)
def test_matmul(left, right):
    check_operator("MatMul", data(*left), data(*right, seed=1))
    check_operator("MatMul", data(*left), floats(*right, seed=1))
    check_operator("MatMul", floats(*left), data(*right, seed=1))


def test_constant_weights_give_a_linear_that_keeps_its_leading_axes():
    model = check_operator("MatMul", data(1, 7, 5, time=1), floats(5, 3))
    assert [op.name for op in model.graph.ops if op.name != "const"] == ["linear"]


@each("flip", [0, 1])
@each("offset", [None, floats(7), floats(1), floats(3, 1), data(3, 7)])
@each("wrap", [np.asarray, Input])
def test_gemm(flip, offset, wrap):
    x, weights = (data(5, 3), floats(7, 5)) if flip else (data(3, 5), floats(5, 7))
    check_operator("Gemm", x, wrap(weights), offset, transA=flip, transB=flip, alpha=0.7, beta=-1.3)


@each(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 5), (2, 5, 7)]),
        ("...i,ij", [(2, 3, 5), (5, 7)]),
        ("abc,cde->aedb", [(2, 3, 5), (5, 4, 7)]),
        ("ijk->ki", [(2, 3, 5)]),
        ("i,j,jk->ik", [(3,), (5,), (5, 2)]),
    ],
)
def test_einsum(equation, shapes):
    check_operator("Einsum", *(data(*shape) for shape in shapes), equation=equation)


WINDOWS = [{}, {"strides": [2], "pads": [2, 1]}, {"dilations": [2], "pads": [1, 2]}, {"auto_pad": "VALID"}]


@each("attributes", [*WINDOWS, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}])
@each("groups", [1, 2, 6])
@each("time", [None, 2])
def test_conv_1d(attributes, groups, time):
    check_operator(
        "Conv", data(1, 6, 13, time=time), floats(12, 6 // groups, 4), floats(12), group=groups, **attributes
    )


@each("padding", [{"pads": [1, 0, 2, 1], "dilations": [2, 1]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}])
@each("groups", [1, 3])
def test_conv_2d(padding, groups):
    check_operator("Conv", data(2, 3, 8, 7), floats(6, 3 // groups, 3, 2), strides=[2, 3], group=groups, **padding)


@each("length", [8, 9])
def test_strided_same_padding_whose_start_does_not_depend_on_the_length(length):
    check_operator("Conv", data(1, 2, length, time=2), floats(3, 2, 4), strides=[2], auto_pad="SAME_UPPER")


@each(
    "attributes",
    [
        *WINDOWS,
        {"strides": [3], "output_padding": [2], "pads": [1, 0], "dilations": [2]},
        {"strides": [2], "auto_pad": "SAME_UPPER"},
        {"strides": [2], "auto_pad": "SAME_LOWER"},
        {"strides": [2], "output_shape": [14]},
    ],
)
@each("groups", [1, 2, 4])
def test_conv_transpose(attributes, groups):
    x = data(1, 4, 7, time=None if "output_shape" in attributes else 2)
    check_operator("ConvTranspose", x, floats(4, 3, 3), floats(3 * groups), group=groups, **attributes)


def test_conv_transpose_2d():
    check_operator("ConvTranspose", data(2, 4, 5, 3), floats(4, 3, 2, 3), strides=[1, 2], pads=[1, 0, 0, 1], group=2)


@each("kind", ["MaxPool", "AveragePool", "counting"])
@each("attributes", [*WINDOWS, {"strides": [3], "pads": [1, 1]}, {"strides": [2], "auto_pad": "SAME_LOWER"}])
@each("ceil", [0, 1])
@each("length", [8, 9])
def test_pooling(kind, attributes, ceil, length):
    if kind == "counting":
        kind, attributes = "AveragePool", attributes | {"count_include_pad": 1}
    check_operator(kind, data(1, 2, length), kernel_shape=[3], ceil_mode=ceil, **attributes)


@each("kind", ["MaxPool", "AveragePool"])
def test_pooling_2d(kind):
    check_operator(kind, data(1, 2, 8, 7, time=2), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1)


def test_normalisation():
    x, scale, shift = data(2, 6, 5), floats(6), floats(6, seed=1)
    check_operator("BatchNormalization", x, scale, shift, floats(6, seed=2), abs(floats(6, seed=3)), epsilon=0.1)
    check_operator("InstanceNormalization", x, scale, shift, epsilon=0.1)
    check_operator("GroupNormalization", x, scale, shift, num_groups=2, epsilon=0.1, opset=21)
    check_operator("LayerNormalization", x, floats(6, 5), floats(6, 5, seed=1), axis=1, epsilon=0.1, outputs=3)
    check_operator("LayerNormalization", x, floats(5))
    check_operator("RMSNormalization", x, floats(5), epsilon=0.1, opset=23)


def recurrent(kind, direction="forward", bare=False, lengths=None, time=None, steps=6, **attributes):
    count, gates = 1 + (direction == "bidirectional"), {"RNN": 5, "GRU": 15, "LSTM": 20}[kind]
    operands = [data(steps, 3, 7, time=time), floats(count, gates, 7, scale=0.4), floats(count, gates, 5, scale=0.4)]
    if not bare:
        operands += [floats(count, 2 * gates, scale=0.3), lengths, data(count, 3, 5)]
        operands += [data(count, 3, 5, seed=1), floats(count, 15)] if kind == "LSTM" else []
    return single(kind, operands, outputs=2 + (kind == "LSTM"), hidden_size=5, direction=direction, **attributes)


CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {}), ("LSTM", {"input_forget": 1})]
VARIANTS = [
    {},
    {"bare": True, "opset": 7},
    {"steps": 1},
    {"time": 0},
    {"clip": 0.6},
    {"lengths": np.int32([6, 6, 6])},
    {"lengths": Input(np.int32([6, 2, 0]))},
    {"lengths": Input(np.int32([4, 6, 1])), "time": 0},
]


@each(("kind", "attributes"), CELLS)
@each("direction", ["forward", "reverse", "bidirectional"])
@each("variant", VARIANTS)
def test_recurrent(kind, attributes, direction, variant):
    check(*recurrent(kind, direction, **attributes, **variant))


@each(
    ("kind", "direction", "names", "alphas", "betas"),
    [
        ("LSTM", "forward", ["HardSigmoid", "Softsign", "ScaledTanh"], [0.3, 0.8], [0.4, 1.2]),
        ("LSTM", "bidirectional", ["Sigmoid", "Elu", "Relu", "Sigmoid", "LeakyRelu", "Affine"], [0.7, 0.2, 0.5], [0.1]),
        ("GRU", "forward", ["HardSigmoid", "Softplus"], [0.3], [0.4]),
        ("RNN", "bidirectional", ["ScaledTanh", "Affine"], [0.9, 0.4], [1.1, 0.2]),
    ],
)
def test_recurrent_activations(kind, direction, names, alphas, betas):
    check(*recurrent(kind, direction, activations=names, activation_alpha=alphas, activation_beta=betas))


@each("kind", ["RNN", "GRU", "LSTM"])
def test_batch_first_layout(kind):
    """onnxruntime lacks this layout, so it runs the other one on transposed data."""
    source, feeds = recurrent(kind, "bidirectional")
    outputs, *state = reference(source, feeds)
    source, _ = recurrent(kind, "bidirectional", layout=1)
    for value in source.graph.input:
        first, second, _ = value.type.tensor_type.shape.dim
        first.dim_value, second.dim_value = second.dim_value, first.dim_value
    expected = [outputs.transpose(2, 0, 1, 3), *(part.swapaxes(0, 1) for part in state)]
    check(source, {name: array.swapaxes(0, 1) for name, array in feeds.items()}, expected)


@each(("kind", "products"), [("RNN", 1), ("LSTM", 1), ("GRU", 2)])
def test_gates_are_joined_inside_the_loop(kind, products):
    model = check(*recurrent(kind, **({"linear_before_reset": 1} if kind == "GRU" else {})))
    (scan,) = operations(model, "scan")
    assert sum(op.name == "linear" for op in scan.regions[0].ops) == len(operations(model, "linear")) == products
