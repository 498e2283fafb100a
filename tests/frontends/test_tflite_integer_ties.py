"""Scales whose ratio is a hair from 1.5, so that half the results are a hair from a tie.

The rounding then shows whether each factor is worked out in float32 or in float64, which random scales almost never do.
"""

import numpy as np
import pytest

from tests.frontends.tflite_integer_support import I8, I16, U8, emit, every, runtime_for
from tests.frontends.tflite_support import Net, Options, check, i32, micro

WINDOW = {"stride_h": 1, "stride_w": 1, "padding": "VALID"}
PRODUCTS = {
    "CONV_2D": Options("Conv2D", **WINDOW),
    "DEPTHWISE_CONV_2D": Options("DepthwiseConv2D", depth_multiplier=1, **WINDOW),
    "TRANSPOSE_CONV": Options("TransposeConv", **WINDOW),
    "FULLY_CONNECTED": Options("FullyConnected", keep_num_dims=True),
    "BATCH_MATMUL": Options("BatchMatMul"),
    "MUL": Options("Mul"),
    "PRELU": None,
}
OTHERS = ["RELU", "ABS", "ELU", "LEAKY_RELU", "QUANTIZE", "SUM", "ADD", "SUB", "DIV", "SQUARED_DIFFERENCE"]


def scales(count):
    return np.random.default_rng(7).uniform(0.01, 0.03, (count, 2)).astype(np.float32).tolist()


def add_case(net, kind, dtype, s, t):
    middle = 128 if dtype == U8 else 0
    x = net.input((np.arange(-40, 41) + middle).astype(dtype).reshape(1, -1, 1, 1), scale=s, zero_point=middle)
    shape = (1, 1) if kind in ("FULLY_CONNECTED", "BATCH_MATMUL") else (1, 1, 1, 1)
    one, zero = (net.constant(np.full(shape, n + middle, dtype), scale=t, zero_point=middle) for n in (1, 0))
    operands, options, unit = [x], None, s
    if kind in PRODUCTS:
        operands, options, unit = [x, one], PRODUCTS[kind], s * t
        if kind == "TRANSPOSE_CONV":
            operands = [i32(*x.shape), one, x]
        elif "CON" in kind:
            operands.append(net.constant(i32(0), scale=unit))
    elif kind == "LEAKY_RELU":
        options, unit = Options("LeakyRelu", alpha=32 * t), 32 * s * t
    elif kind == "SUM":
        operands, options = [x, i32(3)], Options("Reducer", keep_dims=True)
    elif kind in ("ADD", "SUB"):
        operands, options = [x, zero], Options(kind.title())
    elif kind == "DIV":
        operands, options, unit = [x, one], Options("Div"), s / t * 0.6
    elif kind == "SQUARED_DIFFERENCE":
        operands, unit = [x, zero], s * s
    emit(net, kind, operands, x.shape, dtype, {"scale": unit / 1.5, "zero_point": middle}, options)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *((kind, I8) for kind in (*PRODUCTS, *OTHERS)),
        *((kind, U8) for kind in (*PRODUCTS, *OTHERS) if kind not in ("BATCH_MATMUL", "ABS", "ELU", OTHERS[-1])),
    ],
)
def test_factors(kind, dtype):
    net = Net()
    for s, t in scales(16):
        add_case(net, kind, dtype, s, t)
    check(net, runtime_for(dtype))


def test_svdf_factors():
    net = Net()
    for i, (s, t) in enumerate(scales(24)):
        first, second = (1.5, 1) if i % 2 else (1, 1.5)
        x = net.input(np.arange(-40, 41, dtype=I8)[:, None], scale=s)
        state = net.tensor(x.shape, I16, float(np.float32(s * t / first)), variable=True)
        features, times = (net.constant(np.ones((1, 1), dtype), scale=t) for dtype in (I8, I16))
        operands = [x, features, times, net.constant(i32(0), scale=state.scale * t), state]
        emit(net, "SVDF", operands, x.shape, I8, {"scale": state.scale * t / second}, Options("SVDF", rank=1))
    check(net, micro)


@pytest.mark.parametrize("dtype", [I8, U8])
def test_hard_swish_multiplier(dtype):
    net, middle = Net(), 128 if dtype == U8 else 0
    for i, (s, _) in enumerate(scales(100)):
        x = net.input(every(dtype), scale=s, zero_point=middle)
        described = {"scale": s * 32768 / (16384.5 + 151 * i), "zero_point": middle}
        emit(net, "HARD_SWISH", [x], x.shape, dtype, described)
    check(net, runtime_for(dtype))


def test_rsqrt_factor():
    net = Net()
    for s, _ in scales(10):
        x = net.input(every(I8), scale=s, zero_point=-128)
        emit(net, "RSQRT", [x], x.shape, I8, {"scale": s**-0.5 / (127.5 - 2**-14), "zero_point": -20})
    check(net, micro)


@pytest.mark.parametrize("fused", [False, True])
def test_the_top_of_relu6(fused):
    net = Net()
    for top in range(70, 100):
        x = net.input(every(I8), scale=6 / (top + 0.5))
        options = Options("Add", fused_activation_function="RELU6")
        net.output(net.op("ADD", x, x, options=options) if fused else net.op("RELU6", x))
    check(net, micro)
