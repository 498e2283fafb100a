"""A reference is overruled by two against one, and by nothing less."""

import json
from pathlib import Path

import pytest

import converter
from converter.execution.loaded import LoadedModel
from converter.validation.references.onnx_evaluator import OnnxEvaluator
from converter.validation.references.onnx_runtime import OnnxRuntime
from midlevel_tosa.errors import Refusal
from tests.converter.random_models import needs, sample
from tests.converter.test_self_test import built, status

DATA = Path(__file__).parents[1] / "data"
DILATED = DATA / "dilated_int8.tflite"  # tflite-micro is wrong on its SPACE_TO_BATCH_ND


@pytest.fixture
def checked(monkeypatch):
    """Checks a GRU, with each side's results scaled by a factor."""

    def scaled(runtime, factor):
        real = runtime.call
        monkeypatch.setattr(runtime, "call", lambda self, feed: {k: v * factor for k, v in real(self, feed).items()})

    def checked(code=1, first=1, second=1, **options):
        real = LoadedModel._output
        monkeypatch.setattr(LoadedModel, "_output", lambda self, index: real(self, index) * code)
        scaled(OnnxRuntime, first)
        scaled(OnnxEvaluator, second)
        model = sample(2, "unbounded", ["GRU"]).model
        return converter.check(converter.convert(model, streaming=True, emit="llvm", **options), frames=12)

    return checked


def test_two_against_one_overrule_the_first_reference(checked):
    result = checked(first=1.01)
    assert result.passed and result.reference == OnnxEvaluator.name
    assert "The code differs from onnxruntime" in result.warnings[0]


def test_that_is_a_failure_when_strict(checked):
    with pytest.raises(Refusal, match="taken to be at fault"):
        checked(first=1.01, strict=True)


@pytest.mark.parametrize(
    ("factors", "words"),
    [
        ({"code": 1.01}, "agrees with onnxruntime"),
        ({"code": 1.01, "first": 1.02}, "agrees with neither"),
        ({"code": 1 + 4e-5, "first": 1 - 4e-5}, "cannot decide"),
    ],
)
def test_anything_less_fails_and_says_who_agrees_with_whom(checked, factors, words):
    result = checked(**factors)
    assert not result.passed and not result.warnings
    assert "onnxruntime" in result.reference and words in str(result)


def test_a_second_reference_that_cannot_run_changes_nothing(checked, monkeypatch):
    monkeypatch.setattr(OnnxEvaluator, "_evaluator", property(lambda self: 1 / 0))
    result = checked(first=1.01)
    assert not result.passed and "could not be asked" in str(result)


def test_the_second_reference_is_left_alone_when_all_is_well(checked, monkeypatch):
    monkeypatch.delattr(OnnxEvaluator, "__init__")
    assert checked().passed


@needs("cc")
def test_check_and_the_zoo_survive_tflite_micros_fault(run, tmp_path):
    status, out, err = run("check", str(DILATED))
    assert status == 0 and "Checked against LiteRT" in out and "differs from tflite-micro" in err
    (tmp_path / "zoo.toml").write_text(f'format = 1\n[[model]]\nname = "m"\npath = {json.dumps(str(DILATED))}\n')
    status, _, err = run("zoo", str(tmp_path / "zoo.toml"), "--cache", str(tmp_path / "cache"))
    assert status == 0 and "differs from tflite-micro" in err


@needs("gcc")
def test_so_does_the_self_test(tmp_path):
    conversion = converter.convert(DILATED, name="m", self_test=True, target="generic")
    assert "LiteRT" in conversion.summary and status(built(conversion, tmp_path)) == 0
