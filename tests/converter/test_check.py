"""`check` passes right code in every mode, and catches each way of being wrong."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import converter
from converter.execution.loaded import LoadedModel
from converter.execution.runners.step_loop import StepLoop
from tests.converter.random_models import MODES, assert_close, make_model, onnxruntime_outputs, sample


def convert(model, **options):
    return converter.convert(model, emit="llvm", **options)


@pytest.mark.parametrize("mode", MODES)
def test_right_code_passes_and_a_damaged_weight_fails(mode):
    case = sample(2, mode, ["GRU"])
    conversion = convert(case.model, streaming=mode != "whole")
    result = converter.check(conversion, frames=3 * case.window)
    assert (result.passed, result.ticks) == (True, 3 * case.window)

    other = onnx.ModelProto.FromString(case.model.SerializeToString())
    recurrent = other.graph.initializer[1]
    recurrent.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(recurrent) * np.float32(1.1), recurrent.name))
    result = converter.check(replace(conversion, source=other))
    assert not result.passed
    assert "off by" in str(result)


@pytest.mark.parametrize(
    ("method", "broken", "words"),
    [
        ("flush", lambda self: [[self._output(0)]], "the code gave"),
        ("_collect", lambda self, present: [None] if present else [], "the code gave 0 frames"),
        ("_output", lambda self, index: self._buffers[index] * np.float32("nan"), "off by nan"),
    ],
)
def test_extra_missing_and_nan_frames_fail(monkeypatch, method, broken, words):
    monkeypatch.setattr(LoadedModel, method, broken)
    result = converter.check(convert(sample(0, "unbounded", ["RNN"]).model, streaming=True))
    assert not result.passed
    assert words in str(result)


def test_a_reset_that_does_nothing_fails(monkeypatch):
    conversion = convert(sample(0, "unbounded", ["LSTM"]).model, streaming=True)
    model = conversion.load()
    model._reset = lambda state: None
    monkeypatch.setattr("converter.execution.runners.host.load", lambda conversion: model)
    assert "other values after a reset" in converter.check(conversion).comparisons[0].problem


def test_options_reach_the_reference():
    nodes = [helper.make_node("Add", ["total", "x"], ["sum"]), helper.make_node("Mul", ["sum", "gain"], ["y"])]
    model = make_model(nodes, {"x": ["n"], "total": [3], "gain": [3]}, {"y": [3], "sum": [3]})
    conversion = convert(model, state={"total": "sum"}, fix={"gain": 0.5}, input_shape={"x": [3]})
    assert converter.check(conversion).passed


def test_a_last_step_head_on_an_unbounded_stream_is_compared_on_prefixes(monkeypatch):
    case = sample(0, "last_step", ["LSTM"])
    case.model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "time"
    conversion = convert(case.model, streaming=True)
    assert converter.check(conversion).passed

    step, errors = LoadedModel.step, iter([1])
    monkeypatch.setattr(LoadedModel, "step", lambda self, x: [y + next(errors, 0) for y in step(self, x)])
    assert "first in frame 1" in str(converter.check(conversion))


def test_a_model_of_magnitudes_gets_positive_inputs():
    assert converter.check(convert(make_model([helper.make_node("Sqrt", ["x"], ["y"])], {"x": [5]}, {"y": [5]}))).passed


def test_the_timed_loop_takes_every_step():
    case = sample(0, "unbounded", ["LSTM"])
    model = convert(case.model, streaming=True).load()
    frames = np.random.default_rng(0).standard_normal((3, case.batch, case.features), np.float32)
    StepLoop(model)([frames], ticks=3, passes=2)
    stream = np.concatenate([frames, frames, frames[:1]]).swapaxes(0, 1)
    assert_close(model.step(frames[0])[0], onnxruntime_outputs(case.model, {"x": stream})[0][:, -1:])


def test_inputs_get_quieter_where_they_would_saturate_an_output():
    def steep(gain):
        constant = helper.make_node("Constant", [], ["gain"], value_float=gain)
        nodes = [constant, helper.make_node("Mul", ["x", "gain"], ["z"]), helper.make_node("Tanh", ["z"], ["y"])]
        return make_model(nodes, {"x": [5]}, {"y": [5]})

    assert not converter.check(replace(convert(steep(2000.0)), source=steep(2100.0)), frames=20).passed
    assert "hardly varies" in str(converter.check(convert(steep(1e12))))
