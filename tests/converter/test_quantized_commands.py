"""The commands, the zoo and Lustre's imports, on models that --quantize has made."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest

import converter
from converter import calibration
from converter.execution.runners.host import HostRunner
from converter.zoo.jobs import Job, Places, Result
from converter.zoo.manifest import Entry
from converter.zoo.verdict import failures
from converter.zoo.worker import work
from tests.converter.untraced import untraced

RNG = np.random.default_rng(0)
WEIGHTS = {"w": (5, 3, 3), "b": (5,), "v": (3, 5, 1), "c": (3,)}
WEIGHTS = {name: RNG.normal(0, 0.4, shape).astype("f") for name, shape in WEIGHTS.items()}
DATA = RNG.normal(1, 1, (10, 1, 3, 12)).astype("f")
INT8 = {"streaming": True, "quantize": "int8", "emit": "llvm"}


def model_of(length):
    """It looks one frame ahead."""
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
    g (float[1, 3, {length}] x) => (float[1, 3, {length}] y) {{
      [first] sums = Conv<pads = [1, 1]>(x, w, b)
      [relu] hidden = Relu(sums)
      [second] y = Conv(hidden, v, c)
    }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in WEIGHTS.items())
    return model


@pytest.fixture
def folder(tmp_path, monkeypatch):
    onnx.save(model_of("T"), tmp_path / "m.onnx")
    np.save(tmp_path / "data.npy", DATA)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def quantized():
    return converter.convert(model_of("T"), calibration=DATA, **INT8)


def snr_of(conversion, x):
    (wanted,) = onnxruntime.InferenceSession(model_of("T").SerializeToString()).run(None, {"x": x})
    got = converter.run(conversion, x, dequantize=True).outputs["y"]
    return 10 * np.log10(np.square(wanted).sum() / np.square(got - wanted).sum()), got.argmax(1) == wanted.argmax(1)


@pytest.mark.parametrize(
    ("length", "options"),
    [
        ("T", {"frames_per_step": 5, "integer_ports": True}),
        (12, {"frames_per_step": 8, "max_latency": 1}),
        (12, {"hop": 3, "style": "automaton"}),
        (12, {"continuous": True, "target": "cortex-m0", "emit": "c"}),
        (12, {"streaming": False, "integer_ports": True, "quantize": "int16x8"}),
    ],
)
def test_the_code_gives_the_interpreters_bits_in_every_mode(length, options):
    result = converter.check(converter.convert(model_of(length), calibration=DATA, **INT8 | options))
    assert result.passed and [item.exact for item in result.comparisons] == [False, True], result
    assert result.quantization.outputs[0].snr > 30 and "not held-out" in str(result)


def test_one_wrong_bit_in_a_float_output_fails(quantized, monkeypatch):
    run = HostRunner._run

    def nudged(self, stream):
        ticks = run(self, stream)
        ticks[-1][0].view(np.uint32)[0, 0] ^= 1  # in the flush
        return ticks

    monkeypatch.setattr(HostRunner, "_run", nudged)
    floats, integers = converter.check(quantized, frames=20).comparisons
    assert not floats.problem and integers.frame == 20


@pytest.mark.parametrize("integer_ports", [False, True])
def test_the_figures_are_those_of_the_code_against_onnxruntime(integer_ports):
    conversion = converter.convert(model_of("T"), calibration=DATA, integer_ports=integer_ports, min_snr=25, **INT8)
    for gain, passes in ((0.7, True), (5, False)):
        x = np.float32(gain * np.random.default_rng(1).normal(1, 1, (1, 3, 40)))
        result, (snr, hits) = converter.check(conversion, inputs=x), snr_of(conversion, x)
        (found,) = result.quantization.outputs
        assert (found.snr, found.agreement) == (pytest.approx(snr, abs=0.01), hits.mean())
        assert result.passed == passes and not any(item.problem for item in result.comparisons)
    if integer_ports:
        port, steps = conversion.manifest["inputs"][0], RNG.integers(-99, 99, (1, 3, 40), np.int8)
        real = np.float32((steps.astype(float) - port["zero_point"]) * port["scale"])
        found = converter.check(conversion, inputs=steps).quantization.outputs[0]
        assert found.snr == pytest.approx(snr_of(conversion, real)[0], abs=0.01)
        assert f"SCALE {port['scale']!r}f" in conversion.files()["model.h"].decode()


def test_a_layers_saturation_is_counted_but_not_that_of_its_relu(quantized):
    given, first, *_, last = layers = converter.quantization_errors(quantized, inputs=DATA[0])
    assert "'first'" in first.layer and (first.input_bits, first.bits) == (8, 8)
    assert all(layer.snr > 30 and layer.saturated < 0.02 for layer in layers)
    assert last.snr == pytest.approx(snr_of(quantized, DATA[0])[0], abs=0.01)
    loud = DATA[0].copy()
    loud[..., :3] = 100
    given, *_ = converter.quantization_errors(quantized, inputs=loud)
    assert given.saturated == 3 / 13 and given.snr < 1  # the flush takes a tick too


def test_the_report_and_the_json_have_the_layers_even_with_only_ranges(folder, quantized, run):
    (folder / "m.ranges").write_bytes(quantized.files()["model.ranges"])
    words = ["m.onnx", "--streaming", "--quantize", "int8", "--calibration", "m.ranges", "--emit", "llvm"]
    status, output, _ = run("check", *words, "--frames", "20", "--json")
    found = json.loads(output)["check"]["quantization"]
    assert status == 0 and found["data"] == "ranges" and found["layers"][0]["saturated"] < 0.1
    assert run(*words, "--report", "r.html")[0] == 0
    assert "second" in (folder / "r.html").read_text().partition('id="quantization-per-layer"')[2].partition("<h2")[0]


def test_nothing_calibrates_twice(folder, monkeypatch):
    calls, quantize = [], calibration.quantize
    monkeypatch.setattr(calibration, "quantize", lambda *arguments: calls.append(1) or quantize(*arguments))
    conversion = converter.convert("m.onnx", calibration="data.npy", integer_ports=True, tune=True, **INT8)
    assert converter.bench(conversion, frames=8, seconds=0.01).back_end_ns
    assert [found.frame for found in converter.layer_errors(conversion, frames=8)] == [None] * 3
    assert conversion.with_choices({"other": "choice"}).manifest["quantization"]["mode"] == "int8"
    assert len(calls) == 1


def test_the_self_test_asks_for_every_bit(folder):
    converter.convert("m.onnx", calibration="data.npy", self_test=True, target="generic", **INT8 | {"emit": "c"}).save()
    main = '#include "m.h"\nm_state s; m_scratch t; float y[99]; int main(void) { return m_self_test(&s, &t, y); }'
    (folder / "main.c").write_text(main)
    subprocess.run(["cc", "-Im", "main.c", "m/m.c", "m/m_self_test.c", "-lm"], check=True)
    assert subprocess.run(["./a.out"]).returncode == 0
    assert "got - wanted > 0.0f" in (folder / "m/m_self_test.c").read_text()


def test_the_printed_program_converts_to_the_same_bits(folder):
    first = converter.convert("m.onnx", calibration="data.npy", integer_ports=True, **INT8 | {"emit": ["lus", "llvm"]})
    first.save("out")
    again = converter.convert("out/m.lus", emit="llvm")
    assert again.manifest["outputs"] == first.manifest["outputs"]
    assert np.array_equal(*(converter.run(item, DATA[0]).outputs["y"] for item in (first, again)))


def test_saved_ranges_serve_where_they_lie_and_outlast_a_float_conversion(folder):
    options = INT8 | {"self_test": True}
    converter.convert("m.onnx", calibration="data.npy", **options).save("out", depfile="m.d")
    assert "data.npy" in (folder / "m.d").read_text()
    before = {path.name: path.read_bytes() for path in (folder / "out").iterdir()}
    converter.convert("m.onnx", calibration="out/m.ranges", **options).save("out", depfile="m.d")
    assert untraced({path.name: path.read_bytes() for path in (folder / "out").iterdir()}) == untraced(before)
    targets, _, needed = (folder / "m.d").read_text().partition(":")
    assert "m.ranges" in needed and "m.ranges" not in targets
    converter.convert("m.onnx", streaming=True).save("out")
    assert (folder / "out/m.ranges").read_bytes() == before["m.ranges"] and not (folder / "out/m.ll").exists()


def test_an_import_is_quantized_and_builds_again_from_its_ranges(folder, quantized, monkeypatch):
    def program(file):
        (folder / "app.lus").write_text(f"""
        import net = "m.onnx" with streaming, quantize = int8, calibration = "{file}", min_snr = 25;
        node main(x: float^3) returns (ready: bool; y: float^3 when ready) let (ready, y) = net(x); tel""")
        return converter.convert(folder / "app.lus", emit="llvm")

    monkeypatch.chdir(folder.parent)
    first = program("data.npy")
    assert folder / "data.npy" in first.dependencies and "the import net: integers" in first.summary
    assert first.manifest["quantized_imports"] == {"net": quantized.manifest["quantization"]}
    alone = converter.run(quantized, DATA[0]).outputs["y"][0].T
    assert np.array_equal(converter.run(first, DATA[0, 0].T).outputs["y"], alone[:-1])
    first.save(folder / "out")
    (folder / "data.npy").unlink()
    assert untraced(program("out/app.net.ranges").files()) == untraced(first.files())
    with pytest.raises(converter.Refusal, match=r"data\.npy"):
        program("data.npy")


def test_the_zoo_scores_the_integers_and_sees_other_calibration_data(folder):
    (folder / "store").mkdir()
    np.save(folder / "store/typical.npy", DATA)
    np.save(folder / "test.npy", DATA[:1])
    where = {"base": folder, "cache": folder, "mirrors": [], "data": [folder / "store"]}
    places = Places(**where, offline=True, skip_missing=True, reuse=True)

    def judged(file="typical.npy"):
        options = INT8 | {"calibration": file, "integer_ports": True, "min_snr": 20}
        entry = Entry(name="m", path="m.onnx", options=options, data={"file": "test.npy"}, metric="snr", threshold=30)
        job = Job(entry=entry, target="host", places=places)
        return (reply := work(job)), list(failures(Result(job, reply, 0)))

    reply, found = judged()
    assert not found and reply.measured.score == pytest.approx(reply.measured.accuracy[0]["snr"], abs=0.01), reply
    assert judged()[0].cached and judged("absent.npy")[0].skipped
    np.save(folder / "store/typical.npy", DATA / 10)
    limit, threshold = judged()[1]
    assert "less than 20" in limit and "threshold" in threshold


def test_a_cell_state_that_only_its_tanh_clips_does_not_count_as_saturated():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
    g (float[T, 1, 1] x) => (float[T, 1, 1, 1] y)
    <float[1, 4, 1] w = {0.5, 0.5, 0.1, 0.3}, float[1, 4, 1] r = {0.1, 0.2, 0.1, 0.2},
     float[1, 8] b = {2, 0, 4, 2, 0, 0, 0, 0}> { [cell] y = LSTM<hidden_size = 1>(x, w, r, b) }""")
    x = np.random.default_rng(0).normal(0, 1, (200, 1, 1)).astype("f")  # the state settles near 50
    conversion = converter.convert(model, calibration=x, **INT8 | {"quantize": "int16x8"})
    (cell,) = (layer for layer in converter.quantization_errors(conversion) if "cell" in layer.layer)
    assert cell.saturated == 0 and cell.snr > 30
