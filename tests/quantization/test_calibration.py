"""The data, the saved ranges and the options of --quantize."""

import io
import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile

import converter
from converter import Refusal, cli
from converter.options import UsageError
from tests.converter.untraced import untraced
from tests.frontends.onnx_support import floats, parse, reference
from tests.quantization.support import snr, streamed

ROOT = Path(__file__).parents[2]
GRU = str(ROOT / "tests/data/torchscript_gru_dyn.onnx")
FEATURES = converter.convert(GRU, streaming=True).manifest["inputs"][0]["shape"][2]
DATA, UNSEEN = floats(4, 60, FEATURES), floats(1, 50, FEATURES, seed=1)


def quantized(source=GRU, **options):
    return converter.convert(source, **{"streaming": True, "quantize": "int8", "calibration": DATA} | options)


def layers(*weights):
    body = " ".join(f"m{i} = MatMul(x{i}, w{i}) x{i + 1} = Relu(m{i})" for i in range(len(weights)))
    ports = f"(float[1, T, {len(weights[0])}] x0) => (float[1, T, ?] x{len(weights)})"
    return parse(f"m {ports} {{ {body} }}", **{f"w{i}": w for i, w in enumerate(weights)})


def accuracy(source, conversion, x):
    return snr(streamed(conversion, x)[0], reference(source, {conversion.manifest["inputs"][0]["name"]: x})[0])


@pytest.mark.parametrize("mode", ["int8", "int16x8", "auto"])
def test_the_data_and_its_saved_ranges_give_the_same_bytes(mode, tmp_path):
    first = quantized(quantize=mode, name="m")
    first.save(tmp_path)
    assert first.files() == quantized(quantize=mode, name="m").files()
    assert untraced(first.files()) == untraced(
        quantized(quantize=mode, name="m", calibration=tmp_path / "m.ranges").files()
    )
    assert accuracy(GRU, first, UNSEEN) > 30


def test_saved_ranges_serve_other_widths_and_steps(tmp_path):
    quantized(name="m").save(tmp_path)
    wide = quantized(quantize="int16x8", calibration=tmp_path / "m.ranges", frames_per_step=5).load()
    given = np.concatenate([wide.step(UNSEEN[:, t : t + 5])[0] for t in range(0, 50, 5)], 1)
    np.testing.assert_array_equal(given, streamed(quantized(quantize="int16x8"), UNSEEN)[0])
    with pytest.raises(Refusal, match="know the SNR only of --quantize int8"):
        quantized(quantize="auto", calibration=tmp_path / "m.ranges")


@pytest.mark.parametrize(
    ("source", "options"),
    [("keras3_lstm.onnx", {"streaming": False}), ("modern/attn_rope_gqa.dy_dyn.onnx", {"max_context": 9})],
)
def test_neither_the_target_nor_the_files_change_the_integers(source, options):
    source = ROOT / "tests/data" / source
    shape = converter.convert(source, **{"streaming": True} | options).manifest["inputs"][0]["shape"]
    options |= {"calibration": floats(20, 20, shape[2]) if shape[1] == 1 else floats(20, *shape), "name": "m"}
    host, board = (
        quantized(source, emit="lus", **options),
        quantized(source, emit=["lus", "tosa"], target="cortex-m0", **options),
    )
    assert host.files()["m.lus"] == board.files()["m.lus"]


def test_format_1_still_opens():
    """Its keys name values of the streamed graph, so a change to the passes may need a migration."""
    ranges = ROOT / "tests/data/ranges_format_1.ranges"
    assert accuracy(GRU, quantized(calibration=ranges), UNSEEN) > 30


def test_the_example_has_its_ranges():
    folder, x = ROOT / "models/spoken_digits", floats(1, 49, 40) / 2
    conversion = quantized(folder / "spoken_digits.onnx", calibration=folder / "spoken_digits.ranges", strict=True)
    assert conversion.manifest["weight_bytes"] < 48_000
    assert accuracy(str(folder / "spoken_digits.onnx"), conversion, x) > 20


def test_ranges_of_other_weights_are_refused(tmp_path):
    quantized(layers(floats(FEATURES, 5)), name="m").save(tmp_path)
    for other, problem in ((layers(floats(FEATURES, 5) * 1.01), "other weights"), (GRU, "saved ranges")):
        with pytest.raises(Refusal, match=rf"{problem}.*Calibrate again"):
            quantized(other, calibration=tmp_path / "m.ranges")


def test_ranges_of_a_nearly_equal_model_are_refused(tmp_path):
    def model(body, **changes):
        numbers = {"w": floats(5, 5), "bias": floats(5, seed=1)} | changes
        return parse(f"m (float[1, 5] x) => (float[1, 5] y) {{ {body} }}", **numbers)

    body, options = "g = Gemm(x, w, bias) t = Tanh(g) y = Abs(t)", {"streaming": False}
    quantized(model(body), name="m", calibration=floats(20, 1, 5), **options).save(tmp_path)
    shorter = model("g = Gemm(x, w, bias) y = Abs(g)")
    for other in (
        model(body, w=-floats(5, 5)),
        model(body, w=floats(5, 5).T),
        model(body, bias=floats(5) * 9),
        shorter,
    ):
        with pytest.raises(Refusal, match="saved ranges"):
            quantized(other, calibration=tmp_path / "m.ranges", **options)


@pytest.mark.parametrize(
    ("change", "problem"), [({"format": 2}, "format 2"), ({"values": {"a": 10**9}}, "damaged"), (None, "damaged")]
)
def test_a_ranges_file_that_cannot_serve(change, problem, tmp_path):
    content = quantized(name="m").files()["m.ranges"]
    (tmp_path / "m.ranges").write_bytes(content[:-40])
    if change:
        with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(tmp_path / "m.ranges", "w") as new:
            for name in old.namelist():
                new.writestr(
                    name, json.dumps(json.loads(old.read(name)) | change) if "json" in name else old.read(name)
                )
    with pytest.raises(Refusal, match=problem):
        quantized(calibration=tmp_path / "m.ranges")


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (DATA[:1, :3], "too little calibration data: 3 frames"),
        (DATA[:, :0], "is empty"),
        (np.ones_like(DATA), "is constant"),
        (DATA[..., 1:], r"--calibration: the data for .* has the shape"),
        (DATA[0].T, "looks transposed"),
        (DATA * np.nan, "NaN"),
        ("missing.npy", "cannot read missing.npy"),
    ],
)
def test_bad_data_is_named(data, problem):
    with pytest.raises(Refusal, match=problem):
        quantized(calibration=data)


def test_little_data_warns_and_a_window_must_be_whole():
    assert "only 20 frames" in quantized(calibration=DATA[0, :20]).warnings[0]
    with pytest.raises(Refusal, match=r"60 frame\(s\) in a row, and a window takes 70"):
        quantized(input_shape={quantized().manifest["inputs"][0]["name"]: (1, 70, FEATURES)})


@pytest.mark.parametrize(
    "options", [{"calibration": None}, {"quantize": None}, {"weights": "int8"}, {"min_snr": -3}, {"quantize": "int4"}]
)
def test_wrong_options(options):
    with pytest.raises(UsageError):
        quantized(**options)


def test_an_integer_model_is_refused():
    with pytest.raises(Refusal, match="no float arithmetic"):
        quantized(ROOT / "tests/data/keras3_tcn_causal_int8.tflite")


def test_each_file_is_a_recording_and_named_ones_go_together(tmp_path):
    """The loud ones come last, so a range that missed them would saturate."""
    source = parse("m (float[1, T, 1] a, float[1, T, 1] b) => (float[1, T, 1] y) { y = Mul(a, b) }")
    (tmp_path / "m.onnx").write_bytes(source.SerializeToString())
    quiet, a, b = floats(200) / 400, floats(1, 300, 1) / 5, floats(1, 300, 1, seed=1) * 9
    np.savez(tmp_path / "both.npz", a=quiet, b=quiet)
    np.save(tmp_path / "quiet.npy", quiet)
    np.save(tmp_path / "b.npy", b)
    soundfile.write(tmp_path / "a.wav", a.ravel(), 8000)
    files = [
        tmp_path / "both.npz",
        *(
            f"{name}={tmp_path / file}"
            for name, file in zip("abab", ("quiet.npy", "quiet.npy", "a.wav", "b.npy"), strict=True)
        ),
    ]
    words = [tmp_path / "m.onnx", "--streaming", "--quantize", "int16x8", "-o", tmp_path]
    with pytest.raises(SystemExit) as done:
        cli.main([*map(str, words), *(f"--calibration={file}" for file in files)])
    assert not done.value.code
    conversion = quantized(source, quantize="int16x8", calibration=tmp_path / "m.ranges")
    assert "700 ticks" in conversion.summary and snr(streamed(conversion, a, b)[0], a * b) > 60


@pytest.mark.parametrize(("mode", "dtype"), [("int8", "int8"), ("int16x8", "int16")])
def test_integer_ports_leave_no_float_arithmetic(mode, dtype, tmp_path):
    conversion = quantized(quantize=mode, integer_ports=True)
    (port,), (result,) = conversion.manifest["inputs"], conversion.manifest["outputs"]
    assert port["dtype"] == result["dtype"] == dtype
    limits = np.iinfo(dtype)
    x = np.clip(np.rint(UNSEEN / port["scale"]) + port["zero_point"], limits.min, limits.max).astype(dtype)
    real = (streamed(conversion, x)[0].astype(float) - result["zero_point"]) * result["scale"]
    assert snr(real, reference(GRU, {port["name"]: UNSEEN})[0]) > 30
    quantized(quantize=mode, integer_ports=True, target="cortex-m0", emit="obj", name="m").save(tmp_path)
    assert "__aeabi_f" not in subprocess.check_output(["nm", "-u", tmp_path / "m.o"], text=True)


def test_auto_widens_only_the_layer_that_needs_it():
    """The first layer takes the small difference of two loud inputs."""
    x = floats(8, 100, 1) * 30 + floats(8, 100, 2)
    source = layers(np.outer([1, -1], floats(9)).astype("f"), floats(9, 11), floats(11, 7))
    conversion = quantized(source, quantize="auto", calibration=x[1:], min_snr=27)
    assert list(conversion.compiled.quantized.integer.widths.values()) == [16, 8, 8]
    assert accuracy(source, conversion, x[:1]) > 27 > accuracy(source, quantized(source, calibration=x[1:]), x[:1])
    with pytest.raises(Refusal, match=r"SNR of .* even with 16 bits.*less than 90"):
        quantized(source, quantize="auto", calibration=x, min_snr=90)
    with pytest.raises(Refusal, match=r"less than 27.*int16x8"):
        quantized(source, calibration=x, min_snr=27)


def plainly_rounded(w):
    steps = np.abs(w).max(0) / 127
    return np.rint(w / steps) * steps


@pytest.mark.parametrize("kind", ["correlated", "uneven", "offset"])
def test_rounding_beats_the_nearest_integer(kind):
    """Error feedback, equalising and bias correction each gain where they should."""
    x, w = floats(9, 200, 33), floats(33, 9)
    if kind == "correlated":
        x = floats(9, 200, 3) @ floats(3, 33) + x / 50
    elif kind == "uneven":
        x, w = x * np.logspace(0, -2, 33, dtype="f"), w * np.logspace(0, 2, 33, dtype="f")[:, None]
    else:
        x = x + 30
    source = parse("m (float[1, T, 33] x) => (float[1, T, 9] y) { p = MatMul(x, w) y = Add(p, b) }", w=w, b=floats(9))
    plain = snr(x[0] @ plainly_rounded(w) + floats(9), x[0] @ w + floats(9))
    assert accuracy(source, quantized(source, quantize="int16x8", calibration=x[1:]), x[:1]) > plain + 10


def test_a_rare_outlier_does_not_set_the_int8_range():
    x, source = floats(50, 1000, 9), layers(np.eye(9, dtype="f"))
    x[1, 0, 0] = 12
    step, given = np.ptp(x) / 255, np.abs(x[:1, :300])
    assert accuracy(source, quantized(source, calibration=x[1:]), given) > snr(np.rint(given / step) * step, given) + 2
