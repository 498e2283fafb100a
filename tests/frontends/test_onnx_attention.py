"""Attention, normalisation and onnxruntime's own operators, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest

from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import Input, check, check_operator, data, floats, ints, operations, parse, single
from tests.frontends.test_onnx_quantized import EIGHT_BITS, MS, fed, grid, integers

ONE_BLIND_QUERY = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 1]], bool)


@pytest.mark.parametrize("mask", [None, ONE_BLIND_QUERY, Input(ONE_BLIND_QUERY), data(2, 1, 3, 5)])
@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"softcap": 1.5, "scale": 0.7}])
def test_attention_with_shared_heads(mask, attributes):
    operands = data(2, 6, 3, 7), data(2, 2, 5, 7), data(2, 2, 5, 3), mask
    check_operator("Attention", *operands, opset=23, **attributes)


def test_attention_with_a_past():
    operands = data(1, 2, 14), data(1, 2, 7), data(1, 2, 3), None, data(1, 1, 3, 7), data(1, 1, 3, 3)
    check(*single("Attention", operands, 23, 3, q_num_heads=2, kv_num_heads=1, is_causal=1), jit=True)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    operands = data(1, 3, 20), floats(9, 3), floats(9, 3, seed=1), Input(ints(4, 0, 8)[None])
    check_operator("RotaryEmbedding", *operands, opset=23, num_heads=2, rotary_embedding_dim=6, interleaved=interleaved)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("ii", [(3, 3)]), ("iji->ji", [(3, 2, 3)]), ("iii->i", [(3, 3, 3)]), ("bii,ij->bj", [(2, 3, 3), (3, 5)])],
)
def test_einsum_diagonals(equation, shapes):
    check_operator("Einsum", *(data(*shape) for shape in shapes), equation=equation)


def test_normalisations():
    check_operator("LRN", data(2, 7, 3, 2), size=5, alpha=0.8, beta=0.6, bias=1.5)
    check_operator("MeanVarianceNormalization", data(2, 3, 5, 3))
    check_operator("MeanVarianceNormalization", data(2, 3, 5), axes=[1])
    check_operator("SimplifiedLayerNormalization", data(2, 3, 5), floats(5), opset=13, epsilon=0.1)
    parameters = [np.abs(floats(3, 5, seed=i)) for i in range(4)]
    check_operator("BatchNormalization", data(2, 3, 5), *parameters, opset=7, spatial=0)


CONV = data(1, 3, 5, 7), floats(5, 3, 3, 3), floats(5)
GEMM = data(3, 7), floats(5, 7), floats(5)
PROJECTIONS = data(2, 5, 6), floats(6, 18, scale=0.4), floats(18)
FUSED = [
    ("FusedConv", CONV, {"activation": "Clip", "activation_params": [-0.5, 2.0]}),
    ("FusedConv", CONV, {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}),
    ("FusedConv", (*CONV, data(1, 5, 3, 5)), {"activation": "Relu"}),
    ("FusedGemm", GEMM, {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}),
    ("FusedGemm", GEMM, {"transB": 1, "alpha": 0.3, "activation": "Tanh"}),
    ("FusedMatMul", (data(2, 7, 3), data(2, 5, 7)), {"transA": 1, "transB": 1, "alpha": 0.3}),
    ("FusedMatMul", (data(3, 2, 7), data(5, 2, 7)), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
    ("Gelu", (data(3, 7),), {}),
    ("BiasGelu", (data(3, 7), floats(7)), {}),
    ("FastGelu", (data(3, 7), floats(7)), {}),
    ("QuickGelu", (data(3, 7),), {}),
    ("SkipLayerNormalization", (data(2, 3, 7), data(3, 7), *floats(3, 7)), {"epsilon": 0.1}),
    ("SkipSimplifiedLayerNormalization", (data(2, 3, 7), data(1, 3, 7), *floats(2, 7)), {}),
    ("Attention", PROJECTIONS, {"num_heads": 2, "unidirectional": 1}),
    ("Attention", (*PROJECTIONS, Input(np.int32([3, 5]))), {"num_heads": 2, "qkv_hidden_sizes": [4, 4, 10]}),
    ("Attention", (*PROJECTIONS, np.int32(ONE_BLIND_QUERY[::2]), None, data(2, 3, 5, 5)), {"num_heads": 3}),
]


@pytest.mark.parametrize(("kind", "operands", "attributes"), FUSED)
def test_fused_operators(kind, operands, attributes):
    check_operator(kind, *operands, domain=MS, **attributes)


def test_a_model_that_onnxruntime_optimised(tmp_path):
    source = parse(
        """test (float[1, 3, 9] x) => (float[1, 5, 7] y) {
            c = Conv(x, w, bias)  r = Relu(c)  m = MatMul(r, v)  scaled = Mul(m, two)
            mean = ReduceMean<axes = [-1]>(scaled)  centred = Sub(scaled, mean)  square = Pow(centred, two)
            variance = ReduceMean<axes = [-1]>(square)  safe = Add(variance, epsilon)  deviation = Sqrt(safe)
            unit = Div(centred, deviation)  wide = Mul(unit, gain)  normal = Add(wide, shift)
            gate = Sigmoid(normal)  y = Mul(normal, gate)
        }""",
        opset=13,
        **{"w": floats(5, 3, 3), "bias": floats(5), "v": floats(7, 7), "gain": floats(7), "shift": floats(7, seed=1)},
        two=np.float32(2),
        epsilon=np.float32(0.01),
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(source.SerializeToString(), options)
    assert {node.op_type for node in onnx.load(path).graph.node} >= {"FusedConv", "LayerNormalization", "QuickGelu"}
    check(path, {"x": floats(1, 3, 9)}, jit=True)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero", ["none", "packed"])
def test_packed_weights_stay_integers(bits, zero):
    zeros = integers(np.uint8, 5, -(-3 * bits // 8)) if zero == "packed" else None
    operands = data(2, 37), integers(np.uint8, 5, 3, 2 * bits), np.abs(floats(5, 3)), zeros, None, floats(5)
    model = check(*single("MatMulNBits", operands, domain=MS, K=37, N=5, bits=bits, block_size=16), jit=bits == 4)
    assert {op.operands[1].dtype.kind for op in operations(model, "linear")} == {"i"}


def test_packed_weights_with_float_zero_points():
    operands = data(2, 37), integers(np.uint8, 5, 3, 8), floats(5, 3), floats(5, 3, seed=1) + 7
    check_operator("MatMulNBits", *operands, domain=MS, K=37, N=5, bits=4, block_size=16)


def test_a_packed_weight_of_the_wrong_size_is_refused():
    operands = data(2, 37), integers(np.uint8, 5, 2, 8), floats(5, 3)
    with pytest.raises(Refusal, match="do not fit N and K"):
        check_operator("MatMulNBits", *operands, domain=MS, K=37, N=5, bits=4, block_size=16)


@pytest.mark.parametrize(("code", "low"), [(onnx.TensorProto.INT4, -8), (onnx.TensorProto.UINT4, 0)])
def test_four_bit_weights_in_blocks(code, low):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(code)
    w, z = ((integers(np.uint8, rows, 5) % 16 + np.int16(low)).astype(dtype) for rows in (19, 3))
    text = "test (float[2, 19] x) => (y) { v = DequantizeLinear<axis = 0, block_size = 8>(w, s, z)  y = MatMul(x, v) }"
    check(parse(text, 21, w=w, s=floats(3, 5), z=z), {"x": floats(2, 19)}, jit=True)
    with pytest.raises(Refusal, match="int4 tensors"):  # as int8, it would saturate in the wrong place
        check(
            parse("test (float[3, 5] x) => (y) { y = QuantizeLinear<axis = 0, block_size = 1>(x, x, z) }", 21, z=z), {}
        )


def test_unsigned_sixteen_bit_activations():
    text = "test (float[3, 19] x) => (q, y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"
    check(parse(text, 21, s=np.float32(2**-15), z=np.uint16(40001)), {"x": floats(3, 19)}, jit=True)


@EIGHT_BITS
def test_quantized_where(dtype):
    operands = Input(ONE_BLIND_QUERY), *fed(dtype, 3, 5), *fed(dtype, 5, scale=0.03, zero=4), *grid(dtype, 0.025, 9)
    check(*single("QLinearWhere", operands, domain=MS), steps=1, jit=True)


@pytest.mark.parametrize(("kind", "attributes"), [("Global", {}), ("", {"kernel_shape": [2, 3]})])
def test_quantized_pooling_with_channels_last(kind, attributes):
    operands = *fed(np.uint8, 1, 4, 5, 3), *grid(np.uint8, 0.015, 9)
    check(*single(f"QLinear{kind}AveragePool", operands, domain=MS, channels_last=1, **attributes), steps=1)
