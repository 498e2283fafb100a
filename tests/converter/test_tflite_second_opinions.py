"""The runtimes that `check` can ask about a TFLite model when the first one disagrees with the code."""

from pathlib import Path

import numpy as np
import pytest

import converter
from converter.validation.references import micro, other_references, reference_for
from midlevel_tosa.errors import Refusal
from tests.frontends.onnx_support import floats
from tests.frontends.tflite_support import Net, assert_same, interpret, load

DATA = Path(__file__).parents[1] / "data"


def answer(reference, conversion, x):
    model = conversion.compiled.model
    return [[reference.call({model.inputs[0].name: x})[model.outputs[0].name]]]


def others_for(net, folder):
    (path := folder / "m.tflite").write_bytes(net.content())
    return other_references(converter.convert(path, emit="llvm"))


def test_litert_gives_our_bits_for_a_dilated_convolution_with_a_free_batch():
    path, x = DATA / "dilated_int8.tflite", np.random.default_rng(0).integers(-128, 128, (1, 24, 3)).astype(np.int8)
    conversion = converter.convert(path, emit="llvm")
    (other,) = other_references(conversion)
    assert reference_for(conversion).name.startswith("tflite-micro")
    assert other.name.endswith("reference kernels") and other.rounding is None
    assert_same(interpret(load(path), [[x]]), answer(other, conversion, x))


def test_the_layers_that_litert_rounds_otherwise_are_named():
    (other,) = other_references(converter.convert(DATA / "keras2_lstm_seq_int8.tflite", emit="llvm"))
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in other.rounding


def test_a_float_signature_has_two_more_references(monkeypatch):
    path, x = DATA / "two_signatures.tflite", floats(1, 16)
    conversion = converter.convert(path, signature="encode", emit="llvm")
    others = other_references(conversion)
    assert len({other.name for other in (*others, reference_for(conversion))}) == 3
    for other in others:
        assert other.rounding is None
        assert_same(interpret(load(path, signature="encode"), [[x]]), answer(other, conversion, x))

    def missing(*_):
        raise Refusal("it is not installed", "Install it.")

    monkeypatch.setattr(micro, "optional", missing)
    assert [other.name for other in other_references(conversion)] == [others[0].name]


@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 1), (np.int8, 0)])
def test_a_runtime_that_cannot_run_the_model_is_left_out(tmp_path, dtype, count):
    """TFLite Micro has no TILE, so for an integer model LiteRT's reference kernels are the first reference."""
    net = Net()
    net.output(net.op("TILE", net.input(np.ones(3, dtype), scale=0.5 if dtype == np.int8 else None), np.int32([2])))
    assert [other.name.split()[0] for other in others_for(net, tmp_path)] == ["LiteRT"] * count
