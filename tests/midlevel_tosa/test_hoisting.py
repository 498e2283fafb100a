"""Hoisting keeps the interpreter's results, and leaves only the products of the state in a loop."""

from pathlib import Path

import numpy as np
import pytest

import frontends
from frontends.options import ImportOptions
from midlevel_tosa import interpreter, regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I8, I32, TensorType
from midlevel_tosa.passes import optimize
from midlevel_tosa.passes.hoisting import hoist_from_scans
from midlevel_tosa.passes.rolling import roll_loops
from midlevel_tosa.rewrite import with_length
from midlevel_tosa.verifier import verify

DATA = Path(__file__).parents[1] / "data"


def hoisted(graph):
    """The hoisted graph, having checked that it computes the same."""
    verify(new := hoist_from_scans(graph))
    rng, (before, after) = np.random.default_rng(0), (with_length(each, 7) for each in (graph, new))
    inputs = [(rng.uniform(-1, 1, x.shape) * (1 if x.dtype == F32 else 127)).astype(x.dtype) for x in before.arguments]
    for actual, expected in zip(interpreter.run(after, inputs), interpreter.run(before, inputs), strict=True):
        tolerance = 1e-5 if expected.dtype == F32 else 0
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
    return new


def weights_in_loops(graph):
    inside = [op for scan in graph.ops for body in scan.regions for op in body.walk()]
    return sum(op.operands[1].type.size for op in inside if op.name == "linear")


@pytest.mark.parametrize(
    "name",
    [
        "keras3_bilstm.onnx",
        "keras3_simplernn.onnx",
        "keras3_gru2_seq_dyn.tflite",
        "keras2_lstm_seq_int8.tflite",
        "torchscript_lstm_state_io.onnx",
        "torchscript_lstmcell_loop.onnx",
    ],
)
def test_exported_recurrences(name):
    graph = optimize(roll_loops(frontends.load(str(DATA / name), ImportOptions(streaming=True)).graph))
    assert weights_in_loops(hoisted(graph)) <= weights_in_loops(graph)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dtype", [F32, I8])
def test_joined_product_is_split(dtype, reverse):
    b, rng = Builder(), np.random.default_rng(0)
    x, h, gain = (b.argument(TensorType(dtype, shape)) for shape in [(7, 2, 5), (2, 3), (2, 1)])
    scale, attrs = (1, {}) if dtype == F32 else (100, {"input_zp": 7})
    weights = b.const(rng.uniform(-1, 1, (3, 9)) * scale, dtype)
    bias = b.const(rng.uniform(-1, 1, 3) * scale, F32 if dtype == F32 else I32)

    def body(inner, values):
        state, frame = values
        if dtype == I8:
            frame = inner.op("table", frame, table=rng.integers(-128, 128, 256).astype(I8))
        parts = [inner.slice(frame, 1, 3, 2), state, gain, inner.slice(frame, 1, 0, 3)]
        y = inner.op("linear", inner.concat(parts, 1), weights, bias, **attrs)
        return [inner.op("tanh", y) if dtype == F32 else inner.cast(y, I8), y]

    assert weights_in_loops(hoisted(b.finish(regions.scan(b, [h], [x], body, 7, reverse)))) == 3 * 4
