"""A fault in one layer is traced to that layer, in each format."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

import converter
from tests.converter.random_models import make_model

EXAMPLE = Path(__file__).parents[2] / "models/spoken_digits"


def chain(limit):
    """More layers than a step has outputs. Only values above `limit` show the clip."""
    nodes = [helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"], f"neg{i}") for i in range(34)]
    nodes += [
        helper.make_node("Constant", [], ["limit"], value_float=limit),
        helper.make_node("Min", ["v34", "limit"], ["clipped"], "clip"),
        helper.make_node("Abs", ["clipped"], ["y"], "last"),
    ]
    return make_model(nodes, {"v0": [1, "T", 3]}, {"y": [1, "T", 3]})


def test_the_first_layer_and_frame_are_named():
    conversion = replace(converter.convert(chain(4.0), emit="llvm", streaming=True), source=chain(5.0))
    x = np.random.default_rng(0).uniform(-1, 1, (20, 3))
    x[11, 2] = 8
    result = converter.check(conversion, inputs=x)
    assert not result.passed
    assert "layer 'clip' (Min), in its frame 12" in str(result)
    errors = converter.layer_errors(conversion, inputs=x)
    assert [(found.error, found.frame) for found in errors] == [(0, None)] * 34 + [(0.2, 12)] * 2


def test_a_damaged_integer_layer_is_found(tmp_path):
    pytest.importorskip("tflite_micro")
    import tflite

    source = EXAMPLE / "spoken_digits_int8.tflite"
    content = bytearray(source.read_bytes())
    model = tflite.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    kinds = [
        model.OperatorCodes(graph.Operators(i).OpcodeIndex()).BuiltinCode() for i in range(graph.OperatorsLength())
    ]
    dense = graph.Operators(kinds.index(tflite.BuiltinOperator.FULLY_CONNECTED))
    model.Buffers(graph.Tensors(dense.Inputs(1)).Buffer()).DataAsNumpy()[:9] ^= 0x40
    (tmp_path / "damaged.tflite").write_bytes(content)
    conversion = converter.convert(tmp_path / "damaged.tflite", emit="llvm", streaming=True)
    errors = converter.layer_errors(replace(conversion, source=source))
    first = next(found for found in errors if found.frame)
    assert errors[0].error == 0
    assert first.layer == f"layer {graph.Tensors(dense.Outputs(0)).Name().decode()!r} (FULLY_CONNECTED)"


@pytest.mark.parametrize(("package", "suffix"), [("keras", "keras"), ("tf_keras", "h5")])
def test_a_damaged_keras_layer_is_found(tmp_path, package, suffix):
    keras = pytest.importorskip(package)
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(5, name="a"), keras.layers.Dense(3, name="b"), keras.layers.Dense(2, name="c")]
    model = keras.Sequential([keras.Input((7, 3)), *layers])
    model.save(tmp_path / f"right.{suffix}")
    layers[1].set_weights([weights + 0.1 for weights in layers[1].get_weights()])
    model.save(tmp_path / f"damaged.{suffix}")
    conversion = converter.convert(tmp_path / f"damaged.{suffix}", emit="llvm")
    errors = converter.layer_errors(replace(conversion, source=tmp_path / f"right.{suffix}"), frames=3)
    assert [(found.layer, found.frame) for found in errors] == [
        ("layer 'a' (Dense)", None),
        ("layer 'b' (Dense)", 1),
        ("layer 'c' (Dense)", 1),
    ]
