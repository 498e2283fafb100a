"""Where a streamed model may differ from its source, or answers late, the user is told."""

from pathlib import Path

import numpy as np
import pytest

import converter
from frontends.layers.numeric import floor_mod
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import T, at
from midlevel_tosa.ir import I64
from tests.frontends.onnx_support import compare, floats, ints, parse, reference
from tests.reactive.test_parallel_scans import RATES, model


def told(source, **options):
    """The notes and the warnings, each as one text."""
    result = converter.convert(source, streaming=True, **options)
    return " ".join(result.compiled.streamed.plan.notes), " ".join(result.warnings)


def flushed(loaded, x):
    loaded.reset()
    calls = [loaded.step(x[:, t : t + 1]) for t in range(x.shape[1])] + loaded.flush()
    return np.concatenate([y for (y,) in calls if y is not None], 1)


@pytest.mark.parametrize(
    ("name", "left", "right", "function"),
    [
        ("maximum", (T - 7) // 3, 1, max),
        ("minimum", T, 20, min),
        ("minimum", 5 - T // 2, 0, min),
        ("greater", T - 4, 0, np.greater),
        ("greater_equal", 0, T // 3 - 2, np.greater_equal),
        ("intdiv", T - 7, 2, lambda a, b: int(a / b)),
        ("rem", T - 6, 4, np.fmod),
        ("mod", 9, T, np.mod),
        ("mod", -9, T, np.mod),
    ],
)
def test_a_folded_size_is_right_from_the_shortest_stream_on(name, left, right, function):
    b = Builder()
    operands = b.const(left, I64), b.const(right, I64)
    folded = (floor_mod(b, *operands) if name == "mod" else b.op(name, *operands)).constant.item()
    wrong = [t for t in range(1, 99) if at(folded, t) != function(at(left, t), at(right, t))]
    assert b.shortest.frames == wrong[-1] + 1


def test_a_stream_within_the_latency_gets_a_note():
    notes, warnings = told(Path(__file__).parents[1] / "data" / "modern" / "valid_length.ts_dyn.onnx")
    assert "fewer than 9 frames" in notes and not warnings


def test_a_count_that_is_capped_gets_a_warning():
    body = "n = Shape<start = 1, end = 2>(x)  m = Min(n, cap)  count = Cast<to = 1>(m)  y = Div(x, count)"
    _, warnings = told(model(body, cap=[20]))
    assert "(Min)" in warnings and "fewer than 20 frames" in warnings


def test_strides_under_continuous_name_the_lengths_that_are_certain():
    text = "m (float[1, 1, 24] x) => (float[1, 1, 8] y) { y = Conv<strides = [3], pads = [1, 0]>(x, w) }"
    assert "from 24 by a multiple of 3" in told(parse(text, w=floats(1, 1, 4)), continuous=True)[0]


def test_a_sum_of_windows_that_starts_tiny_keeps_its_digits():
    """On a stream of one frame, the sum falls while it still rises."""
    text = """m (float[1, {}, 1] x) => (float[1, N, 1] y) {{
        t = Transpose<perm = [0, 2, 1]>(x)  total = ConvTranspose<strides = [2]>(t, window)
        size = Shape(t)  ones = Expand(one, size)  weight = ConvTranspose<strides = [2]>(ones, window)
        q = Div(total, weight)  y = Transpose<perm = [0, 2, 1]>(q) }}"""
    numbers = {"window": np.array([[[1e-9, 0.3, 1, 0.7, 0.5, 0.1]]], np.float32), "one": np.float32(1)}
    result = converter.convert(parse(text.format(20), **numbers), streaming=True, continuous=True)
    assert "(Div)" in result.warnings[0] and "fewer than 2 frames" in result.warnings[0]
    for x in (floats(1, 1, 1), floats(1, 2, 1)):
        compare([flushed(result.load(), x)], reference(parse(text.format("T"), **numbers), {"x": x}))


def test_an_overlap_add_that_computes_in_its_loop_is_buffered():
    steps = "".join(f"f{i} = Gather<axis=1>(x, i{i}) g{i} = Tanh(f{i}) p{i} = Pad(g{i}, m{i}) " for i in range(5))
    text = f"m (float[1, 5, 7] x) => (float[1, 19] y) {{ {steps} y = Sum(p0, p1, p2, p3, p4) }}"
    numbers = {f"i{i}": np.int64(i) for i in range(5)} | {f"m{i}": ints(0, 3 * i, 0, 12 - 3 * i) for i in range(5)}
    assert "buffered" in told(parse(text, **numbers), time_axis=1)[1]


@pytest.mark.parametrize("kind", ["circulant", "fourier", "head"])
def test_a_transform_of_one_channel_waits_for_the_window(kind):
    places = np.arange(11)
    weights = {
        "circulant": floats(11)[np.subtract.outer(places, places)],
        "fourier": np.cos(2 * np.pi / 11 * np.outer(places, places)).astype(np.float32),
        "head": floats(11, 11),
    }
    source = parse("m (float[1, 11] x) => (float[1, 11] y) { y = MatMul(x, w) }", w=weights[kind])
    assert ("once per window" in told(source, time_axis=1)[1]) == (kind != "head")


@pytest.mark.parametrize(
    ("rest", "overflows"),
    [
        ("d = Add(p, tiny)  q = Div(x, d)  sums = CumSum(q, time)  y = Mul(p, sums)", True),
        ("d = Max(p, tiny)  q = Div(x, d)  sums = CumSum(q, time)  y = Mul(sums, p)", True),
        ("q = Div(x, p)  sums = CumSum(q, time)  y = Mul(p, sums)", False),
        ("q = Mul(x, p)  y = CumSum(q, time)", False),
    ],
)
def test_scales_that_do_not_cancel_get_a_warning(rest, overflows):
    body = f"gate = Sigmoid(x)  log_a = Mul(gate, rates)  s = CumSum(log_a, time)  p = Exp(s)  {rest}"
    assert ("underflows" in told(model(body, rates=RATES, tiny=1e-8))[1]) == overflows
