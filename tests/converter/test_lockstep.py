"""Narrow recurrences that run side by side, against onnxruntime."""

import numpy as np
import pytest

import converter
from tests.frontends.onnx_support import compare, floats, parse, reference

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def two_layers(kind, units, second_input, outputs="y"):
    """Bidirectional ones over 9 rows of 5 features. The second reads other features, or the first one's result."""
    attributes = f'<hidden_size = {units}, direction = "bidirectional"{", linear_before_reset = 1" * (kind == "GRU")}>'
    size, weights = GATES[kind] * units, {}
    for i in (1, 2):
        shapes = {"w": (2, size, 5), "r": (2, size, units), "b": (2, 2 * size), "h": (2, 1, units)}
        weights |= {f"{name}{i}": floats(*shape, seed=i, scale=0.5) for name, shape in shapes.items()}
    text = f"""two (float[9, 1, 5] x, float[9, 1, 5] z) => ({outputs})
    <int64[3] rows = {{9, 1, -1}}> {{
        y1, last1 = {kind} {attributes} (x, w1, r1, b1, "", h1)
        both = Reshape(y1, rows)
        mixed = MatMul(both, mix)
        y2, last2 = {kind} {attributes} ({second_input}, w2, r2, b2, "", h2)
        zero = Constant <value_ints = [0]> ()
        end1 = Unsqueeze(last1, zero)
        end2 = Unsqueeze(last2, zero)
        y = Concat <axis = 0> (y1, end1, y2, end2)
    }}"""
    return parse(text, **weights, mix=floats(2 * units, 5))


CASES = [("GRU", 4, "z", 1), ("LSTM", 3, "z", 1), ("RNN", 5, "z", 2), ("GRU", 3, "mixed", 2), ("LSTM", 9, "z", 4)]


@pytest.mark.parametrize(("kind", "units", "second_input", "loops"), CASES)
def test_independent_loops_are_joined(kind, units, second_input, loops):
    model, feeds = two_layers(kind, units, second_input), {"x": floats(9, 1, 5), "z": floats(9, 1, 5, seed=1)}
    wide = converter.convert(model, target="x86-64-v3", verify_ir=True)
    assert sum(op.name == "scan" for op in wide.compiled.machine.step.ops) == loops
    loaded = converter.convert(model).load()
    compare(loaded.step(*(feeds[port.port.name] for port in loaded.inputs)), reference(model, feeds))


def test_a_nan_spoils_no_output_that_does_not_depend_on_it():
    model, feeds = two_layers("GRU", 4, "z", "y1, y2"), {"x": floats(9, 1, 5), "z": floats(9, 1, 5, seed=1)}
    spoiled, clean = converter.convert(model).load().step(np.full_like(feeds["x"], np.nan), feeds["z"])
    assert np.isnan(spoiled).all()
    compare([clean], reference(model, feeds)[1:])
