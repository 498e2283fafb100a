"""Quantized ONNX models against onnxruntime, which computes in float: an operator may differ by one step."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import frontends
from frontends.onnx import supported
from frontends.options import ImportOptions
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import (
    Input,
    check,
    compiled,
    execute,
    floats,
    ints,
    operations,
    parse,
    reference,
    single,
)

DATA = Path(__file__).parents[1] / "data"
MS = "com.microsoft"
I8, U8, I16, U16, I32, F32 = np.int8, np.uint8, np.int16, np.uint16, np.int32, np.float32
EIGHT_BITS = pytest.mark.parametrize("dtype", [I8, U8])


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    array = np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)
    array.flat[:2] = limits.min, limits.max
    return array


def grid(dtype, scale, zero):
    """A scale and a zero point that cover the same real range in every type as they do in int8."""
    return F32(scale / 256 if dtype in (I16, U16) else scale), dtype(zero + {U8: 128, U16: 32768}.get(dtype, 0))


def fed(dtype, *shape, scale=0.02, zero=-7, seed=0):
    return Input(integers(dtype, *shape, seed=seed)), *grid(dtype, scale, zero)


def weights(*shape, axis=None, dtype=I8, skewed=False):
    count = () if axis is None else (shape[axis],)
    rng = np.random.default_rng(shape)
    zero = rng.integers(1, 9, count) * skewed + 128 * (dtype == U8)
    return integers(dtype, *shape, seed=1), np.asarray(rng.uniform(0.002, 0.004, count), F32), np.asarray(zero, dtype)


class Net:
    """Builds a graph node by node. A tuple operand is dequantized; a fourth item in it holds the attributes."""

    def __init__(self):
        self.nodes, self.constants, self.feeds = [], [], {}

    def name(self, x):
        if isinstance(x, tuple):
            return self("DequantizeLinear", *x[:3], **(x[3] if x[3:] else {}))
        if isinstance(x, str):
            return x
        name = f"in{len(self.feeds) + len(self.constants)}"
        if isinstance(x, Input):
            self.feeds[name] = x.array
        else:
            self.constants.append(numpy_helper.from_array(np.asarray(x), name))
        return name

    def __call__(self, kind, *operands, **attributes):
        names = [self.name(x) for x in operands]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def model(self, y):
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        graph = helper.make_graph(self.nodes, "test", ports, [helper.make_empty_tensor_value_info(y)], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), self.feeds


def float_operators(model):
    return [op.name for op in model.graph.walk() if any(value.dtype == F32 for value in op.results)]


def check_integer(source, feeds, steps=1):
    expected = reference(source, feeds)
    assert len(np.unique(expected[0])) > 4, "the test's output is saturated"
    model = check(source, feeds, expected, steps, jit=True)
    assert not float_operators(model)
    assert not any(op.attrs["double_round"] for op in operations(model, "rescale"))
    return model


def check_group(dtype, kind, *operands, scale=0.05, zero=9, steps=1, **attributes):
    net = Net()
    y = net("QuantizeLinear", net(kind, *operands, **attributes), *grid(dtype, scale, zero))
    return check_integer(*net.model(y), steps)


def check_stored_as_integers(source, feeds):
    model = check(source, feeds, jit=True)
    largest = max(operations(model, "const"), key=lambda op: op.result.type.size)
    assert largest.result.dtype == I8


@pytest.mark.parametrize("dtype", [I8, U8, I16])
@pytest.mark.parametrize("per_axis", [False, True])
def test_quantize_rounds_ties_to_even_and_saturates(dtype, per_axis):
    x = np.append(np.arange(-300, 300) / 8, [-1e5, 1e5, 0.3]).astype(F32).reshape(-1, 3)
    scale, zero = (F32([0.25, 0.1, 0.5]), dtype([3, 4, 5])) if per_axis else (F32(0.25), dtype(3))
    check(*single("QuantizeLinear", [Input(x), scale, zero], opset=21, axis=-1), jit=True)


@pytest.mark.parametrize("dtype", [I8, U8, I16, I32])
def test_dequantize(dtype):
    q, zero = Input(integers(dtype, 3, 5)), dtype([0, 0, 0] if dtype == I32 else [3, 4, 5])
    check(*single("DequantizeLinear", [q, F32([0.25, 0.1, 0.5]), zero], opset=21, axis=0), jit=True)
    check(*single("DequantizeLinear", [q, Input(F32(0.3))], opset=21))


def test_ports_carry_their_quantization():
    model = check_group(I8, "Relu", fed(I8, 3, 7, scale=0.25), scale=0.5)
    assert [(port.scale, port.zero_point) for port in model.inputs + model.outputs] == [(0.25, -7), (0.5, 9)]


def test_an_equal_pair_vanishes():
    assert not check_group(I8, "Identity", fed(I8, 3, 7), scale=0.02, zero=-7, steps=0).graph.ops


@pytest.mark.parametrize(("dtype", "stored", "skewed"), [(I8, I8, 0), (U8, U8, 1), (U8, I8, 0), (I16, I8, 0)])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("kind", "shape", "kernel", "attributes"),
    [
        ("Conv", (1, 3, 7, 6), (6, 3, 3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ("Conv", (1, 3, 11), (6, 1, 3), {"group": 3, "dilations": [2], "pads": [4, 0]}),
        ("Conv", (2, 4, 9), (6, 2, 3), {"group": 2, "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", (1, 3, 7), (3, 6, 3), {"strides": [2], "dilations": [2], "pads": [1, 0]}),
        ("Gemm", (5, 19), (6, 19), {"transB": 1}),
        ("Gemm", (19, 5), (19, 6), {"transA": 1, "alpha": 0.5, "beta": 2.0}),
    ],
)
def test_layers(dtype, stored, skewed, per_channel, kind, shape, kernel, attributes):
    axis = kernel.index(6)
    x, w = fed(dtype, *shape), weights(*kernel, axis=axis if per_channel else None, dtype=stored, skewed=skewed)
    bias = integers(I16, 6).astype(I32) // 4, x[1] * w[1], np.zeros_like(w[2], I32), {"axis": 0}
    check_group(dtype, kind, x, (*w, {"axis": axis}), bias, **attributes)


@EIGHT_BITS
def test_a_product_takes_its_bias_and_activation_along(dtype):
    net = Net()
    y = net("Add", net("MatMul", fed(dtype, 2, 3, 19), weights(19, 5, axis=1)), floats(5))
    model = check_integer(*net.model(net("QuantizeLinear", net("Clip", y, F32(0), F32(2)), *grid(dtype, 0.03, 5))))
    assert [op.name for op in model.graph.ops if op.name != "const"] == ["linear", "rescale", "clamp"]


@pytest.mark.parametrize("dtype", [I8, U8, I16])
@pytest.mark.parametrize("kind", ["Add", "Sub", "MatMul"])
def test_two_activations(dtype, kind):
    check_group(dtype, kind, fed(dtype, 2, 5, 5), fed(dtype, 5, 5, scale=0.013, zero=20, seed=1))


@EIGHT_BITS
@pytest.mark.parametrize("kind", ["Add", "Sub", "Mul"])
def test_arithmetic_with_a_constant(dtype, kind):
    check_group(dtype, kind, weights(7, dtype=dtype, skewed=True), fed(dtype, 3, 7), scale=0.02)


@EIGHT_BITS
@pytest.mark.parametrize("kind", ["Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "Gelu", "Elu", "Abs"])
def test_activations_become_tables(dtype, kind):
    model = check_group(dtype, kind, fed(dtype, 5, 41), scale=0.011)
    assert len(operations(model, "table")) == 1


@EIGHT_BITS
@pytest.mark.parametrize(("scale", "zero"), [(0.02, -7), (0.007, 3)])
@pytest.mark.parametrize(
    ("kind", "operands", "attributes"),
    [
        ("MaxPool", [], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1]}),
        ("AveragePool", [], {"kernel_shape": [2, 3], "pads": [1, 1, 0, 1]}),
        ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1}),
        ("GlobalAveragePool", [], {}),
        ("ReduceMax", [ints(2)], {}),
        ("Pad", [ints(0, 0, 1, 0, 0, 0, 2, 1)], {}),
        ("Pad", [ints(0, 0, 1, 0, 0, 0, 2, 1), F32(0.3)], {}),
        ("Pad", [ints(0, 0, 1, 0, 0, 0, 2, 1)], {"mode": "reflect"}),
        ("Transpose", [], {"perm": [0, 2, 3, 1]}),
        ("Slice", [ints(-1), ints(0), ints(3), ints(-2)], {}),
        ("Gather", [Input(ints(2, 0, -1))], {"axis": 1}),
        ("Concat", [fed(I8, 1, 2, 5, 7, scale=0.01)], {"axis": 1}),
    ],
)
def test_pooling_and_data_movement(dtype, scale, zero, kind, operands, attributes):
    check_group(dtype, kind, fed(dtype, 1, 11, 5, 7), *operands, scale=scale, zero=zero, **attributes)


def test_what_has_no_integer_form_stays_in_float():
    net = Net()
    y = net("QuantizeLinear", net("ReduceProd", fed(I8, 7, 3), ints(1)), F32(0.05), I8(-3))
    assert "reduce_product" in float_operators(check(*net.model(y), steps=1))


def test_a_bias_that_would_overflow_the_accumulator_is_added_in_float():
    net = Net()
    y = net("Gemm", fed(I8, 3, 7), weights(7, 2), F32([1e6, -2e6]))
    check(*net.model(net("QuantizeLinear", y, F32(3e4), I8(1))))


@pytest.mark.parametrize(
    ("kind", "x", "w", "attributes"),
    [
        ("MatMul", Input(floats(3, 19)), weights(19, 5, axis=1), {}),
        ("MatMul", Input(floats(3, 19)), weights(19, 5, dtype=U8, skewed=True), {}),
        ("MatMul", fed(U8, 3, 19), weights(19, 5, axis=1), {}),
        (
            "MatMul",
            Input(floats(3, 19)),
            (integers(I8, 19, 5), floats(3, 5) ** 2, "", {"axis": 0, "block_size": 8}),
            {},
        ),
        ("Conv", Input(floats(1, 3, 9)), (*weights(5, 3, 3, axis=0), {"axis": 0}), {"pads": [2, 0]}),
    ],
)
def test_a_float_layer_keeps_its_integer_weights(kind, x, w, attributes):
    net = Net()
    check_stored_as_integers(*net.model(net(kind, x, w, **attributes)))


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_an_embedding_keeps_its_integer_weights(axis):
    net = Net()
    table = *weights(11, 5, axis=axis), {"axis": axis or 0}
    check_stored_as_integers(*net.model(net("Gather", table, Input(ints(3, 10, -2)))))


def test_a_recurrent_layer_keeps_its_integer_weights():
    net = Net()
    y = net("LSTM", Input(floats(4, 1, 7)), weights(1, 20, 7), weights(1, 20, 5), floats(1, 40), hidden_size=5)
    check_stored_as_integers(*net.model(y))


@EIGHT_BITS
def test_qlinear_operators(dtype):
    x, other, out = fed(dtype, 1, 7, 9), fed(dtype, 1, 7, 9, scale=0.013, zero=20, seed=1), grid(dtype, 0.03, 9)
    bias = integers(I16, 5).astype(I32) // 4
    check_integer(*single("QLinearConv", [*x, *weights(5, 7, 3, axis=0), *out, bias], pads=[2, 1]))
    check_integer(*single("QLinearMatMul", [*x, *weights(9, 5, axis=1), *out]))
    gemm = [*fed(dtype, 3, 9), *weights(5, 9, axis=0), bias]
    check_integer(*single("QGemm", [*gemm, *out], domain=MS, transB=1, alpha=0.5))
    check(*single("QGemm", gemm, domain=MS, transB=1))
    for kind in ("QLinearAdd", "QLinearMul"):
        check_integer(*single(kind, [*x, *other, *out], domain=MS))
    check_integer(*single("QLinearConcat", [*out, *x, *other], domain=MS, axis=1))
    for kind, attributes in {
        "QLinearSigmoid": {},
        "QLinearLeakyRelu": {"alpha": 0.3},
        "QLinearAveragePool": {"kernel_shape": [3]},
        "QLinearGlobalAveragePool": {},
    }.items():
        check_integer(*single(kind, [*x, *out], domain=MS, **attributes))
    softmax, feeds = single("QLinearSoftmax", [*x, *grid(dtype, 1 / 256, -128)], domain=MS, axis=1)
    softmax.graph.node[0].attribute.append(helper.make_attribute("opset", 13))
    check_integer(softmax, feeds)
    check(*single("QuantizeLinear", [Input(floats(3, 7)), *out], domain=MS))
    check(*single("DequantizeLinear", x, domain=MS))


@pytest.mark.parametrize("dtype", [I8, U8])
def test_integer_products_are_exact(dtype):
    (x, _, zero), (w, _, zeros) = fed(U8, 2, 3, 19), weights(19, 5, axis=1, dtype=dtype, skewed=True)
    check_integer(*single("MatMulInteger", [x, w, zero, zeros]), steps=0)
    check_integer(*single("MatMulInteger", [x, Input(w), zero, zeros[0]]), steps=0)
    check_integer(*single("MatMulInteger", [x, w, Input(zero)]), steps=0)
    kernel, _, offset = weights(5, 3, 3, dtype=U8, skewed=True)
    model = check_integer(*single("ConvInteger", [x, kernel, zero, offset], pads=[2, 1]), steps=0)
    assert [value.dtype for value in operations(model, "conv2d")[0].operands] == [U8, I8, I32]


DYNAMIC = """
test (float[1,3,19] x) => (float[] y{more}) {{
    q, scale, zero = DynamicQuantizeLinear(x)
    both = Mul(scale, s)
    sums = {kind}(q, w, zero, z)
    real = Cast<to=1>(sums)
    y = Mul(real, both)
}}"""


@pytest.mark.parametrize(("kind", "shape"), [("MatMul", (19, 5)), ("Conv", (5, 3, 3))])
def test_dynamic_quantization_is_computed_in_float_and_says_so(kind, shape):
    (w, s, z), x = weights(*shape, dtype=U8, skewed=True), floats(1, 3, 19)
    twin = reference(*single(kind, [Input(x), (w.astype(F32) - z) * s]))
    model = check(parse(DYNAMIC.format(kind=f"{kind}Integer", more=""), w=w, s=s, z=z), {"x": x}, twin, jit=True)
    assert "stay in float" in model.notes[0]
    assert [op.operands[1].dtype for op in model.graph.ops if op.name in ("linear", "conv2d")] == [I8]


@pytest.mark.parametrize("more", ["uint8[] q", "float[] both", "uint8[] zero", "int32[] sums", "float[] real"])
def test_dynamic_quantization_that_shows_is_computed_exactly(more):
    w, s, z = weights(19, 5, dtype=U8, skewed=True)
    source = parse(DYNAMIC.format(kind="MatMulInteger", more=f", {more}"), w=w, s=s, z=z)
    assert not check(source, {"x": floats(1, 3, 19)}).notes


def test_fused_dynamic_products():
    (w, s, z), x, bias = weights(19, 5, axis=1), floats(3, 19), floats(5)
    source, feeds = single("DynamicQuantizeMatMul", [Input(x), w, s, z, bias], domain=MS)
    assert check(source, feeds, [x @ (w * s) + bias]).notes
    q, scale, zero = fed(U8, 3, 19)
    check(*single("MatMulIntegerToFloat", [q, w, scale, s, zero, z, bias], domain=MS))


@pytest.mark.parametrize("shape", [(2,), (2, 20)])
def test_dynamic_lstm(shape):
    x, bias, zero = Input(floats(6, 1, 7)), floats(2, 40), np.full(shape, 131, U8)
    stored = [integers(U8, 2, size, 20) for size in (7, 5)]
    scales = [np.random.default_rng(seed).uniform(0.002, 0.004, shape).astype(F32) for seed in (0, 1)]
    real = [((q - F32(131)) * s.reshape(2, 1, -1)).transpose(0, 2, 1) for q, s in zip(stored, scales, strict=True)]
    options = {"outputs": 3, "hidden_size": 5, "direction": "bidirectional"}
    operands = [x, *stored, bias, *[None] * 4, scales[0], zero, scales[1], zero]
    source, feeds = single("DynamicQuantizeLSTM", operands, domain=MS, **options)
    twin = reference(*single("LSTM", [x, *real, bias], **options))
    assert check(source, feeds, twin, jit=True).notes
    # The twin is the right one: it differs from the operator only by the rounding of 8-bit activations.
    np.testing.assert_allclose(twin[0], reference(source, feeds)[0], atol=0.01)


@pytest.mark.parametrize(("name", "shape"), [("lstm2", (1, 37, 16)), ("tcn_pad", (1, 16, 37))])
def test_exports(name, shape):
    path, feeds = DATA / f"ortquant_{name}_qdq_int8.onnx", {"x": floats(*shape)}
    model = frontends.load(path, ImportOptions(streaming=True))
    assert not model.graph.arguments[0].type.is_static
    graph = onnx.load(path).graph
    step = next(numpy_helper.to_array(t) for t in graph.initializer if t.name == graph.node[-1].input[1])
    for (result,) in (execute(model, [feeds["x"]]), compiled(path, feeds)):
        np.testing.assert_allclose(result, reference(path, feeds)[0], rtol=0, atol=1.01 * step)
    if name == "tcn_pad":  # only the first quantization and the last dequantization
        assert [op for op in float_operators(model) if op != "const"] == ["div", "round", "add", "cast", "mul"]


def test_a_scale_of_the_wrong_length_is_refused():
    source, _ = single("DequantizeLinear", [Input(integers(I8, 3, 5)), F32([1, 2, 3])])
    with pytest.raises(Refusal, match=r"the_layer.*does not fit"):
        frontends.load(source)


def test_an_infinite_scale_is_refused():
    source, _ = single("QuantizeLinear", [Input(floats(3, 5)), F32(np.inf), I8(0)])
    with pytest.raises(Refusal, match=r"the_layer.*not finite"):
        frontends.load(source)


def test_other_domains_are_listed_with_their_name():
    assert {"Conv", "QLinearConv", "com.microsoft.QGemm"} <= set(supported())
