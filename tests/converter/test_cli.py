import json
import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx import helper

from tests.converter.random_models import make_model, needs, sample

ROOT = Path(__file__).parents[2]
EVERYTHING = ["--emit", "c", "--emit", "llvm", "--emit", "obj", "--emit", "lus"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(sample(1, "last_step", ["LSTM", "Scan"]).model, "my-net.onnx")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_folder_and_name_default_from_the_file(run):
    status, out, err = run("my-net.onnx", "--streaming")
    assert (status, err) == (0, "")
    assert sorted(contents("my_net")) == ["my_net.c", "my_net.h", "my_net.json"]
    assert "window" in out


def test_json(run):
    status, out, _ = run("--json", "my-net.onnx", "-o", "a/b", "--name", "m", *EVERYTHING)
    result = json.loads(out)
    assert (status, result["ok"]) == (0, True)
    assert sorted(result["files"]) == [f"a/b/m.{suffix}" for suffix in ("c", "h", "json", "ll", "lus", "o")]
    assert result["manifest"] == json.loads(Path("a/b/m.json").read_text())


def test_output_is_the_same_in_every_process(folder):
    for seed, model in (("1", "my-net.onnx"), ("2", folder / "my-net.onnx")):
        command = [sys.executable, "-m", "converter", model, "--streaming", "-o", seed, *EVERYTHING]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": str(ROOT)})
    assert contents("1") == contents("2")


def test_help_does_not_load_the_compiler():
    command = [sys.executable, "-X", "importtime", "-m", "converter", "--help"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert "tosa-convert check MODEL" in done.stdout
    assert not {"numpy", "onnx", "llvmlite"} & set(done.stderr.split())


def test_dump_ir(run):
    status, _, err = run("my-net.onnx", "--streaming", "--dump-ir", "--verify-ir")
    passes = [line.split()[3] for line in err.splitlines() if line.startswith("// ----- after")]
    assert (status, passes) == (
        0,
        ["import", "roll", "recur", "optimize", "stream", "rings", "prune", "schedule", "lower"],
    )
    assert "fby" in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "MODEL"),
        ("check", "MODEL"),
        ("my-net.onnx --nonsense", "--nonsense"),
        ("my-net.onnx --emit rust", "c, llvm, obj, mlir, tosa, lus, sync"),
        ("my-net.onnx --target z80", "generic"),
        ("my-net.onnx --state h", "IN=OUT"),
        ("my-net.onnx --state h=a --state h=b", "twice"),
        ("my-net.onnx --input-shape x=1,many", "INPUT=1,49,40"),
        ("my-net.onnx --input-shape x=1,0,3", "positive"),
        ("my-net.onnx --fix x=high", "INPUT=VALUE"),
        ("my-net.onnx --streaming --time-axis x=last", "[INPUT=]N"),
        ("my-net.onnx --time-axis 1", "--streaming"),
        ("check my-net.onnx --emit lus", "no code to run"),
        ("check my-net.onnx --frames 0", "--frames"),
        ("bench my-net.onnx --seconds 0", "--seconds"),
    ],
)
def test_wrong_usage(run, arguments, words):
    status, out, err = run(*arguments.split())
    assert (status, out, os.listdir()) == (2, "", ["my-net.onnx"])
    assert words in err


@pytest.mark.parametrize("command", [[], ["check"], ["bench"]])
@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "text", "folder"])
def test_bad_files_are_refused(run, command, damage):
    whole, bad = Path("my-net.onnx").read_bytes(), Path("bad.onnx")
    if damage == "folder":
        bad.mkdir()
    elif damage != "missing":
        bad.write_bytes({"empty": b"", "truncated": whole[: len(whole) // 2], "text": b"Not found\n"}[damage])
    status, out, err = run(*command, "bad.onnx")
    assert (status, out, Path("bad").exists()) == (1, "", False)
    assert err.startswith("tosa-convert: error: bad.onnx: ")
    assert "internal error" not in err


def test_an_unsupported_layer_is_named_and_earlier_output_stays(run):
    run("my-net.onnx")
    before = contents("my_net")
    node = helper.make_node("Levitate", ["x"], ["y"], name="trick")
    onnx.save(make_model([node], {"x": [2]}, {"y": [2]}), "my-net.onnx")
    status, out, err = run("my-net.onnx", "--json")
    assert (status, contents("my_net")) == (1, before)
    assert all(word in err for word in ("my-net.onnx", "trick", "Levitate"))
    assert json.loads(out) == {"ok": False, "error": err.removeprefix("tosa-convert: error: ").strip()}


def test_an_internal_error_shows_no_traceback(run, monkeypatch):
    monkeypatch.setattr("codegen.emit.c_printer.source", lambda program: 1 / 0)
    status, _, err = run("my-net.onnx")
    assert (status, os.listdir(), err.count("\n")) == (1, ["my-net.onnx"], 1)
    assert "my-net.onnx: internal error (ZeroDivisionError" in err


def test_the_output_folder_is_a_file(run):
    status, _, err = run("my-net.onnx", "-o", "my-net.onnx")
    assert status == 1
    assert "cannot write to my-net.onnx" in err


@needs("cc")
def test_check_names_its_reference_and_writes_nothing(run):
    status, out, _ = run("check", "my-net.onnx", "--streaming", "--emit", "c", "--emit", "obj", "--json")
    result = json.loads(out)["check"]
    assert (status, result["passed"], os.listdir()) == (0, True, ["my-net.onnx"])
    assert result["reference"].startswith("onnxruntime ")
    assert [comparison["back_end"] for comparison in result["comparisons"]] == ["C", "LLVM"]


def test_a_failed_check_exits_with_1(run, monkeypatch):
    monkeypatch.setattr("converter.validation.comparing.TOLERANCE", -1.0)
    status, out, err = run("check", "my-net.onnx", "--emit", "llvm")
    assert status == 1
    assert "FAILED" in out
    assert "my-net.onnx: the check failed" in err


def test_a_missing_compiler_is_named(run, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    status, _, err = run("check", "my-net.onnx")
    assert status == 1
    assert all(words in err for words in ("my-net.onnx", "no-such-cc", "--emit llvm"))


def test_bench_reports_both_sides(run):
    status, out, _ = run("bench", "my-net.onnx", "--streaming", "--emit", "llvm", "--seconds", "0.02")
    assert status == 0
    assert all(words in out for words in ("onnxruntime", "LLVM", " us"))
