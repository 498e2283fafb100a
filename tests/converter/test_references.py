"""`check` and `bench` pick each format's own runtime, pass right code in every mode, and catch wrong code."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

import converter
from converter.execution.loaded import LoadedModel
from converter.validation.references.micro import Micro
from tests.converter.random_models import make_model

ROOT = Path(__file__).parents[2]
DATA, DIGITS = ROOT / "tests/data", ROOT / "models/spoken_digits"


def convert(source, **options):
    return converter.convert(source, emit="llvm", **options)


def shift_outputs(monkeypatch, amount):
    output = LoadedModel._output
    monkeypatch.setattr(LoadedModel, "_output", lambda self, i: (y := output(self, i)) + y.dtype.type(amount))


@pytest.mark.parametrize(
    ("path", "streaming", "runtime"),
    [
        (DIGITS / "spoken_digits.keras", True, "Keras 3"),
        (DATA / "keras3_gru_stateful.keras", True, "Keras 3"),
        (DATA / "keras2_gru2_seq_dyn.h5", True, "tf-keras"),
        (DATA / "keras3_gru2_seq_dyn.tflite", True, "LiteRT"),
        (DATA / "keras3_lstm_stateful.tflite", False, "LiteRT"),
        (DATA / "keras2_lstm32_dynrange.tflite", True, "LiteRT"),
        (DIGITS / "spoken_digits_int8.tflite", True, "tflite-micro"),
        (DIGITS / "spoken_digits_int8.tflite", False, "tflite-micro"),
    ],
    ids=lambda value: getattr(value, "name", None),
)
def test_each_format_is_checked_tightly_against_its_own_runtime(monkeypatch, path, streaming, runtime):
    conversion = convert(path, streaming=streaming)
    result = converter.check(conversion, frames=60)
    assert result.passed, result
    assert result.reference.startswith(runtime)
    assert all(comparison.bound is None for comparison in result.comparisons)
    assert ("same weights as floats" in str(result)) == ("dynrange" in path.name)

    shift_outputs(monkeypatch, 1 if "int8" in path.name else 1e-3)
    assert "off by" in str(converter.check(conversion, frames=60))


@pytest.mark.parametrize(("name", "peer"), [("spoken_digits.keras", "Keras"), ("spoken_digits_int8.tflite", "XNNPACK")])
def test_bench_names_its_peer(name, peer):
    result = converter.bench(convert(DIGITS / name, streaming=True), frames=1, seconds=0.05)
    assert peer in result.reference
    assert result.ticks_per_call == 49


def test_litert_stands_in_for_tflite_micro_and_says_so(monkeypatch):
    monkeypatch.setattr(Micro, "objection", lambda self: "no such kernel")
    result = converter.check(convert(DATA / "keras2_lstm_seq_int8.tflite"), frames=10)
    assert result.reference.startswith("LiteRT")
    assert "no such kernel" in str(result)
    assert result.comparisons[0].bound >= 1


def test_quantized_onnx_gets_a_stated_bound_of_a_few_steps(monkeypatch):
    rng, step = np.random.default_rng(0), 0.11
    constants = {
        "sx": np.float32(0.03),
        "sw": np.float32(0.007),
        "sy": np.float32(step),
        "zx": np.int8(3),
        "zw": np.int8(0),
        "zy": np.int8(-5),
        "w": rng.integers(-127, 128, (37, 11)).astype(np.int8),
    }
    nodes = [
        *(
            helper.make_node("Constant", [], [k], value=numpy_helper.from_array(np.array(v)))
            for k, v in constants.items()
        ),
        helper.make_node("QuantizeLinear", ["x", "sx", "zx"], ["q"]),
        helper.make_node("QLinearMatMul", ["q", "sx", "zx", "w", "sw", "zw", "sy", "zy"], ["r"]),
        helper.make_node("DequantizeLinear", ["r", "sy", "zy"], ["y"]),
    ]
    conversion = convert(make_model(nodes, {"x": [1, 37]}, {"y": [1, 11]}))
    result = converter.check(conversion)
    assert result.passed
    assert "requantizes in float" in str(result)
    assert step < result.comparisons[0].bound < 9 * step

    shift_outputs(monkeypatch, 10 * step)
    assert not converter.check(conversion).passed


def run_without(packages, *arguments):
    """The command, in a process where importing these packages fails."""
    code = f"import sys; sys.modules.update(dict.fromkeys({packages})); from converter.cli import main; main()"
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, cwd=ROOT)


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [
        ("spoken_digits.keras", "tensorflow", "tensorflow"),
        ("spoken_digits_int8.tflite", "ai_edge_litert", "tflite"),
        ("spoken_digits_int8.tflite", "tflite_micro", "tflite-micro"),
    ],
)
def test_a_missing_runtime_names_its_extra(name, package, extra):
    done = run_without([package], "check", DIGITS / name, "--emit", "llvm")
    assert done.returncode == 1
    assert f"pip install 'tosa-convert[{extra}]'" in done.stderr


@pytest.mark.parametrize(
    "path", [DATA / "keras2_gru2_seq_dyn.h5", DIGITS / "spoken_digits.keras", DIGITS / "spoken_digits_int8.tflite"]
)
def test_converting_imports_no_runtime(path):
    code = "import sys, converter; converter.convert(sys.argv[1], streaming=True).files(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, cwd=ROOT, check=True)
    assert "frontends" in done.stdout.split()
    assert not {"tensorflow", "keras", "tf_keras", "ai_edge_litert", "tflite_micro"} & set(done.stdout.split())


def test_tensorflow_stays_off_the_terminal_and_the_suffix_does_not_matter(tmp_path):
    path = shutil.copy(DIGITS / "spoken_digits.keras", tmp_path / "digits.bin")
    done = run_without([], "check", path, "--emit", "llvm", "--frames", "2", "--json")
    assert (done.returncode, done.stderr, done.stdout[0]) == (0, "", "{")
