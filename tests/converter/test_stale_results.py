"""What a conversion read is known to builds and caches, and what an earlier one wrote does not linger."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import converter
from converter.artifacts import files
from tests.converter.random_models import make_model, needs
from tests.converter.test_cli import contents

PROGRAM = """import net = "parts/net.onnx";
const offset = load("offset.npy");
node main(x: float^4) returns (y: float^4) let y = net(x) + offset; tel
"""


def save_net(weights):
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    model = make_model([node], {"x": [1, 4]}, {"y": [1, 4]}, [numpy_helper.from_array(np.float32(weights), "w")])
    Path("parts/weights.bin").unlink(missing_ok=True)
    onnx.save(model, "parts/net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    save_net(np.eye(4))
    np.save("offset.npy", np.full(4, 0.25))
    Path("app.lus").write_text(PROGRAM)


def test_every_file_that_is_read_is_recorded(tmp_path):
    Path("tuning.json").write_text('{"format": 1, "targets": {}}')
    read = converter.convert("app.lus", tuning="tuning.json").dependencies
    expected = {"app.lus", "tuning.json", "offset.npy", "parts/net.onnx", "parts/weights.bin"}
    assert {path.relative_to(tmp_path).as_posix() for path in read} == expected


@needs("cc")
@pytest.mark.parametrize("changed", ["weights", "array"])
def test_the_zoo_measures_again_when_such_a_file_changes(run, changed):
    np.savez("eye.npz", x=np.eye(4, dtype="f"), labels=np.arange(4))
    entry = 'name = "app"\npath = "app.lus"\ndata = { file = "eye.npz", labels = "labels" }\nmetric = "top-1"'
    Path("zoo.toml").write_text(f"format = 1\n[[model]]\n{entry}\nthreshold = 0.9\n")
    for cached in (0, 1):
        status, out, _ = run("zoo", "zoo.toml", "--cache", "cache")
        assert status == 0 and f"{cached} from the cache" in out
    save_net(np.eye(4)[::-1]) if changed == "weights" else np.save("offset.npy", np.arange(4.0) * 2)
    assert run("zoo", "zoo.toml", "--cache", "cache")[0] == 1


@needs("make")
@pytest.mark.parametrize("name", ["a b", "a#b", "$(shell touch oops)", "a;touch oops", "a=b:c|d%e", "音\\"])
def test_make_reads_the_depfile_whatever_a_file_is_called(name):
    model = Path(f"parts/{name}.onnx")
    Path("parts/net.onnx").rename(model)
    converter.convert(model, name="m").save("out/", depfile="rules/m.d")
    Path("Makefile").write_text("out/m.c:\n\t@echo again\ninclude rules/m.d\n")

    def make():
        return subprocess.run(["make"], capture_output=True, text=True, check=True).stdout

    assert "again" not in make()
    later = Path("out/m.c").stat().st_mtime + 5
    os.utime(model, (later, later))
    assert "again" in make()
    model.unlink()
    assert "again" in make() and not Path("oops").exists()


def test_the_spelling_of_the_path_leaves_no_trace(tmp_path):
    options = {"emit": ["c", "llvm", "lus", "mlir", "sync"], "threads": 2}
    assert converter.convert("app.lus", **options).files() == converter.convert(tmp_path / "app.lus", **options).files()


EVERYTHING = {"emit": ["c", "llvm", "obj", "mlir", "tosa", "lus", "sync"], "threads": 2, "self_test": True}


def test_an_earlier_conversions_files_go_and_no_others():
    earlier = converter.convert("parts/net.onnx", name="m", **EVERYTHING)
    assert sorted(earlier.manifest["files"]) == sorted(path.name for path in earlier.save("out"))
    others = [path.name for path in converter.convert("parts/net.onnx", name="m_2").save("out")]
    Path("out/m_main.c").write_text("mine")
    Path("out/m_self_test.c").write_text("mine, in place of the generated one")
    Path("out/m.lus").write_text("mine too")
    later = Path("out/m.json").stat().st_mtime + 5
    os.utime("out/m.lus", (later, later))
    converter.convert("out/m.tosa", name="m", emit="llvm").save("out")
    assert set(contents("out")) == {"m.h", "m.ll", "m.json", "m_main.c", "m_self_test.c", "m.lus", "m.tosa", *others}


def test_a_manifest_that_lists_only_sources_is_enough_and_reaches_nothing_outside():
    converter.convert("parts/net.onnx", name="m").save("out")
    Path("m.o").touch()
    Path("out/m.json").write_text(json.dumps({"format": 1, "sources": ["m.c", "../m.o", str(Path("m.o").resolve())]}))
    converter.convert("parts/net.onnx", name="m", emit="llvm").save("out")
    assert set(contents("out")) == {"m.h", "m.ll", "m.json"} and Path("m.o").exists()


def test_a_failed_write_removes_nothing(monkeypatch):
    converter.convert("parts/net.onnx", name="m").save("out")
    before, real = contents("out"), os.replace

    def replace(source, destination):
        if Path(source).parts[-2:] == ("new", "m.json"):
            raise OSError(28, "No space left on device")
        real(source, destination)

    monkeypatch.setattr(files.os, "replace", replace)
    with pytest.raises(converter.Refusal, match="No space"):
        converter.convert("parts/net.onnx", name="m", emit="llvm").save("out", depfile="out/m.d")
    assert contents("out") == before
