"""Quantized element-wise operators against TFLite Micro, or against LiteRT for what it lacks."""

import numpy as np
import pytest

from midlevel_tosa.errors import Refusal
from tests.frontends.tflite_integer_support import (
    ACTIVATIONS,
    I8,
    I16,
    U8,
    assert_all_integer,
    emit,
    every,
    integers,
    quantization,
    random_input,
    runtime_for,
)
from tests.frontends.tflite_support import Net, Options, check, i32, litert, load, micro


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def pairs(net, rng, dtype, ties=False, spans=(8, 8)):
    """A column and a row. For 8 bits they broadcast to every pair of values."""
    values = integers(rng, 256, dtype) if dtype == I16 else every(dtype)
    shapes = ((256, 1), (1, 256))
    return [
        net.input(values.reshape(s), **quantization(rng, dtype, n, ties)) for s, n in zip(shapes, spans, strict=True)
    ]


@pytest.mark.parametrize("dtype", [I8, U8, I16])
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
def test_arithmetic(rng, kind, dtype):
    net = Net()
    for i, activation in enumerate([*ACTIVATIONS, "NONE", "NONE"]):
        ties = i >= 4
        operands = pairs(net, rng, dtype, ties, (8, 8 / (i + 1)))
        options = Options(kind.title(), fused_activation_function=activation)
        emit(net, kind, operands, (256, 256), dtype, quantization(rng, dtype, 14, ties), options)
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("dtype", [I8, I16])
def test_squared_difference(rng, dtype):
    net = Net()
    for ties in (False, False, True):
        described = quantization(rng, dtype, 100, ties)
        emit(net, "SQUARED_DIFFERENCE", pairs(net, rng, dtype, ties), (256, 256), dtype, described)
    assert_all_integer(check(net, micro, compiled=True))


@pytest.mark.parametrize("dtype", [I8, U8])
def test_division(rng, dtype):
    net = Net()
    for activation, ties in (("NONE", False), ("RELU6", False), ("NONE", True)):
        described = [quantization(rng, dtype, 8, ties) for _ in range(3)]
        x, y = (every(dtype).astype(int) - q["zero_point"] for q in described[:2])
        # The reference divides by zero, or shifts by more than 31 bits, for the values left out.
        x, y = every(dtype)[(abs(x) > 8) | (x == 0)], every(dtype)[y != 0]
        operands = net.input(x[:, None], **described[0]), net.input(y[None], **described[1])
        options = Options("Div", fused_activation_function=activation)
        emit(net, "DIV", operands, (x.size, y.size), dtype, described[2], options)
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


def test_a_tiny_quotient_is_zero():
    net = Net()
    x, y = (net.input(np.array(values, I8), scale=0.1) for values in ([1, -1, 2, 100], [127, 127, -128, 10]))
    emit(net, "DIV", [x, y], (4,), I8, {"scale": 0.5, "zero_point": 3}, Options("Div"))
    check(net, lambda content, calls: [[np.array([3, 3, 3, 23], I8)]], compiled=True)


@pytest.mark.parametrize("dtype", [I8, U8])
def test_comparisons(rng, dtype):
    net = Net()
    unlike = pairs(net, rng, dtype)
    fine, coarse = (
        [net.input(every(dtype).reshape(shape), scale=scale, zero_point=9) for shape in ((256, 1), (1, 256))]
        for scale in (0.001, 1 / 128)
    )
    for kind in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        for operands in (unlike, fine, coarse):
            emit(net, kind, operands, (256, 256), np.bool_, {})
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("dtype", [I8, U8, I16])
def test_extremes(rng, dtype):
    net, described = Net(), quantization(rng, dtype)
    operands = [net.input(integers(rng, shape, dtype), **described) for shape in ((3, 19), (19,))]
    for kind in ("MAXIMUM", "MINIMUM"):
        emit(net, kind, operands, (3, 19), dtype, described)
    assert not check(net, runtime_for(dtype), compiled=True).notes


def test_add_n_and_cumulative_sum(rng):
    net, described = Net(), {"scale": 0.02, "zero_point": -7}
    operands = [net.input(integers(rng, (5, 19), I8), **described) for _ in range(3)]
    emit(net, "ADD_N", operands, (5, 19), I8, {"scale": 0.04, "zero_point": 5})
    for axis, exclusive, reverse in ((0, False, False), (1, True, False), (-1, False, True), (0, True, True)):
        options = Options("Cumsum", exclusive=exclusive, reverse=reverse)
        emit(net, "CUMSUM", [operands[0], np.int32(axis)], (5, 19), I8, quantization(rng, I8, 20), options)
    model = check(net, micro, compiled=True)
    assert len(model.notes) == 2
    assert_all_integer(model)


UNARY = [
    *((kind, dtype, micro) for kind in ("RELU", "RELU6", "ABS", "LEAKY_RELU") for dtype in (I8, I16)),
    *((kind, I8, micro) for kind in ("HARD_SWISH", "ELU")),
    *((kind, U8, litert) for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "LEAKY_RELU", "HARD_SWISH")),
    *((kind, I8, litert) for kind in ("RELU_N1_TO_1", "RELU_0_TO_1", "EXP", "GELU")),
    ("EXP", I16, litert),
]


@pytest.mark.parametrize(("kind", "dtype", "runtime"), UNARY)
def test_activation_on_every_value(rng, kind, dtype, runtime):
    net = Net()
    for i, span in enumerate([0.7, 3, 8, 30, 8, 16]):
        x = net.input(every(dtype), **quantization(rng, dtype, span, ties=i > 3))
        options = {
            "LEAKY_RELU": Options("LeakyRelu", alpha=[0.2, 0.01, 1.5, 0.3, 0.5, -0.25 if runtime is micro else 0][i]),
            "GELU": Options("Gelu", approximate=bool(i % 2)),
        }
        emit(net, kind, [x], x.shape, dtype, quantization(rng, dtype, 1.5 * span, ties=i > 3), options.get(kind))
    model = check(net, runtime, compiled=True)
    assert_all_integer(model)
    if dtype == I8:
        assert len(model.graph.ops) <= len(model.outputs)


def test_int16_rsqrt():
    net = Net()
    for scale, output_scale in ((1e-4, 1e-3), (3.1e-5, 0.0057), (0.02, 2.2e-4), (1e-7, 0.11)):
        x = net.input(every(I16)[2**15 :], scale=scale)
        emit(net, "RSQRT", [x], x.shape, I16, {"scale": output_scale})
    assert_all_integer(check(net, micro, compiled=True))


@pytest.mark.parametrize(("kind", "runtime"), [("RSQRT", micro), ("LOG", litert)])
def test_functions_of_positive_values(kind, runtime):
    net = Net()
    for scale, output_scale in ((0.03, 0.02), (1 / 256, 1 / 16), (2.7, 0.0031), (0.0001, 0.3)):
        x = net.input(every(I8), scale=scale, zero_point=-128)
        emit(net, kind, [x], x.shape, I8, {"scale": output_scale, "zero_point": -100})
    assert_all_integer(check(net, runtime, compiled=True))


@pytest.mark.parametrize(
    ("kind", "dtype", "scale", "zero_point"),
    [
        ("LOGISTIC", I8, 2**-8, -128),
        ("LOGISTIC", U8, 2**-8, 0),
        ("LOGISTIC", I16, 2**-15, 0),
        ("TANH", I8, 2**-7, 0),
        ("TANH", U8, 2**-7, 128),
        ("TANH", I16, 2**-15, 0),
    ],
)
def test_sigmoid_and_tanh_on_every_value(rng, kind, dtype, scale, zero_point):
    net = Net()
    inputs = [quantization(rng, dtype, span) for span in (0.01, 1, 5, 12, 40, 300, 5000)]
    for described in [*inputs, *({"scale": 2.0**power} for power in (-13, -12, -11, -4))]:
        x = net.input(every(dtype), **described)
        emit(net, kind, [x], x.shape, dtype, {"scale": scale, "zero_point": zero_point})
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("dtype", [I8, U8, I16])
def test_prelu(rng, dtype):
    net, kind = Net(), U8 if dtype == U8 else I8
    for ties in (False, True):
        x = random_input(net, rng, (2, 9, 5, 11), dtype, ties=ties)
        slopes = net.constant(integers(rng, (1, 1, 11), kind), **quantization(rng, kind, 1, ties))
        emit(net, "PRELU", [x, slopes], x.shape, dtype, quantization(rng, dtype, 12, ties))
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("dtype", [I8, I16])
def test_quantize_rounds_halves_away_from_zero(rng, dtype):
    net, halves = Net(), np.arange(-700, 700, dtype=np.float32) / 2
    near = np.concatenate([halves, np.nextafter(halves, np.float32(0)), [1e6, -1e6, 32767.5, -32768.5]])
    for ties in (False, True):
        described = quantization(rng, dtype, ties=ties)
        x = net.input((near * described["scale"]).astype(np.float32))
        emit(net, "QUANTIZE", [x], x.shape, dtype, described)
    check(net, micro, compiled=True)


def test_requantize(rng):
    net = Net()
    for source, target in ((I8, I8), (I8, U8), (U8, I8), (I8, I16), (I16, I8), (I16, I16), (I8, np.int32)):
        for ties in (False, True):
            x = net.input(every(source), **quantization(rng, source, ties=ties))
            described = {"scale": 2**-14} if target == np.int32 else quantization(rng, target, 16, ties)
            emit(net, "QUANTIZE", [x], x.shape, target, described)
    wide = net.input(rng.integers(-(2**20), 2**20, 99).astype(np.int32), scale=1e-5, zero_point=40)
    emit(net, "QUANTIZE", [wide], wide.shape, I16, {"scale": 3e-4})
    assert_all_integer(check(net, micro, compiled=True))


@pytest.mark.parametrize("dtype", [I8, U8, I16])
def test_dequantize(rng, dtype):
    net = Net()
    x = net.input(every(dtype), **quantization(rng, dtype))
    emit(net, "DEQUANTIZE", [x], x.shape, np.float32, {})
    check(net, micro, compiled=True)


@pytest.mark.parametrize("dtype", [I8, U8, I16])
def test_concatenation(rng, dtype):
    net, described = Net(), quantization(rng, dtype)
    others = [described if dtype == I8 else quantization(rng, dtype, 5, ties) for ties in (False, True)]
    operands = [net.input(integers(rng, (3, 301), dtype), **q) for q in (described, *others)]
    emit(net, "CONCATENATION", operands, (3, 903), dtype, described, Options("Concatenation", axis=-1))
    assert_all_integer(check(net, runtime_for(dtype), compiled=True))


@pytest.mark.parametrize("kind", ["ARG_MAX", "ARG_MIN"])
def test_first_extreme_wins(rng, kind):
    net = Net()
    x = random_input(net, rng, (7, 61), I8)
    emit(net, kind, [x, i32(1)], (7,), np.int32, {}, Options(kind.title().replace("_", ""), output_type=2))
    check(net, micro, compiled=True)


@pytest.mark.parametrize(
    ("kind", "dtype", "described", "message"),
    [
        ("LOGISTIC", I8, {"scale": 0.1, "zero_point": -128}, "must have the scale"),
        ("HARD_SWISH", I16, {"scale": 0.1}, "not supported on int16"),
        ("RELU", I8, {"scale": 0.0}, "no valid scale"),
        ("RELU", I8, {"scale": 0.1, "zero_point": 300}, "out of range"),
    ],
)
def test_refusals(rng, kind, dtype, described, message):
    net = Net()
    emit(net, kind, [random_input(net, rng, (3,), dtype)], (3,), dtype, described)
    with pytest.raises(Refusal, match=message):
        load(net)
