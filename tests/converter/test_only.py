"""--only keeps some outputs, and drops all that only the others need."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import converter
from tests.frontends.keras_support import Bench
from tests.frontends.tflite_support import Net

DATA = Path(__file__).parents[1] / "data"
HEADS = """(float[1, 3, T] x, float[1, 1, 1] gain) => (float[1, 2, T] ahead, float[1, 2, T] now, float[1, 3, T] odd) {
  [late] late = Conv<pads = [0, 2]>(x, w)
  [gain] ahead = Mul(late, gain)
  [causal] sums = Conv<pads = [2, 0]>(x, v, bias)
  [tanh] now = Tanh(sums)
  [odd] odd = ODD
}"""
CELLS = """(float[1, 5] x, float[1, 5] h, float[1, 5] c)
=> (float[1, 5] z, float[1, 5] c_out, float[1, 5] y, float[1, 5] h_out) {
  [keep_h] kept = MatMul(h, a)
  [add_h] h_sum = Add(kept, x)
  [new_h] h_out = Tanh(h_sum)
  [head_y] y = Sigmoid(h_out)
  [keep_c] held = MatMul(c, b)
  [add_c] c_sum = Add(held, h)
  [new_c] c_out = Tanh(c_sum)
  [head_z] z = ODD
}"""
SHAPES = {"w": (2, 3, 3), "v": (2, 3, 3), "bias": (2,), "a": (5, 5), "b": (5, 5)}
RNG = np.random.default_rng(0)
WEIGHTS = {name: RNG.normal(size=shape).astype("f") / 2 for name, shape in SHAPES.items()}
X = RNG.normal(size=(1, 3, 301)).astype("f")


def model(text, odd):
    built = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "my": 1]> g {text.replace("ODD", odd)}')
    read = {name for node in built.graph.node for name in node.input}
    built.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in WEIGHTS.items() if name in read)
    return built


def names(conversion, side="outputs"):
    return [port["name"] for port in conversion.manifest[side]]


def expected_now():
    session = onnxruntime.InferenceSession(model(HEADS, "Relu(x)").SerializeToString())
    return session.run(["now"], {"x": X, "gain": np.ones((1, 1, 1), "f")})[0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("odd", ["Softmax<axis = 2>(x)", "my.Unknown(x)"], ids=["unstreamable", "unknown"])
def test_what_only_the_others_need_is_gone(odd):
    options = {"streaming": True, "no_state": True, "emit": "llvm", "target": "generic"}
    with pytest.raises(converter.Refusal, match="odd"):
        converter.convert(model(HEADS, odd), **options)
    both = converter.convert(model(HEADS, odd), only=["now", "ahead", "now"], **options)
    one = converter.convert(model(HEADS, odd), only="now", strict=True, verify_ir=True, **options)
    assert (names(both), names(one), names(one, "inputs")) == (["ahead", "now"], ["now"], ["x", "gain"])
    assert one.manifest["macs_per_step"] == 18 and one.manifest["weight_bytes"] < both.manifest["weight_bytes"]
    assert "looks ahead" in both.summary and "looks ahead" not in one.summary and "do not read 'gain'" in one.summary
    np.testing.assert_allclose(converter.run(one, {"x": X, "gain": [9.0]}).outputs["now"], expected_now(), atol=2e-5)
    assert converter.check(one).passed
    assert [layer.name for layer in converter.inspect(one).layers] == ["causal", "tanh"]
    assert [("causal" in x.layer, x.frame) for x in converter.layer_errors(one)] == [(True, None), (False, None)]


def recurrence(frames):
    h = c = np.zeros((1, 5), "f")
    for x in frames:
        h, c = np.tanh(h @ WEIGHTS["a"] + x), np.tanh(c @ WEIGHTS["b"] + h)
        yield {"y": 1 / (1 + np.exp(-h)), "z": -c, "h_out": h}


@pytest.mark.parametrize(
    ("only", "state"), [(["y"], ["h"]), (["z"], ["h", "c"]), (["h_out"], ["h"]), (["y", "h_out"], ["h"])]
)
@pytest.mark.parametrize("options", [{"streaming": True}, {"state": {"h": "h_out", "c": "c_out"}}])
def test_state_stays_where_it_is_needed_though_nobody_names_it(only, state, options):
    conversion = converter.convert(model(CELLS, "Neg(c_out)"), only=only, emit="llvm", strict=True, **options)
    assert (names(conversion, "inputs"), names(conversion)) == (["x"], only)
    assert [held for held, _ in converter.inspect(conversion).state_pairs] == state
    assert conversion.manifest["macs_per_step"] == 25 * len(state)
    loaded, frames = conversion.load(), X[0, 0, :35].reshape(7, 1, 5)
    for x, expected in zip(frames, recurrence(frames), strict=True):
        np.testing.assert_allclose(loaded.step(x), [expected[name] for name in only], atol=2e-5)
    assert converter.check(conversion).passed


def test_an_output_that_cannot_be_imported_might_have_been_state():
    odd = model(CELLS, "my.Unknown(c_out)")
    conversion = converter.convert(odd, only="y", streaming=True, emit="llvm")
    assert names(conversion, "inputs") == ["x"] and converter.check(conversion).passed
    assert len(conversion.warnings) == 1 and "from 'z'" in conversion.warnings[0]
    pairs = {"h": "h_out", "c": "c_out"}
    assert not converter.convert(odd, only="y", streaming=True, state=pairs, no_state=True).warnings
    with pytest.raises(converter.Refusal, match="Unknown"):
        converter.convert(odd, only="y", state={"h": "z"})


def test_it_goes_with_quantizing_and_the_self_test():
    options = {"streaming": True, "fix": {"gain": 0}, "quantize": "int16x8", "calibration": X, "self_test": True}
    conversion = converter.convert(model(HEADS, "my.Unknown(x)"), only="now", emit="llvm", **options)
    assert names(conversion, "inputs") == ["x"] and "model_self_test.c" in conversion.files()
    np.testing.assert_allclose(converter.run(conversion, X).outputs["now"], expected_now(), atol=0.03)
    assert converter.check(conversion).passed


def test_the_commands(run):
    onnx.save(model(HEADS, "Relu(x)"), "whole.onnx")
    onnx.save(model(HEADS, "Softmax<axis = 2>(x)"), "odd.onnx")
    np.save("x.npy", X)
    common = ["--streaming", "--fix", "gain=2", "--emit", "llvm"]
    status, _, errors = run("whole.onnx", *common, "--only", "nwo")
    assert status == 1 and "'nwo'" in errors and "ahead, now, odd" in errors and not Path("whole").exists()
    assert run("bench", "odd.onnx", *common, "--only", "now", "--seconds", "0.01")[0] == 0
    for file, converted in (("whole.onnx", 3), ("odd.onnx", 1)):
        status, out, _ = run("run", file, *common, "-i", "x.npy", "--only", "now", "-o", "y.npy", "--json")
        assert status == 0 and len(json.loads(out)["manifest"]["outputs"]) == converted
        np.testing.assert_allclose(np.load("y.npy"), expected_now(), atol=2e-5)
    assert run("run", "whole.onnx", *common, "-i", "x.npy", "--only", "odd", "--only", "now")[0] == 0
    assert list(np.load("whole_outputs.npz")) == ["now", "odd"]
    entry = 'name = "odd"\npath = "odd.onnx"\noptions = { streaming = true, only = ["now"], emit = "llvm" }'
    Path("zoo.toml").write_text(f"format = 1\n[[model]]\n{entry}\n")
    assert run("zoo", "zoo.toml", "--cache", "cache")[0] == 0


def test_a_program_and_its_import():
    onnx.save(model(CELLS, "Neg(c_out)"), "cells.onnx")
    Path("app.lus").write_text("""
    import net = "cells.onnx" with streaming, only = "y";
    node main(x: float^5) returns (even: bool; y: float^5; n: int when even)
    let even = true fby not even; y = net(x); n = 0 fby n + 1; tel""")
    frames = X[0, 0, :35].reshape(7, 5)
    counter, net = (converter.convert("app.lus", only=name, emit="llvm") for name in "ny")
    assert converter.run(counter, frames).outputs["n"].tolist() == [0, 1, 2, 3]
    assert counter.manifest["macs_per_step"] == 0 and converter.check(counter).passed
    np.testing.assert_allclose(
        converter.run(net, frames).outputs["y"], [x["y"][0] for x in recurrence(frames)], atol=2e-5
    )
    with pytest.raises(converter.Refusal, match="even, y, n"):
        converter.convert("app.lus", only="z")


def test_a_printed_model():
    whole = converter.convert(model(HEADS, "Relu(x)"), streaming=True, fix={"gain": 2}, frames_per_step=7, emit="lus")
    Path("printed.lus").write_bytes(whole.files()["model.lus"])
    conversion = converter.convert("printed.lus", only="now", emit="llvm")
    np.testing.assert_allclose(converter.run(conversion, X).outputs["now"], expected_now(), atol=2e-5)


@pytest.mark.parametrize("odd", ["LOGISTIC", "Unknown", "SIGN"])
def test_tflite_by_either_name(odd):
    net = Net()
    x = net.input(X[0, :, :5])
    first, second = net.op(odd, x), net.op("TANH", x)
    net.output(first, second)
    net.sign("serving_default", {"x": x}, {"odd": first, "squashed": second})
    Path("m.tflite").write_bytes(net.content())
    for name in ("squashed", "t2"):
        conversion = converter.convert("m.tflite", only=name, emit="llvm")
        assert [port["signature_name"] for port in conversion.manifest["outputs"]] == ["squashed"]
        np.testing.assert_allclose(conversion.load().step(X[0, :, :5])[0], np.tanh(X[0, :, :5]), atol=2e-5)
    assert odd == "Unknown" or converter.check(conversion).passed


def test_keras_loses_a_layer_of_its_own_state_and_one_that_is_refused(tmp_path):
    bench = Bench("keras", "keras", tmp_path)
    x, layers = bench.input(1, 7, 3), bench.layers
    shared = layers.Dense(3, name="shared")
    heads = [layers.Hashing(5)(layers.Discretization([0.0])(x)), layers.GRU(5, stateful=True, name="gru")(shared(x))]
    source = bench.model([*heads, layers.Dense(2, name="kept")(shared(shared(x)))])
    path = bench.save(source)
    with pytest.raises(converter.Refusal, match="Hashing"):
        converter.convert(path)
    conversion = converter.convert(path, only="kept", emit="llvm")
    assert names(conversion) == ["kept"] and not conversion.compiled.machine.slots
    np.testing.assert_allclose(conversion.load().step(*bench.arrays)[0], bench.expected(source)[2], atol=2e-5)
    assert converter.check(conversion).passed


@pytest.mark.parametrize(("output", "warns"), [("y", False), ("z", True)])
def test_a_doubt_about_dropped_state_is_dropped_too(output, warns):
    """Nothing confirms that `imag` is state."""
    text = """(float[1, 5] x, float[1, 7] imag) => (float[1, 5] y, float[1, 1] z, float[1, 7] w) {
        y = Tanh(x)  z = ReduceMax(imag)  s = ReduceMax(x)  t = Sin(imag)  w = Mul(t, s)
    }"""
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
    assert "'imag'" in "".join(converter.convert(model, streaming=True).warnings)
    assert ("'imag'" in "".join(converter.convert(model, streaming=True, only=output).warnings)) == warns
