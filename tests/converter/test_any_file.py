"""Whatever file a user brings, with whatever names in it, converts or is refused in plain words."""

import cProfile
import gzip
import io
import json
import os
import pickle
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import converter
from codegen.emit.llvm import object_code
from converter import cli
from converter.artifacts.files import write_all
from midlevel_tosa.errors import Refusal
from tests.converter import large_models
from tests.converter.random_models import assert_close, needs, onnxruntime_outputs
from tests.frontends.tflite_support import Net, Options

each = pytest.mark.parametrize
WRITERS = [large_models.write_onnx, large_models.write_tflite, large_models.write_keras]
X = np.linspace(-1, 1, 15, dtype="f").reshape(large_models.SHAPE)


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """The message with which the command fails."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            cli.main([*arguments, "-o", "out"])
        message = capsys.readouterr().err
        assert stop.value.code == 1 and "internal error" not in message and not Path("out").exists()
        return message

    return run


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, bytes(100))
    return buffer.getvalue()


def model_of(nodes, inputs, outputs, constants=()):
    ports = [helper.make_tensor_value_info(name, 1, shape) for name, shape in inputs.items()]
    results = [helper.make_tensor_value_info(name, 1, None) for name in outputs]
    graph = helper.make_graph(nodes, "test", ports, results, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


@each("write", WRITERS)
@each("name", ["m.TFLite", "m.onnx", "m.keras", "no extension", "ü 模型 'q' $x *\n.h5"])
def test_the_format_is_told_from_the_content(tmp_path, write, name):
    write(tmp_path / name, 2, wide=False)
    assert_close(converter.convert(tmp_path / name).load().step(X)[0], large_models.expected(X, 2, wide=False))


OTHER_FILES = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:00\r\nsize 12\r\n",
    "HTML page": b"\xef\xbb\xbf\n\n<!-- saved -->\n<!DOCTYPE html>\n<html lang='en'>",
    "XML document": b"<?xml version='1.0'?><Error>AccessDenied</Error>",
    "PyTorch checkpoint,": zipped("archive/data.pkl", "archive/data/0", "archive/version"),
    "PyTorch checkpoint, and is cut short": zipped("archive/data.pkl", "archive/data/0")[:150],
    "PyTorch checkpoint, not": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),
    "TorchScript": zipped("m/data.pkl", "m/constants.pkl"),
    "Python pickle": pickle.dumps({"weights": [1.0]}),
    "safetensors": (8).to_bytes(8, "little") + b'{"w":{}}',
    "NumPy arrays": zipped("w.npy"),
    "holds 'run/best.onnx'": zipped("run/best.onnx", "README"),
    "compressed archive": gzip.compress(b"model"),
    "tar archive": tarfile.TarInfo("m.onnx").tobuf(),
    "frozen TensorFlow graph": b"\n\x10\n\x01x\x12\x0bPlaceholder",
    "Keras architecture": b'{"class_name": "Sequential", "config": {}}',
    "C source": b"const unsigned char m[] = {0x1c, 0x00, 0x00, 0x00, 0x54, 0x46, 0x4c, 0x33};",
    "zeros": bytes(5000),
    "is text": b"404: Not Found",
}


@each("what", OTHER_FILES)
def test_what_is_no_model_is_named(refusal, what):
    Path("m.onnx").write_bytes(OTHER_FILES[what])
    message = refusal("m.onnx")
    assert "m.onnx: " in message and what in message


@each("write", WRITERS)
@each("share", [0.002, 0.1, 0.5, 0.9])
def test_a_truncated_model_is_called_so(refusal, write, share):
    write(Path("m"), 3, wide=False)
    os.truncate("m", int(os.path.getsize("m") * share))
    message = refusal("m")
    assert "cut short" in message or "truncated" in message


def test_folders_and_pipes(refusal):
    Path("models").mkdir()
    Path("models/net.ONNX").touch()
    assert "such as 'net.ONNX'" in refusal("models")
    os.mkfifo("pipe")
    assert "pipe or a device" in refusal("pipe")


def test_all_unsupported_operators_are_listed(refusal):
    nodes = [
        helper.make_node(kind, [f"v{i}"], [f"v{i + 1}"])
        for i, kind in enumerate(["StringNormalizer", "Relu", "NonMaxSuppression"])
    ]
    onnx.save(model_of(nodes, {"v0": [3, 3]}, ["v3"]), "m.onnx")
    message = refusal("m.onnx")
    assert "StringNormalizer" in message and "NonMaxSuppression" in message and "Relu" not in message
    net = Net()
    net.output(net.op("MyOwn", net.op("TANH", net.op("UNIQUE", net.input(X)))))
    Path("m.tflite").write_bytes(net.content())
    message = refusal("m.tflite")
    assert "UNIQUE" in message and "MyOwn" in message and "TANH" not in message


def test_inputs_are_asked_for_by_their_real_names(refusal):
    onnx.save(
        model_of([helper.make_node("Relu", ["mel bands"], ["y"])], {"mel bands": [1, "time", 5]}, ["y"]), "m.onnx"
    )
    assert "Did you mean 'mel bands'?" in refusal("m.onnx", "--input-shape", "mel_band=1,3,5")
    assert "--input-shape 'mel bands=1,N,5'" in refusal("m.onnx")


def test_a_missing_weights_file_is_named(refusal):
    large_models.write_onnx(Path("m.onnx"), 1, wide=False)
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    os.remove("weights.bin")
    assert "'weights.bin' is missing" in refusal("m.onnx")


NAMES = [
    "int",
    "*/ #error x /*",
    "a\n#error x",
    'q"\\',
    "??/",
    "a.b",
    "a_b",
    "A b",
    "state",
    "模型",
    "0",
    "\r@x\x1b[2J",
]


def named_model():
    """Each name is a layer with state, and an output."""
    rng, nodes, constants, ports = np.random.default_rng(0), [], [], ['in "*/\n', *NAMES]
    for i, name in enumerate(NAMES):
        constants.append(numpy_helper.from_array(rng.normal(0, 0.4, (3, 3, 2)).astype("f"), f"{name} w"))
        nodes.append(helper.make_node("Conv", [ports[i], f"{name} w"], [name], name, pads=[1, 0]))
    return model_of(nodes, {ports[0]: [1, 3, "time"]}, NAMES, constants)


@needs("gcc")
def test_names_from_the_model_stay_text(tmp_path):
    model = named_model()
    conversion = converter.convert(model, name="m", streaming=True, emit=["c", "llvm", "lus"], self_test=True)
    conversion.save(tmp_path)
    command = "gcc -std=c99 -pedantic -Wall -Werror -fsyntax-only m.c m_self_test.c"
    subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert object_code((tmp_path / "m.ll").read_text(), conversion.compiled.target)
    assert [port["name"] for port in json.loads((tmp_path / "m.json").read_text())["outputs"]] == NAMES
    for path in tmp_path.glob("m*"):
        assert all(line.isascii() and line.isprintable() for line in path.read_bytes().decode().split("\n")), path
    assert [port["name"] for port in converter.convert(tmp_path / "m.lus").manifest["outputs"]] == NAMES
    assert "\x1b" not in conversion.summary and "\r" not in conversion.summary
    loaded, feed = conversion.load(), {model.graph.input[0].name: X}
    steps = [loaded.step(X[:, :, t : t + 1]) for t in range(5)]
    for i, want in enumerate(onnxruntime_outputs(model, feed)):
        assert_close(np.concatenate([step[i] for step in steps], 2), want)


@needs("gcc")
def test_any_name_gives_c_that_builds(tmp_path):
    large_models.write_onnx(tmp_path / "m.onnx", 1, wide=False)
    names = ["int", "class", "main", "stdint", "mm_malloc", "KERNEL", "f32x4", "load", "INT8", "9 lives", "_", "../x"]
    for name in names:
        converter.convert(tmp_path / "m.onnx", name=name, target="generic").save(tmp_path / "out")
    sources = sorted(path.name for path in (tmp_path / "out").glob("*.c"))
    assert len(sources) == len(names)
    subprocess.run(["gcc", "-std=c99", "-I.", "-Werror", "-fsyntax-only", *sources], cwd=tmp_path / "out", check=True)


def test_names_print_on_any_terminal(tmp_path):
    onnx.save(model_of([helper.make_node("Relu", ["音"], ["y"])], {"音": [3]}, ["y"]), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "converter", "m.onnx", "-o", "模型"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


EARLIER, NEW = {"m.c": b"old", "m.json": b"old", "notes.txt": b"mine"}, dict.fromkeys(["m.h", "m.c", "m.json"], b"new")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@each("call", ["fsync", "replace"])
@each("turn", [1, 2, 3])
@each("trouble", ["full disk", "Ctrl-C"])
def test_a_failed_write_leaves_everything_as_it_was(tmp_path, monkeypatch, call, turn, trouble):
    write_all(tmp_path, EARLIER)
    real, calls = getattr(os, call), []

    def troubled(*arguments):
        calls.append(arguments)
        if len(calls) == turn and trouble == "full disk":
            raise OSError(28, "No space left on device")
        if len(calls) == turn:
            signal.raise_signal(signal.SIGINT)
        real(*arguments)

    monkeypatch.setattr(os, call, troubled)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    try:
        for folder in (tmp_path, tmp_path / "new" / "deeper"):
            calls.clear()
            with pytest.raises(Refusal if trouble == "full disk" else KeyboardInterrupt):
                write_all(folder, NEW)
            assert contents(tmp_path) == EARLIER
    finally:
        signal.signal(signal.SIGINT, handler)


def test_a_terminated_run_leaves_everything_as_it_was(tmp_path):
    write_all(tmp_path, EARLIER)
    script = (
        "import os, pathlib, signal, sys; from converter.artifacts.files import write_all; real = os.replace\n"
        "os.replace = lambda *paths: (real(*paths), signal.raise_signal(signal.SIGTERM))\n"
        f"write_all(pathlib.Path(sys.argv[1]), {NEW})"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGTERM
    assert contents(tmp_path) == EARLIER
    write_all(tmp_path, NEW)
    assert contents(tmp_path) == EARLIER | NEW


@each(
    ("write", "wide", "options"),
    [
        (large_models.write_onnx, False, {"streaming": True, "time_axis": 1, "target": "cortex-m4"}),
        (large_models.write_tflite, False, {"target": "generic"}),
        (large_models.write_keras, True, {"streaming": True, "time_axis": 1, "target": "cortex-m0"}),
    ],
)
def test_work_grows_in_step_with_the_layers_and_the_stack_does_not(tmp_path, write, wide, options):
    def calls(count):
        write(tmp_path / "m", count, wide)
        with cProfile.Profile() as profile:
            conversion = converter.convert(tmp_path / "m", **options)
            assert conversion.files() and conversion.summary
        return sum(entry.callcount for entry in profile.getstats())

    calls(2)  # imports are not counted
    few, limit = calls(40), sys.getrecursionlimit()
    depth, frame = 0, sys._getframe()
    while frame := frame.f_back:
        depth += 1
    sys.setrecursionlimit(depth + 150)
    try:
        count = 410 if wide else 160  # more than the searches take on, or than the stack holds
        many = calls(count)
    finally:
        sys.setrecursionlimit(limit)
    assert many / count < 1.2 * few / 40


def test_a_very_wide_model_is_right(tmp_path):
    large_models.write_tflite(tmp_path / "m", 300, wide=True)
    assert_close(converter.convert(tmp_path / "m").load().step(X)[0], large_models.expected(X, 300, wide=True))


@each("target", ["cortex-m4", "x86-64-v3"])
def test_repeated_layers_get_the_code_that_they_would_get_alone(tmp_path, monkeypatch, target):
    """These differ in what their code depends on: a zero bias, the activation, a constant and a second operand."""
    rng, net = np.random.default_rng(0), Net()
    x, options = net.input(X), Options("FullyConnected", keep_num_dims=True)
    for kind, extra in [("TANH", None), ("LOGISTIC", None), ("MAXIMUM", "scalar"), ("MAXIMUM", "row"), ("MUL", "x")]:
        for bias in (1, 0, 1, 1):
            kernel, row = rng.normal(size=(5, 5)).astype("f"), rng.normal(size=5).astype("f")
            y = net.op("FULLY_CONNECTED", x, kernel, row * bias, options=options)
            x = net.op(kind, y, *{None: [], "scalar": [row[0]], "row": [row], "x": [x]}[extra])
    net.output(x)
    (tmp_path / "m").write_bytes(net.content())
    files = converter.convert(tmp_path / "m", target=target).files()
    monkeypatch.setattr("codegen.kernels.repeats.signature", lambda k, task: object())
    assert converter.convert(tmp_path / "m", target=target).files() == files
