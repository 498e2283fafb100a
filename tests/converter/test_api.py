import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import converter
from converter import options
from converter.artifacts import files
from tests.converter.random_models import assert_close, make_model, onnxruntime_outputs, sample

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "models/spoken_digits/spoken_digits.onnx"


@pytest.fixture(scope="module")
def digits():
    return converter.convert(DIGITS, streaming=True)


def accumulator():
    """Its state is no pair that detection may take, as it is the first input."""
    nodes = [helper.make_node("Add", ["total", "x"], ["sum"]), helper.make_node("Mul", ["sum", "gain"], ["y"])]
    return make_model(nodes, {"total": [3], "x": [3], "gain": [3]}, {"y": [3], "sum": [3]})


def test_manifest(digits):
    manifest = digits.manifest
    assert (manifest["format"], manifest["name"], manifest["sources"]) == (1, "spoken_digits", ["spoken_digits.c"])
    assert manifest["inputs"] == [{"name": "frames", "dtype": "float32", "shape": [1, 1, 40], "time_axis": 1}]
    assert manifest["outputs"] == [
        {"name": "digit", "dtype": "float32", "shape": [1, 10], "time_axis": None, "period": 49, "first_tick": 49}
    ]
    assert manifest["macs_per_step"] == 4 * 80 * (40 + 80) + 80 * 10
    assert json.loads(digits.files()["spoken_digits.json"]) == manifest


def test_summary_tells_window_axis_latency_and_period(digits):
    for words in ("window of 49 frames", "time axis 1", "tick 49", "every 49 ticks"):
        assert words in digits.summary


def test_summary_tells_state_pairs():
    conversion = converter.convert(accumulator(), state={"total": "sum"})
    assert "'sum' feeds 'total'" in conversion.summary


@pytest.mark.parametrize(
    ("emit", "sources"),
    [(["obj", "llvm", "c"], ["m.c"]), (["llvm", "obj"], ["m.o"]), ("llvm", ["m.ll"]), ("lus", [])],
)
def test_sources_define_each_symbol_once(emit, sources):
    conversion = converter.convert(accumulator(), name="m", emit=emit)
    assert conversion.manifest["sources"] == sources
    assert {"m.h", "m.json", *sources} <= conversion.files().keys()


def test_loaded_models_have_their_own_state(digits):
    first, second = digits.load(), digits.load()
    windows = np.random.default_rng(0).standard_normal((2, 1, 49, 40), np.float32)
    for tick in range(49):
        got = [first.step(windows[0][:, tick]), second.step(windows[1][:, tick : tick + 1])]
    for (ours,), window in zip(got, windows, strict=True):
        assert_close(ours, onnxruntime_outputs(onnx.load(DIGITS), {"frames": window})[0])


def test_step_validates_its_inputs(digits):
    model, frame = digits.load(), np.zeros((1, 1, 40), np.float32)
    with pytest.raises(TypeError, match="takes 1 input"):
        model.step(frame, frame)
    with pytest.raises(TypeError, match="'frames' takes float32, not float64"):
        model.step(frame.astype(np.float64))
    with pytest.raises(ValueError, match=r"\[1, 1, 40\] on each step, not \[1, 49, 40\]"):
        model.step(np.zeros((1, 49, 40), np.float32))
    model.flush()
    with pytest.raises(RuntimeError, match="reset"):
        model.step(frame)


def test_state_fix_and_strided_input():
    model = converter.convert(accumulator(), state={"total": "sum"}, fix={"gain": 2}).load()
    every_other = np.arange(6, dtype=np.float32)[::2]
    results = [model.step(every_other)[0] for _ in range(2)]
    np.testing.assert_array_equal(results, [[0, 4, 8], [0, 8, 16]])


def test_no_state_keeps_the_ports():
    model = sample(0, "explicit_state", ["LSTM"]).model
    assert len(converter.convert(model, streaming=True).manifest["inputs"]) == 1
    assert len(converter.convert(model, streaming=True, no_state=True).manifest["inputs"]) == 3


def test_input_shape_fixes_an_unbounded_length():
    case = sample(0, "unbounded", ["GRU"])
    x = np.random.default_rng(0).standard_normal((case.batch, 7, case.features), np.float32)
    (y,) = converter.convert(case.model, input_shape={"x": x.shape}).load().step(x)
    assert_close(y, onnxruntime_outputs(case.model, {"x": x})[0])


def test_the_documented_example_runs(tmp_path, monkeypatch, capsys):
    example, *_ = re.findall(r"```python\n(.*?)```", (ROOT / "docs/usage.md").read_text(), re.DOTALL)
    (tmp_path / "models").symlink_to(ROOT / "models")
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert capsys.readouterr().out.endswith("True\n")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("Kws_2", "Kws_2"),
        ("8k-net v1.2", "model_8k_net_v1_2"),
        ("débruiteur", "debruiteur"),
        ("../a*/b", "a_b"),
        ("_x", "x"),
        ("模型", "model"),
        ("math", "model_math"),
        ("features", "model_features"),
    ],
)
def test_names_become_identifiers(text, name):
    assert options.identifier(text) == name


def test_fixed_values_are_parsed():
    fixed = options.parse_fixed(["a=16000", "b=-.5", "c=True", "d=1,2", "e=[[1],[2]]"])
    assert {name: np.asarray(value).tolist() for name, value in fixed.items()} == {
        "a": 16000,
        "b": -0.5,
        "c": True,
        "d": [1, 2],
        "e": [[1], [2]],
    }


def test_a_full_disk_leaves_everything_as_it_was(tmp_path, monkeypatch):
    (tmp_path / "a").write_text("old")

    def fail_on_b(descriptor):
        if os.fstat(descriptor).st_size == len(b"too much"):
            raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", fail_on_b)
    for folder in (tmp_path, tmp_path / "new/deeper"):
        with pytest.raises(converter.Refusal, match="No space left"):
            files.write_all(folder, {"a": b"new", "b": b"too much"})
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_loaded_model_may_die_in_a_reference_cycle():
    script = f"""
import gc, converter
conversion = converter.convert({str(Path(__file__).parents[1] / "data/keras3_lstm.onnx")!r})
for _ in range(20):
    cycle = [conversion.load()]
    cycle.append(cycle)
    del cycle
    gc.collect()
"""
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | {"MALLOC_PERTURB_": "165"}).returncode == 0
