"""Scans in their parallel forms: how they stream, and that they do not drift from a float64 recurrence."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import converter
from converter.validation.checking import check
from midlevel_tosa.errors import Refusal

WIDTH = 3
INTEGERS = {"zero": [0], "one": [1], "two": [2], "end": [2**62], "time": 1, "front": [0, 1, 0, 0, 0, 0]}
LOGCUMSUMEXP = """
    peak = ReduceMax(z, one)  shifted = Sub(z, peak)  powers = Exp(shifted)  sums = CumSum(powers, time)
    logs = Log(sums)  lcse = Add(logs, peak)
"""


def model(body, length="T", more_inputs="", more_outputs="", **constants):
    shape = f"float[1, {length}, {WIDTH}]"
    proto = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 20]> m ({shape} x {more_inputs}) '
        f"=> (float[1, N, {WIDTH}] y {more_outputs}) {{ {body} }}"
    )
    for name, value in (INTEGERS | constants).items():
        if any(name in node.input for node in proto.graph.node):
            array = np.asarray(value)
            array = array.astype(np.float32) if array.dtype.kind == "f" else array
            proto.graph.initializer.append(numpy_helper.from_array(array, name))
    return proto


def frames(count):
    return np.random.default_rng(count).uniform(-1, 1, (count, WIDTH)).astype(np.float32)


def streamed(proto, x, block=1, **options):
    """Every frame's result has to come on that frame's step."""
    conversion = converter.convert(proto, streaming=True, frames_per_step=block, **options)
    assert conversion.manifest["warnings"] == []
    loaded = conversion.load()
    return np.concatenate([loaded.step(part)[0] for part in x.reshape(-1, 1, block, WIDTH)], 1)[0]


def reference(proto, x):
    return onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": x[None]})[0][0]


def recurrence(a, b, start=0.0):
    """h[t] = a[t] h[t - 1] + b[t] in float64, by doubling."""
    a, h, reach = np.broadcast_to(a, b.shape).astype(np.float64), b.astype(np.float64), 1
    h[0] += a[0] * start
    while reach < len(h):
        h[reach:], a[reach:], reach = h[reach:] + a[reach:] * h[:-reach], a[reach:] * a[:-reach], 2 * reach
    return h


def assert_close(actual, expected, tolerance=5e-6):
    """Each channel against its own peak."""
    peak = np.abs(expected).max(0)
    np.testing.assert_allclose(actual / peak, expected / peak, rtol=0, atol=tolerance)


# One channel forgets at once, and one so slowly that float32 holds but a digit of its factor's distance from 1.
RATES = np.array([-3, -1e-2, -1e-6], np.float32)
START = np.array([[[0.5, 2, 7]]], np.float32)
DECAY = "gate = Sigmoid(x)  log_a = Mul(gate, rates)"
LONG = 200_000


def decays(x):
    return np.exp(RATES / (1 + np.exp(-x.astype(np.float64))))


def test_a_log_space_scan_from_an_initial_state_does_not_drift():
    body = f"""{DECAY}  s = CumSum(log_a, time)  a_star = Pad(s, front)  log_h0 = Log(start)
        values = Concat<axis = 1>(log_h0, x)  z = Sub(values, a_star)  {LOGCUMSUMEXP}
        log_h = Add(a_star, lcse)  h = Exp(log_h)  y = Slice(h, one, end, one)"""
    proto, x = model(body, rates=RATES, start=START), frames(LONG)
    expected = recurrence(decays(x), np.exp(x.astype(np.float64)), START[0, 0])
    assert_close(reference(proto, x[:20]), expected[:20], 1e-4)
    assert_close(streamed(proto, x[:20]), expected[:20])
    assert_close(streamed(proto, x, 50), expected)


def test_a_quotient_of_cumulative_products_does_not_drift():
    body = f"""{DECAY}  s = CumSum(log_a, time)  p = Exp(s)  q = Div(x, p)  sums = CumSum(q, time)
        all = Sub(start, sums)  half = Div(all, n)  y = Mul(p, half)"""
    x = frames(LONG)
    y = streamed(model(body, rates=RATES, start=START, n=2.0), x, 50)
    assert_close(y, recurrence(decays(x), -x, START[0, 0]) / 2)


@pytest.mark.parametrize(
    "rest",
    [
        f"z = Sub(x, s) {LOGCUMSUMEXP} log_h = Add(s, lcse) y = Exp(log_h)",
        "p = Exp(s) q = Div(x, p) c = CumSum(q, time) y = Mul(p, c)",
    ],
)
def test_check_stays_where_the_source_is_in_range(rest):
    proto = model(f"{DECAY} s = CumSum(log_a, time) {rest}", rates=RATES)
    result = check(converter.convert(proto, streaming=True, emit="llvm"), frames=300)
    assert result.passed and result.ticks >= 300 and 16 <= result.ticks / result.streams < 60


def test_a_cumulative_log_sum_exp_does_not_overflow():
    x = frames(LONG) * np.array([1, 30, 3000], np.float32)
    y = streamed(model(f"z = Identity(x) {LOGCUMSUMEXP} y = Identity(lcse)"), x, 50)
    assert_close(y, np.logaddexp.accumulate(x.astype(np.float64)))


@pytest.mark.parametrize("length", ["T", 100])
def test_a_running_sum_does_not_drift(length):
    x = frames(LONG) / 1000 + np.float32(0.1)
    y = streamed(model("y = CumSum(x, time)", length), x, 50, continuous=length != "T")
    assert_close(y, x.cumsum(0, np.float64), 2e-7)


@pytest.mark.parametrize("width", [5, 300])
def test_a_moving_sum_does_not_drift(width):
    body = """c = CumSum(x, time)  p = Pad(c, before)
        new = Slice(p, width, end, one)  old = Slice(p, zero, back, one)  y = Sub(new, old)"""
    x = frames(LONG) + np.float32(3)
    y = streamed(model(body, before=[0, width, 0, 0, 0, 0], width=[width], back=[-width]), x, 50)
    totals = np.pad(x.cumsum(0, np.float64), ((width, 0), (0, 0)))
    assert_close(y, totals[width:] - totals[:-width])


def test_an_oscillator_keeps_its_phase():
    x = np.tile(np.array([1e-5, 1e-3, 0.03], np.float32), (LONG, 1))
    y = streamed(model("s = CumSum(x, time)  phase = Mul(s, turn)  y = Sin(phase)", turn=2 * np.pi), x, 50)
    phase = 2 * np.pi * x.cumsum(0, np.float64)
    assert_close(y, np.sin(phase), 5e-5)


def test_an_initial_state_can_be_fed_back():
    body = f"""{DECAY}  padded = Pad(log_a, front)  a_star = CumSum(padded, time)  log_h0 = Log(h_in)
        values = Concat<axis = 1>(log_h0, x)  z = Sub(values, a_star)  {LOGCUMSUMEXP}
        log_h = Add(a_star, lcse)  h = Exp(log_h)  y = Slice(h, one, end, one)  h_out = Slice(y, last, end, one)"""
    state = f", float[1, 1, {WIDTH}] h_"
    proto, x = model(body, "T", state + "in", state + "out", rates=RATES, last=[-1]), frames(30)
    assert_close(streamed(proto, x), recurrence(decays(x), np.exp(x.astype(np.float64))))


def test_a_maximum_that_does_not_cancel_needs_the_future():
    body = "peak = ReduceMax(x, one)  z = Sub(x, peak)  powers = Exp(z)  y = CumSum(powers, time)"
    with pytest.raises(Refusal, match="lies in the future"):
        converter.convert(model(body), streaming=True)


def fft_convolution(length, size):
    kernel = np.random.default_rng(size).uniform(-1, 1, (length, WIDTH))
    spectrum = np.fft.rfft(kernel, size, 0)[..., None]
    body = """u = Unsqueeze(x, three)  f = DFT<onesided = 1>(u, size, time)
        re, im = Split<axis = 3, num_outputs = 2>(f)
        rr = Mul(re, real)  ii = Mul(im, imag)  ri = Mul(re, imag)  ir = Mul(im, real)
        r = Sub(rr, ii)  i = Add(ri, ir)  g = Concat<axis = 3>(r, i)
        v = DFT<onesided = 1, inverse = 1>(g, size, time)  w = Squeeze(v, three)  y = Slice(w, zero, count, one)"""
    proto = model(body, length, three=[3], size=size, count=[length], real=spectrum.real, imag=spectrum.imag)

    def expected(x):
        return np.fft.irfft(np.fft.rfft(x.astype(np.float64), size, 0) * spectrum[..., 0], size, 0)[:length]

    return proto, expected


@pytest.mark.parametrize(("length", "size"), [(11, 22), (21, 64)])
def test_an_fft_convolution_answers_on_every_frame(length, size):
    (proto, expected), x = fft_convolution(length, size), frames(2 * length)
    assert_close(streamed(proto, x), np.concatenate([expected(x[:length]), expected(x[length:])]))


def test_an_fft_stays_without_streaming():
    dumps = {}
    converter.convert(fft_convolution(21, 64)[0], dump_ir=dumps.__setitem__)
    assert "ext.fft" in dumps["optimize"] and "conv2d" not in dumps["optimize"]


@pytest.mark.parametrize("size", [11, 20, 16])
def test_a_convolution_that_wraps_round_waits_for_the_window(size):
    (proto, expected), x = fft_convolution(11, size), frames(11)
    conversion = converter.convert(proto, streaming=True, time_axis=1)
    assert "once per window" in conversion.manifest["warnings"][0]
    loaded = conversion.load()
    assert_close([loaded.step(frame[None, None]) for frame in x][-1][0][0], expected(x))


@pytest.mark.parametrize("decay", [1, 0.9])
def test_a_triangle_of_powers_keeps_one_frame_of_state(decay):
    lags = np.arange(40)[:, None] - np.arange(40)
    proto, x = model("y = MatMul(w, x)", 40, w=np.tril(0.3 * decay ** np.abs(lags))), frames(40)
    assert_close(streamed(proto, x), reference(proto, x))
    assert converter.convert(proto, streaming=True).manifest["state_bytes"] < 2 * 4 * WIDTH


def test_a_smoother_starts_from_the_first_frame():
    step = "step (float[1, 3] m, float[1, 3] e) => (float[1, 3] n, float[1, 3] o) { n = Mean(m, e)  o = Identity(n) }"
    body = f"""at = Squeeze(zero)  first = Gather<axis = 1>(x, at)
        last, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1], body = {step}>(first, x)"""
    proto, x = model(body), frames(20)
    assert_close(streamed(proto, x), reference(proto, x))
