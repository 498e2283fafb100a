"""`run`, `inspect`, and `check` on the user's own data."""

import json
import wave
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from onnx import helper

import converter
from converter import cli
from converter.execution.signals import fit
from midlevel_tosa.ir import I8, TensorType
from midlevel_tosa.model import Port
from reactive.machine import StepPort
from tests.converter.random_models import assert_close, make_model, onnxruntime_outputs, sample

RNG = np.random.default_rng


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(verb, model, *arguments):
        onnx.save(model, "m.onnx")
        with pytest.raises(SystemExit) as stop:
            cli.main([verb, "m.onnx", "--emit", "llvm", "--json", *arguments])
        return stop.value.code, json.loads(capsys.readouterr().out)

    return command


def negation(*shape):
    return make_model([helper.make_node("Neg", ["x"], ["y"])], {"x": list(shape)}, {"y": list(shape)})


def test_streams_start_from_reset_and_equal_the_source(command):
    case = sample(0, "unbounded", ["LSTM"])
    x = RNG(0).standard_normal((2, case.batch, 23, case.features))
    np.save("x.npy", x)
    status, result = command("run", case.model, "--streaming", "-i", "x.npy", "-o", "y.npy")
    assert (status, result["run"]["streams"], result["run"]["ticks"]) == (0, 2, 46)
    for given, got in zip(x, np.load("y.npy"), strict=True):
        assert_close(got, onnxruntime_outputs(case.model, {"x": given.astype(np.float32)})[0])


def test_inputs_go_by_name(command):
    model = make_model(
        [helper.make_node("Sub", ["a", "b=c"], ["file"])], {"a": [1, 3], "b=c": [1, 3]}, {"file": [1, 3]}
    )
    a, b = RNG(0).standard_normal((5, 3), np.float32), np.float32([1, 2, 3])
    np.savez("a.npz", a=a)
    np.save("b.npy", b)
    assert command("run", model, "-i", "b=c=b.npy", "-i", "a.npz")[0] == 0
    np.testing.assert_array_equal(np.load("m_outputs.npz")["file"], (a - b)[:, None])
    assert "no data for 'b=c'" in command("run", model, "-i", "a.npz")[1]["error"]
    assert "The inputs are 'a', 'b=c'" in command("run", model, "-i", "z=b.npy")[1]["error"]


@pytest.mark.parametrize("encoding", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_a_sound_keeps_its_length_rate_and_format(command, encoding):
    soundfile.write("in.wav", RNG(0).uniform(-0.9, 0.9, 101), 8000, encoding)
    assert command("run", negation(1, 7), "-i", "in.wav", "-o", "out.wav")[0] == 0
    got, rate = soundfile.read("out.wav")
    np.testing.assert_allclose(got, -soundfile.read("in.wav")[0], atol=1e-7, rtol=0)
    assert (rate, soundfile.info("out.wav").subtype) == (8000, encoding.replace("ULAW", "PCM_16"))


@pytest.mark.parametrize(
    ("shape", "flags"), [((1, 2, 5), []), ((1, 2, "T"), ["--streaming", "--frames-per-step", "5"])]
)
def test_channels_find_their_axis(command, shape, flags):
    pcm = RNG(0).integers(-30000, 30000, (13, 2)).astype("<i2")
    with wave.open("in.wav", "wb") as file:
        file.setparams((2, 2, 44100, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    for output in ("out.wav", "out.npy"):
        assert command("run", negation(*shape), *flags, "-i", "in.wav", "-o", output)[0] == 0
    np.testing.assert_array_equal(np.load("out.npy")[..., 1, :].ravel()[:13], -pcm[:, 1] / 32768)
    with wave.open("out.wav") as file:
        assert (file.getframerate(), file.readframes(99)) == (44100, (-pcm).tobytes())
    assert "2 channel(s) does not fit" in command("run", negation(1, 7), "-i", "in.wav")[1]["error"]


def test_a_model_that_halves_the_samples_halves_the_rate(command):
    pool = helper.make_node("AveragePool", ["x"], ["y"], kernel_shape=[2], strides=[2])
    soundfile.write("in.wav", x := RNG(0).uniform(-1, 1, 24), 16000, "FLOAT")
    model = make_model([pool], {"x": [1, 1, "T"]}, {"y": [1, 1, "U"]})
    for step in "16":
        assert command("run", model, "--streaming", "--frames-per-step", step, "-i", "in.wav", "-o", "o.wav")[0] == 0
        got, rate = soundfile.read("o.wav")
        assert rate == 8000
        assert_close(got, x.reshape(-1, 2).mean(axis=1))


def test_floats_are_quantized_and_integers_are_not():
    ports = [StepPort(Port("x", 0.5, -3), TensorType(I8, (1, 5)))]
    data = fit(ports, np.array([0.25, -0.25, 1.1, 900, -900]), None, by_frame=False)
    assert data.streams[0][0][0].tolist() == [[-2, -4, -1, 127, -128]]
    assert "2 of 5 values" in data.notes[0]
    assert fit(ports, np.arange(5), None, by_frame=False).streams[0][0][0].tolist() == [[0, 1, 2, 3, 4]]
    with pytest.raises(converter.Refusal, match="does not fit int8"):
        fit(ports, np.full(5, 200, np.uint8), None, by_frame=False)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"1,2,3", "not a NumPy or WAV file"),
        (b"\x93NUMPY\x01\x00", "cannot read x.npy"),
        (b"PK\x03\x04", "cannot read x.npy"),
        (b"RIFF\0\0\0\0WAVEfmt ", "cannot read x.npy"),
        (np.array([{}]), "cannot read x.npy"),
        (np.zeros((3, 2)), "has the shape [3, 2]"),
        (np.full((2, 3), np.nan), "NaN"),
    ],
)
def test_bad_data_is_named_and_nothing_is_written(command, data, words):
    Path("x.npy").write_bytes(data) if isinstance(data, bytes) else np.save("x.npy", data)
    status, result = command("run", negation(2, 3), "-i", "x.npy")
    assert status == 1
    assert words in result["error"]
    assert sorted(path.name for path in Path().iterdir()) == ["m.onnx", "x.npy"]


@pytest.mark.parametrize("mode", ["unbounded", "window", "last_step"])
def test_check_takes_the_users_data(mode):
    case = sample(2, mode, ["GRU"])
    conversion = converter.convert(case.model, emit="llvm", streaming=True)
    x = RNG(0).standard_normal((2, case.batch, 2 * case.window + 1, case.features))
    result = converter.check(conversion, inputs=x)
    assert (result.passed, result.streams, result.random, result.warnings) == (True, 2, False, [])


@pytest.mark.parametrize("options", [{"hop": 2}, {"continuous": True}])
def test_check_cuts_the_users_data_into_windows(options):
    case = sample(2, "last_step", ["GRU"])
    conversion = converter.convert(case.model, emit="llvm", streaming=True, **options)
    x = RNG(0).standard_normal((case.batch, 2 * case.window + 1, case.features))
    result = converter.check(conversion, inputs=x)
    answers = (case.window + 1) // 2 + 1 if "hop" in options else 2
    assert (result.passed, result.comparisons[0].frames) == (True, answers)


def test_check_warns_of_an_output_that_never_moves(command):
    np.save("x.npy", np.tile(np.arange(40.0), (6, 1)))
    status, result = command("check", negation(40), "-i", "x.npy")
    assert status == 0
    assert "'y' hardly varies" in result["check"]["warnings"][0]


def test_a_stream_longer_than_a_16_bit_counter():
    pool = helper.make_node("AveragePool", ["x"], ["y"], kernel_shape=[5], strides=[3], pads=[2, 2])
    model = make_model([pool], {"x": [1, 1, "T"]}, {"y": [1, 1, "U"]})
    conversion = converter.convert(model, emit="llvm", streaming=True, frames_per_step=100)
    result = converter.check(conversion, frames=66000, streams=2)
    assert (result.passed, result.streams, result.comparisons[0].frames) == (True, 2, 44000)


def test_inspect_lists_layers_and_state_and_writes_nothing(command):
    weights = helper.make_node("Constant", [], ["w"], value=onnx.numpy_helper.from_array(np.ones((5, 2, 3), "f")))
    nodes = [weights, helper.make_node("Conv", ["x", "w"], ["c"], "conv", strides=[2])]
    model = make_model([*nodes, helper.make_node("Tanh", ["c"], ["y"], "act")], {"x": [1, 2, "T"]}, {"y": [1, 5, "U"]})
    status, result = command("inspect", model, "--streaming")
    found = result["inspect"]
    conv, act = found["layers"]
    assert (status, found["time_axes"], conv["inputs"], act["inputs"]) == (0, {"x": 2}, ["x"], ["conv"])
    assert (conv["macs"], conv["runs"]) == (5 * 2 * 3, "some ticks")
    assert "conv" in [state["layer"] for state in found["state"]]
    assert [path.name for path in Path().iterdir()] == ["m.onnx"]
