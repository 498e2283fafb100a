"""`run` and the zoo take long data in blocks, with the results of single steps."""

from pathlib import Path

import numpy as np
import pytest

import converter
from converter.execution import blocks
from converter.execution.loaded import LoadedModel, present
from converter.execution.runners import runners_for
from converter.execution.streams import fitted
from converter.zoo import long_data
from tests.converter.random_models import assert_close, onnxruntime_outputs
from tests.converter.test_step_frames import convert, floats, parsed
from tests.converter.test_streaming_modes import two_clocks

DATA = Path(__file__).parents[1] / "data"
NOTE = "frames in a call"


@pytest.fixture
def eager(monkeypatch):
    """Short blocks, for data of any length."""
    for name, value in {"_FRAMES": 13, "_COMPILING_CALLS": 1, "_CALLS_PER_KERNEL": 0}.items():
        monkeypatch.setattr(blocks, name, value)


def test_only_long_data_is_run_in_blocks():
    conversion, x = convert(model := two_clocks("T")), floats(1, 2, 80_002)
    result = converter.run(conversion, x)
    assert NOTE in str(result) and result.ticks == 80_002
    *timed, peak = onnxruntime_outputs(model, {"x": x})
    for name, expected in zip(("fine", "coarse", "up"), timed, strict=True):
        assert_close(result.outputs[name], expected)
    assert_close(result.outputs["peak"][-1], peak)
    assert NOTE not in str(converter.run(conversion, x[..., :500]))


@pytest.mark.parametrize(
    ("source", "options", "compare"),
    [
        (two_clocks(12), {}, assert_close),
        (two_clocks(12), {"hop": 2, "max_ram": "4K"}, assert_close),
        (DATA / "ortquant_tcn_pad_qdq_int8.onnx", {}, np.testing.assert_array_equal),
        (two_clocks("T"), {"quantize": "int8", "calibration": floats(1, 2, 100)}, np.testing.assert_array_equal),
    ],
)
def test_blocks_give_what_steps_give(eager, source, options, compare):
    conversion, stepping = convert(source, **options), convert(source, frames_per_step=1, **options)
    port = conversion.compiled.machine.inputs[0]
    x = floats(2, *port.type.with_dim(port.time_axis, 113).shape)
    got, expected = converter.run(conversion, x), converter.run(stepping, x)
    assert NOTE in got.notes.pop() and got.to_json() == expected.to_json()
    for name, y in expected.outputs.items():
        compare(got.outputs[name], y)


def test_each_stream_keeps_its_setting(eager):
    conversion = convert(parsed("(float[1,T,3] x, float[3] gain) => (float[1,T,3] y)", "y = Mul(x, gain)"))
    x, gain = floats(2, 1, 30, 3), floats(2, 3)
    result = converter.run(conversion, {"x": x, "gain": gain})
    assert NOTE in str(result)
    assert_close(result.outputs["y"], x * gain[:, None, None])


def test_an_integer_that_rests_on_float_sums_is_left_to_the_step(eager):
    body = "w = Constant<value=float[3,2] {1,2,-3,4,5,-6}>() s = MatMul(x, w) y = ArgMax<axis=2>(s)"
    conversion = convert(parsed("(float[1,T,3] x) => (int64[1,T,1] y)", body))
    assert NOTE not in str(converter.run(conversion, floats(1, 30, 3)))


@pytest.mark.parametrize("length", ["T", 12])
def test_the_zoo_runs_the_first_steps_with_the_entry_s_own_code(eager, monkeypatch, length):
    conversion = convert(two_clocks(length))
    streams = [list(stream) for stream in fitted(conversion.compiled, floats(3, 1, 2, 48)).streams]
    (runner,) = runners_for(conversion)
    expected, calls, step = runner.run(streams), [], LoadedModel.step
    monkeypatch.setattr(LoadedModel, "step", lambda self, x: calls.append(x.shape[2]) or step(self, x))
    monkeypatch.setattr(long_data, "OWN_STEPS", 48 + 17)
    got = long_data.run_long(conversion, runner, streams, notes := [])
    assert calls.count(1) == 48 + 17 and 13 in calls and "After 65 steps" in notes[0]
    for index, port in enumerate(conversion.compiled.machine.outputs):
        for sides in zip(got, expected, strict=True):
            assert_close(*(port.joined(present(side, index)) for side in sides))
