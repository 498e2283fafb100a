"""How weights are stored: in fewer bits, and in files of their own."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import converter
from codegen import program
from codegen.kernels.product import weights as kernel_weights
from converter import cli
from converter.execution.loading import compile_c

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


@pytest.mark.parametrize(("kind", "low", "high"), [("float16", 5e-5, 1e-3), ("int8", 1e-3, 2e-2)])
def test_check_passes_and_reports_what_narrow_weights_cost(kind, low, high):
    conversion = converter.convert(dense(random_weights()), weights=kind, emit="llvm", self_test=True)
    result = converter.check(conversion, frames=5)
    assert result.passed and len(result.comparisons) == 4
    assert result.narrowing.keys() == {"y", "z"} and all(low < cost < high for cost in result.narrowing.values())
    assert f"narrowed to {kind} in 2 layers" in conversion.summary
    assert f"expected values from tosa-convert's NumPy interpreter with {kind} weights" in conversion.summary


def test_check_fails_if_narrow_weights_are_read_wrongly(monkeypatch):
    """The fault is smaller than what the weights cost."""
    widened = kernel_weights._widened
    monkeypatch.setattr(kernel_weights, "_widened", lambda *arguments: widened(*arguments) * 1.0001)
    result = converter.check(converter.convert(dense(random_weights()), weights="float16", emit="llvm"), frames=5)
    assert {item.back_end for item in result.comparisons if item.problem} == {"LLVM"}


def test_the_summary_says_when_nothing_was_narrowed():
    conversion = converter.convert(dense(random_weights() * np.inf), weights="int8")
    assert "none were narrowed" in conversion.summary


def test_a_zoo_scores_narrow_weights_against_the_source(tmp_path):
    onnx.save(dense(random_weights()), tmp_path / "m.onnx")
    entry = 'name = "m"\npath = "m.onnx"\noptions = { weights = "int8", emit = "llvm" }\nmetric = "max-error"\n'
    for threshold, status in ((10, 0), (0.001, 1)):
        (tmp_path / "zoo.toml").write_text(f"format = 1\n[[model]]\n{entry}threshold = {threshold}\n")
        with pytest.raises(SystemExit) as stop:
            cli.main(["zoo", str(tmp_path / "zoo.toml"), "--cache", str(tmp_path / "c"), "-o", str(tmp_path / "out")])
        assert stop.value.code == status
