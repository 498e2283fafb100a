"""Real exports that invite a wrong guess, the warnings, --strict, and remedies that work when followed."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import converter
from tests.converter.random_models import assert_close, needs, onnxruntime_outputs

DATA = Path(__file__).parents[1] / "data"
TRUST = DATA / "trust"
GATE = str(TRUST / "global_gate.onnx")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> g {text}')


@pytest.mark.parametrize(
    ("file", "pairs"),
    [
        ("gru3", {"h1": "output_1", "h2": "output_2", "h3": "output_3"}),
        ("lstm_named_state", {"h": "h_out", "c": "c_out"}),
        ("lstm_listed_state", {"h": "output_1", "c": "output_2"}),
        ("int8_state", {name: f"{name}_out" for name in ("h1", "c1", "h2", "c2")}),
    ],
)
def test_shuffled_state_ports_give_what_the_signature_gives_when_fed_by_hand(file, pairs):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    path = TRUST / f"{file}.tflite"
    source = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF).get_signature_runner()
    ins, outs, conversion = (
        source.get_input_details(),
        source.get_output_details(),
        converter.convert(path, streaming=True),
    )
    assert conversion.warnings == []
    state = {name: np.full(ins[name]["shape"], ins[name]["quantization"][1], ins[name]["dtype"]) for name in pairs}
    (result,), model, rng, ours, theirs = (
        outs.keys() - pairs.values(),
        conversion.load(),
        np.random.default_rng(0),
        [],
        [],
    )
    is_integer = ins["x"]["dtype"] == np.int8
    for _ in range(20):
        x = (rng.standard_normal(ins["x"]["shape"]) * (30 if is_integer else 1)).astype(ins["x"]["dtype"])
        given = source(x=x, **state)
        for name, output in pairs.items():
            (scale, zero), (new_scale, new_zero) = outs[output]["quantization"], ins[name]["quantization"]
            state[name] = given[output]
            if is_integer:
                steps = np.round((given[output].astype(float) - zero) * scale / new_scale)
                state[name] = np.clip(steps + new_zero, -128, 127).astype(np.int8)
        ours.append(model.step(x)[0])
        theirs.append(given[result])
    if is_integer:  # LiteRT rounds some layers otherwise; `check` below holds the code to tflite-micro's bits
        assert np.abs(np.stack(ours).astype(int) - theirs).max() <= 2 < np.ptp(np.stack(theirs).astype(int))
    else:
        assert_close(np.stack(ours), np.stack(theirs))
    checked = converter.check(converter.convert(path, streaming=True, emit="llvm"), frames=40)
    assert checked.passed
    assert all(f"{output!r} feeds {name!r}" in checked.notes[0] for name, output in pairs.items())


@pytest.mark.parametrize("file", ["gain", "speaker", "real_and_imaginary"])
def test_an_input_that_is_no_state_stays_in_the_interface(file):
    manifest = converter.convert(TRUST / f"{file}.onnx", streaming=True).manifest
    assert (len(manifest["inputs"]), len(manifest["outputs"])) == (2, 2)


@pytest.mark.parametrize(
    ("file", "shape", "axis"),
    [
        ("dual_path_rnn_static", (1, 23, 5, 6), 1),
        ("video_conv3d_static", (1, 3, 11, 7, 9), 2),
        ("token_shift_static", (1, 23, 7), 1),
        *((file, (1, 1, length), 2) for file in ("trim", "stack") for length in (2, 9, 10)),
    ],
)
def test_exports_stream_along_time(file, shape, axis):
    conversion = converter.convert(TRUST / f"{file}.onnx", streaming=True, emit="llvm", strict=True)
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    assert conversion.manifest["inputs"][0]["time_axis"] == axis
    (expected,) = onnxruntime_outputs(onnx.load(TRUST / f"{file}.onnx"), {"x": x})
    assert_close(converter.run(conversion, x).outputs["y"], expected)


def test_a_fixed_length_does_not_hide_which_axis_was_unbounded():
    model = parsed("(float[1, 2, 5, n] x) => (y) { y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x) }")
    conversion = converter.convert(model, streaming=True, input_shape={"x": (1, 2, 5, 9)}, strict=True)
    assert conversion.manifest["inputs"][0]["time_axis"] == 3


def test_check_says_that_it_assumed_the_time_axis():
    conversion = converter.convert(TRUST / "token_shift_static.onnx", streaming=True, emit="llvm")
    assert "time is axis 1 of 'x'" in str(converter.check(conversion))


def test_flags_take_a_name_from_the_signature(run):
    np.save("x.npy", np.ones((3, 1, 5), np.float32))
    flags = ["--state", "h=h_out", "--fix", "c=0.5", "--input-shape", "x=1,5", "--emit", "llvm"]
    model = str(TRUST / "lstm_named_state.tflite")
    assert run("run", model, *flags, "-i", "x=x.npy", "--only", "y", "-o", "y.npy")[0] == 0
    assert np.load("y.npy").shape == (3, 1, 1)
    assert run("check", model, *flags)[0] == 0


@pytest.mark.parametrize(
    "command", [[], ["check"], ["inspect"], ["bench", "--seconds", "0.01"], ["run", "-i", "x.npy"]]
)
def test_every_command_warns_and_fails_when_strict(run, command):
    np.save("x.npy", np.ones((7, 23), np.float32))
    words = [*command, GATE, "--streaming", "--emit", "llvm"]
    status, out, err = run(*words, "--strict")
    assert (status, out) == (1, "") and "buffered" in err
    assert [path.name for path in Path().iterdir()] == ["x.npy"]
    status, out, err = run(*words, "--json")
    result = json.loads(out)
    assert status == 0 and result["warnings"] == result["manifest"]["warnings"] != []
    assert f"warning: {GATE}: {result['warnings'][0]}" in err


def test_strict_also_fails_on_a_warning_of_check():
    model = parsed("(float[1, 4] x) => (y) { y = Sub(x, x) }")
    assert "hardly varies" in converter.check(converter.convert(model, emit="llvm")).warnings[0]
    with pytest.raises(converter.Refusal, match="hardly varies"):
        converter.check(converter.convert(model, emit="llvm", strict=True))


def test_a_program_has_the_warnings_of_its_models():
    text = 'import net = "{}" with streaming{};\nnode main(x: float^4) returns (y: float^4) let y = net(x); tel'
    onnx.save(parsed("(float[1, 2, 4, 2] x) => (y) { y = MaxPool<kernel_shape = [1, 1]>(x) }"), "net.onnx")
    Path("app.lus").write_text(text.format("net.onnx", "").replace("^4", "^2^2"))
    (warning,) = converter.convert("app.lus").warnings
    assert "import net" in warning and "option time_axis" in warning
    Path("app.lus").write_text(text.format("net.onnx", ", time_axis = 2").replace("^4", "^2^2"))
    assert converter.convert("app.lus", strict=True).manifest["warnings"] == []


@needs("cc")
def test_the_zoo_shows_warnings_and_fails_on_them_when_strict(run):
    entry = f'format = 1\n[[model]]\nname = "gate"\npath = {json.dumps(GATE)}\noptions = {{ streaming = true%s }}\n'
    Path("zoo.toml").write_text(entry % "")
    status, _, err = run("zoo", "zoo.toml", "--cache", "cache", "-o", "out")
    assert status == 0 and "warning: gate/host: The input of" in err
    assert "buffered" in json.loads(Path("out/results.json").read_text())["results"][0]["warnings"][0]
    assert "buffered" in Path("out/summary.md").read_text()
    status, out, _ = run("zoo", "zoo.toml", "--cache", "cache", "--strict")
    assert status == 1 and "1 from the cache" in out
    Path("zoo.toml").write_text(entry % ", strict = true")
    assert run("zoo", "zoo.toml", "--cache", "cache")[0] == 1


@pytest.mark.parametrize("shape", [(50, 4), (1, 50, 4), (3, 50, 4), (50, 4, 1)])
def test_transposed_data_is_refused_as_such(shape):
    conversion = converter.convert(TRUST / "channels_first.onnx", streaming=True, emit="llvm")
    with pytest.raises(converter.Refusal, match=r"transposed.*\[1, 4, T\]"):
        converter.run(conversion, np.ones(shape, np.float32))
    assert converter.run(conversion, np.ones((4, 50), np.float32)).ticks == 50
    assert converter.run(conversion, np.ones((50, 1, 4, 1), np.float32)).to_json()["streams"] == 50


SLICED = """(float[1, 1, T] x) => (y) <int64[1] zero = {0}, int64[1] two = {2}> {
    n = Shape<start = 2>(x)  half = Div(n, two)  y = Slice(x, zero, half, two) }"""


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("model", ["by_length", SLICED], ids=["length", "half"])
def test_what_needs_a_window_converts_once_the_remedy_is_followed(model, continuous):
    source = TRUST / f"{model}.onnx" if model.isidentifier() else parsed(model)
    with pytest.raises(converter.Refusal, match="--input-shape") as refusal:
        converter.convert(source, streaming=True, continuous=continuous)
    assert ("--continuous" in refusal.value.remedy) == continuous and "--hop" not in refusal.value.remedy
    conversion = converter.convert(source, streaming=True, input_shape={"x": (1, 1, 9)}, emit="llvm")
    assert conversion.manifest["inputs"][0]["time_axis"] == 2 and converter.check(conversion).passed


@pytest.mark.parametrize(
    "words",
    ["--frames-per-step 1000000000", "--frames-per-step 10000000000", "--hop 10000000000", "check --frames 9999999999"],
)
def test_huge_counts_meet_a_limit(run, words):
    status, _, err = run(*words.split(), str(DATA / "keras3_lstm.onnx"), "--streaming", "--emit", "llvm")
    assert status in (1, 2) and "limit of" in err and words.split()[-2] in err
