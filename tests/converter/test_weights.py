"""How weights are stored: in fewer bits, and in files of their own."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import converter
from codegen import program
from converter.runners.host import compile_c

ROWS, COLUMNS = 150, 67


def dense(weights):
    """Two layers, so that there are two large constants."""
    arrays = {"w": weights, "v": weights.T.copy(), "b": weights[0] * np.float32(0.3)}
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["y"]), helper.make_node("MatMul", ["u", "v"], ["z"])]
    x, u, y, z = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size])
        for name, size in zip("xuyz", (ROWS, COLUMNS, COLUMNS, ROWS), strict=True)
    )
    graph = helper.make_graph(nodes, "g", [x, u], [y, z], [numpy_helper.from_array(a, n) for n, a in arrays.items()])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def errors(model, loaded):
    """Against onnxruntime, as shares of each output's peak."""
    rng = np.random.default_rng(1)
    inputs = [rng.normal(size=(1, size)).astype(np.float32) for size in (ROWS, COLUMNS)]
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, dict(zip("xu", inputs, strict=True)))
    return [np.abs(a - b).max() / np.abs(b).max() for a, b in zip(loaded.step(*inputs), expected, strict=True)]


def random_weights(scale=1.0):
    return (np.random.default_rng(0).normal(size=(ROWS, COLUMNS)) * scale).astype(np.float32)


@pytest.mark.parametrize("scale", [1e-7, 1, 1e6])
@pytest.mark.parametrize(("kind", "share", "bound"), [("float16", 0.6, 1e-3), ("int8", 0.35, 2e-2)])
def test_narrow_weights_are_smaller_and_close_at_any_scale(kind, share, bound, scale):
    model = dense(random_weights(scale))
    conversion = converter.convert(model, weights=kind)
    assert conversion.manifest["weight_bytes"] < share * converter.convert(model).manifest["weight_bytes"]
    assert all(1e-5 < error < bound for error in errors(model, conversion.load()))


@pytest.mark.parametrize("target", ["host", "generic"])
def test_weights_that_float16_holds_lose_nothing(target):
    model = dense(np.round(random_weights() * 64) / 64)
    conversion = converter.convert(model, weights="float16", target=target)
    assert max(*errors(model, conversion.load()), *errors(model, compile_c(conversion))) < 2e-6


def test_large_weights_get_files_of_their_own(monkeypatch):
    monkeypatch.setattr(program, "FILE_BYTES", 30_000)
    model = dense(random_weights())
    for kind, suffix in (("c", "c"), ("obj", "o")):
        conversion = converter.convert(model, emit=kind, name="m")
        assert conversion.manifest["sources"] == [f"{stem}.{suffix}" for stem in ("m", "m_weights0", "m_weights1")]
        assert max(*errors(model, compile_c(conversion)), *errors(model, conversion.load())) < 2e-6
    assert converter.convert(model, name="m", one_file=True).manifest["sources"] == ["m.c"]
