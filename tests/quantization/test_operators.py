"""Each operator's integer form against onnxruntime, on data that the calibration has not seen."""

import numpy as np
import pytest

import converter
from converter.calibration.comparing import as_given
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32
from reactive.lus.interpreter import ProgramInterpreter
from tests.frontends.onnx_support import floats, ints, parse, reference
from tests.quantization.support import forbid_wrapping, snr

NUMBERS = {name: np.float32(x) for name, x in {"eps": 1e-6, "half": 0.5, "third": 0.3, "three": 3, "far": -1e9}.items()}
NUMBERS |= {"last": ints(-1), "two": ints(2), "axis": np.int64(1), "w": floats(11, 11) / 3, "bias": floats(11, seed=1)}
NUMBERS |= {"gain": floats(11, seed=2), "filters": np.maximum(floats(11, 11, seed=3), 0), "zero": np.float32(0)}
NUMBERS |= {"powers": np.linspace(0.2, 1.5, 11, dtype=F32), "triangle": np.tril(np.ones((3, 11), bool), 4)}
NUMBERS |= {"image": ints(1, 1, 3, 11), "kernel": floats(1, 2, 2, 3), "one_bias": floats(2), "length": np.int64(16)}
NUMBERS |= {"wholes": np.arange(11, dtype=F32) % 4}
POSITIVE = "s = Mul(x, x) p = Add(s, eps)"


def model(body, outputs="float[?] y"):
    numbers = {
        name: x
        for name, x in NUMBERS.items()
        if name in body.replace("(", " ").replace(")", " ").replace(",", " ").split()
    }
    return parse(f"m (float[3, 11] x) => ({outputs}) {{ {body} }}", 20, **numbers)


def quantized(source, data=None, **options):
    data = floats(200, 3, 11, seed=9) if data is None else data
    return converter.convert(source, **{"quantize": "int16x8", "calibration": data} | options)


def compared(source, conversion, inputs):
    loaded = conversion.load()
    return [loaded.step(x)[0] for x in inputs], [reference(source, {"x": x})[0] for x in inputs]


# 16 bits with two of headroom give about 75 dB, and int8 weights about 45.
@pytest.mark.parametrize(
    ("body", "least"),
    [
        ("s = Sigmoid(x) t = Tanh(x) e = Erf(x) p = Mul(s, t) y = Sub(p, e)", 70),
        ("y = Gelu(x)", 70),
        ("s = Softplus(x) t = Elu(s) y = Mish(t)", 70),
        ("y = HardSwish(x)", 70),
        ("a = Mul(x, three) b = Mul(a, three) y = Selu(b)", 55),
        ("a = Mul(x, three) b = Mul(a, three) s = Softmax(b) y = Log(s)", 65),
        ("a = Mul(x, far) b = Abs(a) n = Neg(b) y = Mul(n, x)", 65),
        ("y = Pow(x, wholes)", 55),
        ("g = Greater(x, three) f = Cast<to=1>(g) c = Less(f, third) y = Where(c, x, gain)", 65),
        ("r = Relu(x) c = Less(r, eps) y = Where(c, gain, r)", 65),
        ("g = Greater(x, half) f = Cast<to=1>(g) m = Mul(f, far) a = Add(x, m) y = ReduceMax(a, last)", 65),
        ("y = PRelu(x, gain)", 70),
        ("a = Abs(x) n = Neg(x) m = Max(a, gain) k = Min(n, half) y = Mul(m, k)", 70),
        ("y = LayerNormalization(x, gain, bias)", 70),
        ("y = Softmax(x)", 65),
        ("y = LogSoftmax<axis=0>(x)", 65),
        ("m = Where(triangle, x, far) y = Softmax(m)", 65),
        ("g = Greater(x, zero) f = Cast<to=1>(g) m = Mul(f, far) a = Add(x, m) e = Exp(a) y = Add(e, x)", 55),
        ("e = Exp(x) y = ReduceSum(e, last)", 65),
        (f"{POSITIVE} t = ReduceMean(p, last) r = Sqrt(t) y = Div(x, r)", 70),
        (f"{POSITIVE} y = Pow(p, third)", 60),
        (f"{POSITIVE} y = Pow(p, powers)", 55),
        ("y = Pow(x, three)", 65),
        (f"{POSITIVE} mel = MatMul(p, filters) y = Log(mel)", 45),
        ("a = Abs(x) d = Add(a, half) s = Sign(gain) n = Mul(d, s) y = Div(bias, n)", 65),
        ("a = Mul(x, three) s = Sin(a) c = Cos(x) y = Mul(s, c)", 65),
        ("y = CumSum(x, axis)", 70),
        ("t = Transpose(x) y = MatMul(x, t)", 70),
        ("y = Gemm<alpha=0.5>(x, w, bias)", 42),
        ("i = Reshape(x, image) y = ConvTranspose<strides=[1, 2]>(i, kernel, one_bias)", 42),
        (
            """i = Reshape(x, image) a = AveragePool<kernel_shape=[2, 3], pads=[1, 1, 0, 1]>(i)
            y = MaxPool<kernel_shape=[2, 2]>(a)""",
            70,
        ),
        ("c = Unsqueeze(x, last) y = DFT(c, length, axis)", 65),
        ("y, i = TopK(x, two)", 70),
        (
            """s = ReduceSum<keepdims=0>(x) c = Greater(s, zero) y = If(c) <
            then_branch = a () => (float[3, 11] t) { t = Tanh(x) },
            else_branch = b () => (float[3, 11] e) { e = Mul(x, x) }>""",
            60,
        ),
    ],
)
def test_operators_are_accurate_and_saturate(body, least, monkeypatch):
    source, inputs = model(body), floats(12, 3, 11, seed=4)
    conversion = quantized(source, integer_ports=False)
    assert snr(*compared(source, conversion, inputs)) > least
    loaded, meaning = conversion.load(), ProgramInterpreter(conversion.compiled.streamed.program)
    forbid_wrapping(monkeypatch)
    for x in (inputs[0] * 1e4, inputs[1] * 1e-6, inputs[2] * 0, -np.abs(inputs[3]) * 1e30, np.abs(inputs[3]) * 1e30):
        assert meaning.step([x])[0].tobytes() == loaded.step(x)[0].tobytes()


@pytest.mark.parametrize("name", ["Floor", "Ceil", "Round"])
def test_rounding_is_exact_away_from_its_steps(name):
    source, inputs = model(f"y = {name}(x)"), np.round(floats(5, 3, 11) * 4) / 4 + np.float32(0.125)
    np.testing.assert_array_equal(*compared(source, quantized(source), inputs))


def test_a_norm_holds_for_quiet_frames():
    source, levels = model("y = LayerNormalization<epsilon=1e-9>(x, gain, bias)"), np.logspace(0, -2, 5, dtype=F32)
    conversion = quantized(source)
    for level, least in zip(levels, (70, 60, 50, 40, 30), strict=True):
        assert snr(*compared(source, conversion, floats(5, 3, 11) * level)) > least


def test_silence_gives_the_logarithm_of_the_epsilon():
    source = model(f"{POSITIVE} y = Log(p)")
    given, expected = compared(source, quantized(source, floats(200, 3, 11) * 1e3), np.zeros((1, 3, 11), F32))
    np.testing.assert_allclose(given, expected, 1e-4)


def test_loud_input_saturates():
    source, x = model("y = Gemm(x, w, bias)"), np.full((3, 11), 1e6, F32)
    loaded = quantized(source, quantize="int8").load()
    assert (loaded.step(x)[0] == loaded.step(x * 1e6)[0]).all() and np.abs(loaded.step(x)[0]).max() < 50


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
@pytest.mark.parametrize("body", ["c = Sub(x, mean) n = Div(c, sizes) y = MatMul(n, w)", "y = MatMul(x, folded)"])
def test_raw_features_may_differ_widely_in_size(body, mode):
    sizes, w = np.logspace(-2, 3, 11, dtype=F32), floats(11, 5)
    mean = sizes * np.linspace(-2, 2, 11, dtype=F32)
    numbers = {"folded": w / sizes[:, None]} if "folded" in body else {"mean": mean, "sizes": sizes, "w": w}
    source = parse(f"m (float[3, 11] x) => (float[?] y) {{ {body} }}", **numbers)
    conversion = quantized(source, floats(200, 3, 11) * sizes + mean, quantize=mode)
    assert snr(*compared(source, conversion, floats(9, 3, 11, seed=4) * sizes + mean)) > 30


@pytest.mark.parametrize(("seen", "integer_ports"), [(0, False), (-1e9, False), (0, True)])
def test_a_mask_may_be_an_input(seen, integer_ports):
    source = parse("m (float[3, 11] x, float[11] mask) => (float[?] y) { a = Add(x, mask) y = Softmax(a) }")
    data = {"x": floats(50, 3, 11), "mask": (floats(50, 11, seed=1) > 0.5) * np.float32(seen)}
    feeds = {"x": floats(3, 11, seed=2), "mask": (np.arange(11) > 6) * np.float32(-1e9)}
    conversion = quantized(source, data, integer_ports=integer_ports)
    ports = conversion.compiled.streamed.program
    (given,) = conversion.load().step(*as_given(ports.inputs, [list(feeds.values())])[0])
    assert snr(given * (ports.outputs[0].port.scale or 1), reference(source, feeds)[0]) > 50


def test_a_count_that_calibration_only_saw_at_zero():
    source = model("g = Greater(x, three) f = Cast<to=1>(g) n = ReduceSum(f, last) y = Mul(n, x)")
    assert snr(*compared(source, quantized(source, floats(50, 3, 11).clip(-2.9, 2.9)), [floats(3, 11) / 9 + 3])) > 60


@pytest.mark.parametrize("product", ["Mul", "MatMul"])
def test_a_rotary_position_outgrows_its_calibration(product, monkeypatch):
    rates = np.float32([[1, 0.3162, 0.0011, 0.0003]])
    body = f"p = Cast<to=1>(x) a = {product}(p, rates) y = Sin(a)"
    conversion = quantized(
        parse(f"m (int64[1, 1] x) => (float[?] y) {{ {body} }}", rates=rates), np.arange(99)[:, None, None]
    )
    meaning = ProgramInterpreter(conversion.compiled.streamed.program)
    forbid_wrapping(monkeypatch)
    for position in (0, 7, 5003, 1_000_003):
        (given,) = meaning.step([np.array([[position]])])
        np.testing.assert_allclose(given, np.sin(position * rates.astype(float)), atol=2e-4 + position * 1e-8)


def test_an_embedding_is_stored_as_int8():
    table = floats(500, 13) * np.logspace(-3, 0, 13, dtype=F32)
    source = parse("m (int64[5] x) => (float[5, 13] y) { y = Gather(table, x) }", table=table)
    conversion, x = quantized(source, np.arange(200).reshape(40, 5)), ints(499, 0, 250, 7, 301)
    assert conversion.manifest["weight_bytes"] < table.size + 100
    assert (np.abs(conversion.load().step(x)[0] - table[x]) <= np.abs(table).max(0) / 253).all()


@pytest.mark.parametrize(
    ("body", "name"), [("y = ReduceProd(x, last)", "reduce_product"), ("y = Mod<fmod=1>(x, gain)", "rem")]
)
def test_an_operator_without_a_rule_is_refused_by_name(body, name):
    with pytest.raises(Refusal, match=rf"layer 'y'.*{name} has no integer form.*--quantize"):
        quantized(model(body))
