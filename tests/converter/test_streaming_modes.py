"""`check`, `bench` and the reported costs, for each way of streaming."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import converter
from converter import cli
from converter.execution.loaded import LoadedModel
from tests.converter.random_models import make_model

DATA = Path(__file__).parents[1] / "data"
FINE, COARSE = 3 * 2 * 3, 5 * 3 * 2  # multiply-adds for one position of each convolution below


def two_clocks(length, gain=1.0):
    """It looks one frame ahead, halves the rate, doubles it again, and has a head on all frames."""
    rng = np.random.default_rng(0)
    shapes = {"w1": (3, 2, 3), "b1": (3,), "w2": (5, 3, 2), "b2": (5,), "w3": (5, 2, 4), "b3": (2,)}
    weights = [numpy_helper.from_array(gain * rng.standard_normal(s, np.float32), n) for n, s in shapes.items()]
    nodes = [
        helper.make_node("Conv", ["x", "w1", "b1"], ["fine"], pads=[1, 1]),
        helper.make_node("Conv", ["fine", "w2", "b2"], ["coarse"], strides=[2]),
        helper.make_node("ConvTranspose", ["coarse", "w3", "b3"], ["up"], strides=[2], pads=[1, 1]),
        helper.make_node("ReduceMax", ["fine"], ["peak"], axes=[2], keepdims=0),
    ]
    outputs = {"fine": [1, 3, None], "coarse": [1, 5, None], "up": [1, 2, None], "peak": [1, 3]}
    return make_model(nodes, {"x": [1, 2, length]}, outputs, weights)


def strided(length):
    weights = [numpy_helper.from_array(np.full(s, 0.5, np.float32), n) for n, s in (("a", (3, 2, 3)), ("b", (5, 3, 2)))]
    nodes = [
        helper.make_node("Conv", ["x", "a"], ["fine"], pads=[1, 1]),
        helper.make_node("Conv", ["fine", "b"], ["y"], strides=[2]),
    ]
    return make_model(nodes, {"x": [1, 2, length]}, {"y": [1, 5, None]}, weights)


def convert(model, **options):
    return converter.convert(model, streaming=True, emit="llvm", **options)


@pytest.mark.parametrize(
    ("length", "options"),
    [
        ("T", {}),
        ("T", {"frames_per_step": 3}),
        (12, {}),
        (12, {"frames_per_step": 5}),
        (12, {"frames_per_step": 24}),
        (12, {"hop": 1}),
        (12, {"hop": 3, "frames_per_step": 7}),
        (12, {"hop": 17}),
        (12, {"continuous": True}),
        (12, {"continuous": True, "frames_per_step": 4}),
    ],
)
def test_every_output_passes_and_fails_against_other_weights(length, options):
    conversion = convert(two_clocks(length), **options)
    result = converter.check(conversion)
    assert result.passed, str(result)
    wrong = converter.check(replace(conversion, source=two_clocks(length, gain=1.01)), frames=30)
    assert ["off by" in comparison.problem for comparison in wrong.comparisons] == [True] * 4


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("keras3_tcn_causal.tflite", {"continuous": True}),
        ("keras3_tcn_causal_int8.tflite", {"hop": 3, "frames_per_step": 2}),
        ("keras2_lstm_seq.tflite", {"reset_each_window": True}),
        ("keras2_lstm_seq_int8.tflite", {"reset_each_window": True, "hop": 5}),
        ("ortquant_tcn_pad_qdq_int8.onnx", {"frames_per_step": 4}),
        ("torchscript_upsample.onnx", {}),
    ],
)
def test_exported_models(name, options):
    conversion = convert(DATA / name, **options)
    result = converter.check(conversion, frames=64)
    assert result.passed, str(result)


@pytest.mark.parametrize(("length", "options"), [("T", {}), (12, {"continuous": True})])
def test_a_flush_that_gives_nothing_fails(monkeypatch, length, options):
    monkeypatch.setattr(LoadedModel, "flush", lambda self: [])
    assert "the code gave" in converter.check(convert(two_clocks(length), **options)).comparisons[0].problem


@pytest.mark.parametrize(
    ("length", "options", "ticks"),
    [
        ("T", {"frames_per_step": 4}, 6),
        (12, {"frames_per_step": 8}, 1.5),
        (12, {"hop": 3}, 3),
        (12, {"continuous": True, "frames_per_step": 5}, 2.4),
    ],
)
def test_bench_spreads_a_call_over_the_steps_that_it_stands_for(length, options, ticks):
    assert converter.bench(convert(strided(length), **options), frames=24, seconds=0.01).ticks_per_call == ticks


@pytest.mark.parametrize(
    ("length", "frames", "macs"),
    [
        ("T", 1, FINE + COARSE),
        ("T", 4, 4 * FINE + 2 * COARSE),
        ("T", 5, 5 * FINE + 3 * COARSE),
        (12, 1, 2 * FINE + COARSE),  # the last frame also completes the element that waited for padding
        (12, 24, 24 * FINE + 12 * COARSE),
    ],
)
def test_work_follows_the_clocks(length, frames, macs):
    conversion = convert(strided(length), frames_per_step=frames)
    assert conversion.manifest["macs_per_step"] == macs
    mean = FINE + COARSE // 2
    assert f"{mean} multiply-adds per frame on average; unstreamed, the model takes {mean}" in conversion.summary


def test_work_is_exact_for_a_second_of_raw_audio():
    conversion = convert(strided(16_000))
    assert conversion.manifest["macs_per_step"] == 2 * FINE + COARSE
    assert f"{FINE + COARSE // 2} multiply-adds per frame on average" in conversion.summary


def test_clocks_too_long_to_follow_give_an_upper_bound(monkeypatch):
    monkeypatch.setattr("reactive.sync.periods._MAX_OPERATIONS", 0)
    conversion = convert(strided(12))
    assert conversion.manifest["macs_per_step"] == 2 * (FINE + COARSE)  # the last frame's tick, and one to drain
    assert "on average" not in conversion.summary


def test_the_summary_tells_latency_period_and_flush():
    summary = convert(strided("T")).summary
    assert "first on tick 3, then every 2 ticks: a latency of 2 ticks" in summary
    assert "flush" in summary


@pytest.mark.parametrize(
    "words",
    [
        "--hop 2",
        "--streaming --hop 0",
        "--streaming --hop 2 --continuous",
        "--streaming --frames-per-step -1",
        "--streaming --continuous --frames-per-step 5",
    ],
)
def test_wrong_usage_exits_with_2(capsys, words):
    with pytest.raises(SystemExit) as stop:
        cli.main(["check", str(DATA / "keras3_tcn_causal.onnx"), *words.split()])
    assert stop.value.code == 2
    assert words.split()[-2 if words[-1].isdigit() else -1] in capsys.readouterr().err
