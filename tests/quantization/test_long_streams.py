"""State that is calibrated on 200 frames stays right for 100,000. The references are recurrences in float64."""

import numpy as np
import pytest

import converter
from tests.quantization.support import snr
from tests.reactive.test_parallel_scans import DECAY, LOGCUMSUMEXP, RATES, WIDTH, decays, model, recurrence

LONG, BLOCK = 100_000, 500
COUNT = "ones = Pow(x, nought) n = CumSum(ones, time)"


def signal(*shape, seed=0):
    return np.random.default_rng(seed).uniform([-0.7, -1.1, -0.5], [1.3, 0.9, 1.5], (*shape, WIDTH)).astype(np.float32)


def last_frames(proto, x, mode="int16x8"):
    options = {"quantize": mode, "calibration": signal(4, 200, seed=1), "frames_per_step": BLOCK}
    loaded = converter.convert(proto, streaming=True, strict=True, **options).load()
    return [loaded.step(part)[0] for part in x.reshape(-1, 1, BLOCK, WIDTH)][-1][0]


def sums(x):
    return np.cumsum(x, 0, np.float64)


@pytest.mark.parametrize("mode", ["int8", "int16x8"])
def test_a_cumulative_norm(mode):
    body = f"""{COUNT} total = CumSum(x, time) mean = Div(total, n) square = Mul(x, x) energy = CumSum(square, time)
        power = Div(energy, n) mean2 = Mul(mean, mean) variance = Sub(power, mean2) safe = Add(variance, eps)
        deviation = Sqrt(safe) centred = Sub(x, mean) y = Div(centred, deviation)"""
    x, n = signal(LONG), np.arange(1, LONG + 1)[:, None]
    expected = (x - sums(x) / n) / np.sqrt(sums(x * x) / n - (sums(x) / n) ** 2 + 1e-3)
    assert snr(last_frames(model(body, nought=0.0, eps=1e-3), x, mode), expected[-BLOCK:]) > 60


def test_a_running_sum_outgrows_its_calibration():
    x = signal(LONG)
    assert snr(last_frames(model("y = CumSum(x, time)"), x), sums(x)[-BLOCK:]) > 70


@pytest.mark.parametrize(("operator", "function"), [("Floor", np.floor), ("Ceil", np.ceil), ("Sin", np.sin)])
def test_a_function_of_a_count(operator, function):
    given = last_frames(model(f"{COUNT} q = Mul(n, rate) y = {operator}(q)", nought=0.0, rate=0.75), signal(LONG))
    np.testing.assert_allclose(given[:, 0], function(np.arange(1, LONG + 1)[-BLOCK:] * 0.75), 0, 5e-3)


def test_a_small_selective_state_has_no_dead_band():
    step = """step (float[1, 3] h, float[1, 3] g, float[1, 3] v) => (float[1, 3] next, float[1, 3] out) {
        kept = Mul(h, g) next = Add(kept, v) out = Identity(next) }"""
    body = f"""{DECAY} a = Exp(log_a) u = Mul(x, small) start = Identity(none)
        last, y = Scan<num_scan_inputs=2, scan_input_axes=[1, 1], scan_output_axes=[1], body={step}>(start, a, u)"""
    x, rates = signal(10_000), np.float32([-0.3, -0.002, -0.001])
    x[200:] = 0
    expected = recurrence(decays(x) ** (rates / RATES), x * 0.002)
    assert snr(last_frames(model(body, rates=rates, small=0.002, none=np.zeros((1, 3))), x), expected[-BLOCK:]) > 15


def test_linear_attention():
    body = """k = Softplus(x) kv = Mul(k, x) s = CumSum(kv, time) z = CumSum(k, time) top = MatMul(s, w)
        safe = Max(z, eps) y = Div(top, safe)"""
    x, w = signal(LONG), signal(WIDTH, seed=2)
    k = np.logaddexp(0, x.astype(float))
    assert snr(last_frames(model(body, w=w, eps=1e-3), x), (sums(k * x) @ w / sums(k))[-BLOCK:]) > 42


def test_a_gated_recurrence_in_log_space():
    body = f"{DECAY} s = CumSum(log_a, time) z = Sub(x, s) {LOGCUMSUMEXP} log_h = Add(s, lcse) y = Exp(log_h)"
    x, rates = signal(LONG), np.float32([-3, -0.3, -0.02])
    expected = recurrence(decays(x) ** (rates / RATES), np.exp(x.astype(float)))
    assert snr(last_frames(model(body, rates=rates), x), expected[-BLOCK:]) > 50


def test_a_gated_state_that_outgrows_its_recordings():
    body = (
        f"{DECAY} s = CumSum(log_a, time) p = Exp(s) q = Div(x, p) c = CumSum(q, time) h = Mul(p, c) y = MatMul(h, w)"
    )
    x, w, rates = signal(LONG), signal(WIDTH, seed=2), np.float32([-1e-3, -2e-3, -1e-3])
    expected = recurrence(decays(x) ** (rates / RATES), x) @ w
    assert snr(last_frames(model(body, rates=rates, w=w), x), expected[-BLOCK:]) > 30


@pytest.mark.parametrize("keep", [0.9, 0.989, 0.998, 0.99999])
def test_a_slow_smoother_has_no_dead_band(keep):
    step = """step (float[1, 3] h, float[1, 3] u) => (float[1, 3] next, float[1, 3] out) {
        kept = Mul(h, keep) new = Mul(u, rest) next = Add(kept, new) out = Identity(next) }"""
    body = f"""start = Mul(keep, none) rate = Identity(rest)
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_output_axes=[1], body={step}>(start, x)"""
    keep, x = np.float32(keep), signal(LONG)
    proto = model(body, keep=keep, rest=1 - keep, none=np.zeros((1, 3)))
    assert snr(last_frames(proto, x), recurrence(float(keep), x * float(1 - keep))[-BLOCK:]) > 60
