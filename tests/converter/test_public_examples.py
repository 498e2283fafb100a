"""The examples around public models, against those models' own runtimes."""

import hashlib
import runpy
import shutil
import wave
from pathlib import Path

import numpy as np
import pytest

from tests.converter.random_models import needs_board
from tests.frontends.micro_features import pymicro_features

EXAMPLES = Path(__file__).parents[2] / "models" / "examples"
SHARED = EXAMPLES.parents[2] / "shared"
MIRROR, DATA = SHARED / "zoo", SHARED / "data"
fetch = runpy.run_path(str(EXAMPLES / "fetch_models.py"))["main"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not (MIRROR.is_dir() and DATA.is_dir()):
        pytest.skip("the public models and the recordings are not in the repository")
    folder = tmp_path_factory.mktemp("public examples")
    for name in ("wake_word.lus", "dtln.lus"):
        shutil.copy(EXAMPLES / name, folder)
    fetch(["--offline", "--mirror", str(MIRROR), "--cache", str(folder / "cache"), "-o", str(folder / "downloads")])
    return folder


def read_wav(path, multiple):
    with wave.open(str(path)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
    return np.pad(samples, (0, -len(samples) % multiple))


def tflite_micros_scores(model, features, node):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter, scores = runtime.Interpreter.from_file(str(model), arena_size=1 << 20), []
    port = interpreter.get_input_details(0)["quantization_parameters"]
    if node == "esphome":
        levels = np.floor(np.rint(features * 25.6).astype(float) * 256 / 666 + 0.5) - 128
    else:
        levels = np.rint(features / port["scales"][0]) + port["zero_points"][0]
    for frames in levels[: len(levels) // 3 * 3].clip(-128, 127).astype(np.int8).reshape(-1, 1, 3, 40):
        interpreter.set_input(frames, 0)
        interpreter.invoke()
        scores.append(interpreter.get_output(0).item())
    return np.array(scores)


@pytest.mark.may_skip
@pytest.mark.parametrize(
    ("node", "target"),
    [
        ("wake_word", "host"),
        ("esphome", "host"),
        pytest.param("wake_word", "cortex-m4", marks=needs_board("cortex-m4")),
    ],
)
def test_the_wake_word_has_the_bits_of_pymicro_features_and_tflite_micro(folder, node, target, run, tmp_path):
    sound, result = DATA / "synthetic_wake_words_16k.wav", tmp_path / "heard.npz"
    options = "--node", node, "--target", target, "-i", str(sound), "-o", str(result)
    assert run("run", str(folder / "wake_word.lus"), *options)[0] == 0
    ours, features = np.load(result), pymicro_features(read_wav(sound, 160))
    scores = tflite_micros_scores(folder / "downloads" / "okay_nabu_int8.tflite", features, node)
    np.testing.assert_array_equal(ours["probability"], scores)
    above = np.flatnonzero(np.convolve(scores, np.ones(5)) > 247 * 5)
    assert 1 < len(above) == above[-1] - above[0] + 1  # one word, which must be reported once
    assert np.flatnonzero(ours["detected"]).tolist() == [np.flatnonzero(ours["scored"])[above[0]]]


def onnxruntimes_denoised(models, samples):
    runtime = pytest.importorskip("onnxruntime")
    sessions = [runtime.InferenceSession(models / f"dtln_{i}.onnx") for i in (1, 2)]
    states = [np.zeros((1, 2, 128, 2), np.float32)] * 2

    def stage(i, x):
        names = [port.name for port in sessions[i].get_inputs()]
        y, states[i] = sessions[i].run(None, {names[0]: np.float32(x).reshape(1, 1, -1), names[1]: states[i]})
        return y.ravel()

    padded, total = np.pad(samples, (384, 0)), np.zeros(len(samples) + 384)
    for start in range(0, len(samples), 128):
        spectrum = np.fft.rfft(padded[start : start + 512])
        total[start : start + 512] += stage(1, np.fft.irfft(spectrum * stage(0, np.abs(spectrum))))
    return total[: len(samples)]


@pytest.mark.may_skip
def test_dtln_matches_onnxruntime_with_numpy_framing(folder, run, tmp_path):
    sound = DATA / "noisy_speech_16k.wav"
    theirs = onnxruntimes_denoised(folder / "downloads", read_wav(sound, 128) / 32768)
    for name in ("clean.npy", "clean.wav"):
        assert (
            run("run", str(folder / "dtln.lus"), "--emit", "llvm", "-i", str(sound), "-o", str(tmp_path / name))[0] == 0
        )
    allowed = 5e-5 * np.abs(theirs).max()
    np.testing.assert_allclose(np.load(tmp_path / "clean.npy").ravel(), theirs, 0, allowed)
    written = read_wav(tmp_path / "clean.wav", 1) / 32768
    assert len(written) == len(read_wav(sound, 1))
    np.testing.assert_allclose(written, theirs[: len(written)], 0, allowed + 0.5 / 32768)


def test_fetching_refuses_a_changed_model_and_writes_nothing(tmp_path, capsys):
    (tmp_path / "okay_nabu.tflite").write_bytes(b"another model")
    options = ["--offline", "--mirror", str(tmp_path), "--cache", str(tmp_path), "-o", str(tmp_path / "downloads")]
    with pytest.raises(SystemExit, match="1"):
        fetch(["--only", "wake_word", *options])
    assert hashlib.sha256(b"another model").hexdigest() in capsys.readouterr().err
    assert not (tmp_path / "downloads").exists()
