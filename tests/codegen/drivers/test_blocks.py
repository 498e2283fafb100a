"""A step of several frames runs them layer by layer. `test_random_cuts.py` has the random models."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import converter
from codegen.planning.blocks import sizing
from codegen.planning.blocks.clocks import Clock
from converter.measurement.profiling.on_host import count_calls
from tests.converter.random_models import assert_close, needs_board, onnxruntime_outputs

DATA = Path(__file__).parents[2] / "data"


def parsed(signature, body, **shapes):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {signature} {{ {body} }}')
    for seed, (name, shape) in enumerate(shapes.items()):
        weights = floats(*shape, seed=seed) / np.float32(np.prod(shape[1:]) ** 0.5)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


def floats(*shape, seed=99):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def dilated(length="T", pads=(74, 0)):
    body = f"a = Conv(x, v, c) h = Conv<dilations=[37], pads={list(pads)}>(a, w, b) t = Tanh(h) y = Add(t, a)"
    shapes = {"v": (11, 5, 1), "c": (11,), "w": (11, 11, 3), "b": (11,)}
    return parsed(f"(float[1,5,{length}] x) => (float[1,11,{length}] y)", body, **shapes)


def lstm(inputs=37, units=21):
    body = f"y = LSTM<hidden_size={units}>(x, w, r, b)"
    shapes = {"w": (1, 4 * units, inputs), "r": (1, 4 * units, units), "b": (1, 8 * units)}
    return parsed(f"(float[T,1,{inputs}] x) => (float[T,1,1,{units}] y)", body, **shapes)


def convert(model, **options):
    return converter.convert(model, **{"name": "m", "streaming": True, "emit": "llvm"} | options)


def streamed(conversion, x, longest):
    """In blocks of random lengths, through the flush."""
    loaded, rng, calls = conversion.load(), np.random.default_rng(0), []
    axis, cuts = loaded.inputs[0].time_axis, np.cumsum(rng.integers(1, longest + 1, x.size))
    for block in np.split(x, cuts[cuts < x.shape[axis]], axis):
        loaded.poison()
        calls.append(loaded.step_frames(block))
    return np.concatenate([y for (y,) in calls + loaded.flush() if y is not None], loaded.outputs[0].time_axis)


def calls_of_products(conversion, steps):
    """For each place that multiplies: its multiply-adds, and how often it runs in so many whole steps."""
    (port,), sites = conversion.compiled.machine.inputs, conversion.compiled.program.sites
    counts = count_calls(conversion, [[floats(*port.type.shape)]] * steps)
    return sorted((site.macs, count) for site, count in zip(sites, counts, strict=True) if site.macs)


def test_a_layer_runs_once_for_the_block():
    assert calls_of_products(convert(dilated(), frames_per_step=16), 3) == [(16 * 11 * 5, 3), (16 * 11 * 33, 3)]


def test_only_the_product_with_the_state_runs_for_each_frame():
    conversion, x = convert(model := lstm(), frames_per_step=16), floats(70, 1, 37)
    assert calls_of_products(conversion, 3) == [(84 * 21, 48), (16 * 84 * 37, 3)]
    assert_close(streamed(conversion, x, 16), onnxruntime_outputs(model, {"x": x})[0])


def test_a_long_step_is_cut_into_equal_blocks():
    conversion, x = convert(model := dilated(), frames_per_step=150), floats(1, 5, 700)
    assert conversion.compiled.program.block_ticks == 50
    assert "layer by layer, 50 frames at a time" in conversion.summary
    assert_close(streamed(conversion, x, 150), onnxruntime_outputs(model, {"x": x})[0])


def test_a_stride_makes_blocks_longer():
    body = "y = Conv<strides=[6]>(x, w, b)"
    model = parsed("(float[1,3,T] x) => (float[1,9,U] y)", body, w=(9, 3, 10), b=(9,))
    conversion, x = convert(model, frames_per_step=300), floats(1, 3, 1000)
    assert calls_of_products(conversion, 2) == [(50 * 9 * 30, 2)]
    assert_close(streamed(conversion, x, 300), onnxruntime_outputs(model, {"x": x})[0])


@pytest.mark.parametrize("pieces", [1, 4])
@pytest.mark.parametrize("pads", [(74, 0), (37, 37)])
def test_a_long_tape_goes_back_to_its_front(monkeypatch, pieces, pads):
    monkeypatch.setattr("codegen.drivers.blocks.tape_pieces", lambda policy: pieces)
    conversion, x = convert(model := dilated(pads=pads), frames_per_step=7), floats(1, 5, 500)
    assert any("start" in field.name for field in conversion.compiled.program.fields)
    assert_close(streamed(conversion, x, 7), onnxruntime_outputs(model, {"x": x})[0])


@pytest.mark.parametrize("pads", [(74, 0), (37, 37)])
def test_a_tape_restarts_with_each_window(pads):
    conversion, x = convert(model := dilated(90, pads), frames_per_step=90, time_axis=2), floats(1, 5, 270)
    assert [count for _, count in calls_of_products(conversion, 1)] == [2, 2]
    expected = [onnxruntime_outputs(model, {"x": window})[0] for window in np.split(x, 3, 2)]
    assert_close(streamed(conversion, x, 90), np.concatenate(expected, 2))


def test_a_recurrence_over_frequency_takes_all_the_frames_at_once():
    body = "y = GRU<hidden_size=5>(x, w, r, b)"
    model = parsed("(float[6,T,3] x) => (float[6,1,T,5] y)", body, w=(1, 15, 3), r=(1, 15, 5), b=(1, 30))
    conversion, x = convert(model, frames_per_step=9, time_axis=1), floats(6, 40, 3)
    assert {count for _, count in calls_of_products(conversion, 1)} == {6}
    assert_close(streamed(conversion, x, 9), onnxruntime_outputs(model, {"x": x})[0])


def test_reductions_and_rankings_stop_after_the_rows_in_use():
    body = """h = MatMul(x, w) p = Softmax(h) k = Constant<value_ints=[3]>() best, at = TopK(p, k)
              most = ArgMax<axis=2>(h) number = Cast<to=1>(most) y = Add(best, number)"""
    model, x = parsed("(float[1,T,7] x) => (float[1,T,3] y)", body, w=(7, 21)), floats(1, 60, 7)
    conversion = convert(model, frames_per_step=9)
    sites = [site for site in conversion.compiled.program.sites if "Softmax" in str(site.location) or site.macs]
    sites += [site for site in conversion.compiled.program.sites if site.location.kind in ("TopK", "ArgMax")]
    assert len(sites) > 5 and all(site.rows and site.rows.count in site.arguments for site in sites)
    assert_close(streamed(conversion, x, 9), onnxruntime_outputs(model, {"x": x})[0])


def test_weights_are_stored_once():
    sizes = [convert(lstm(), frames_per_step=n).compiled.program.weight_bytes for n in (1, 16)]
    assert sizes[1] < 1.05 * sizes[0]


@pytest.mark.parametrize(
    ("source", "options"), [(lambda: lstm(9, 3), {}), (dilated, {"optimize": "size"}), (dilated, {"threads": 2})]
)
def test_ticks_run_one_by_one_where_blocks_are_not_wanted(source, options):
    conversion = convert(source(), frames_per_step=16, **options)
    assert not conversion.compiled.program.block_ticks and "one frame after another" in conversion.summary


def test_a_budget_that_blocks_would_miss_is_met_without_them():
    def ram(**options):
        program = convert(dilated(), frames_per_step=16, target="cortex-m4", emit="c", **options).compiled.program
        return program.state_bytes + program.scratch_bytes, program.block_ticks

    (in_blocks, ticks), (least, _) = ram(), ram(optimize="size")
    assert ticks == 8 and least < in_blocks
    assert ram(max_ram=in_blocks) == (in_blocks, 8)
    assert ram(max_ram=in_blocks - 1)[1] == 0


@needs_board("cortex-m4")
@pytest.mark.parametrize("name", ["keras3_tcn_causal_int8.tflite", "keras2_lstm_seq_int8.tflite"])
def test_integers_keep_their_bits_on_a_microcontroller(monkeypatch, name):
    monkeypatch.setattr(sizing, "_HIDDEN_MACS", 0)
    monkeypatch.setattr(sizing, "_LEAST_MACS", 0)
    conversion = convert(DATA / name, frames_per_step=7, target="cortex-m4", emit="c")
    assert conversion.compiled.program.block_ticks == 7
    assert converter.check(conversion).passed


def clock(lead, cycle, window=0):
    return Clock((), *(np.array([bit == "1" for bit in bits], bool) for bits in (lead, cycle)), window)


def test_rows_and_spacing_of_clocks():
    every, second, uneven = clock("000", "111111"), clock("000", "010101"), clock("000", "100001")
    assert [x.rows(3) for x in (every, second, uneven)] == [3, 2, 2]
    assert (second.spacing(every), every.spacing(every), uneven.spacing(every)) == (2, 1, None)
    assert every.spacing(second) is None


def test_only_what_lies_within_a_window_counts():
    for window, is_regular in ((5, True), (0, False)):
        every, early, strided = (clock("", bits, window) for bits in ("11111", "11100", "10101"))
        assert early.is_start_of(every) == (strided.spacing(every) == 2) == is_regular
        assert not every.is_start_of(early) and not strided.is_start_of(every)
