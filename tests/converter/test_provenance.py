"""The header and NAME.json say what a conversion came from, and nothing about where it ran."""

import hashlib
import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

import converter
from converter.artifacts.provenance import provenance_of
from converter.options import Options
from tests.converter.test_cli import contents
from tests.converter.test_stale_results import project  # noqa: F401  it applies to every test

ROOT = Path(__file__).parents[2]
MIXER = """<ir_version: 8, opset_import: ["": 17]>
g (float[N, T, 2] x, float[1, 1, 2] gain, float[1] shift) => (float[N, T, 2] y) {
  scaled = Mul(x, gain)
  y = Add(scaled, shift)
}"""


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def opening(header):
    """The first comment, on one line."""
    return re.sub(r"\n \*\s+", " ", header.decode().partition("*/")[0])


def test_every_file_is_hashed_as_it_was_when_converting():
    others = {Path(path).name: sha256(path) for path in ("parts/net.onnx", "offset.npy", "parts/weights.bin")}
    model, conversion = sha256("app.lus"), converter.convert("app.lus", optimize="size")
    Path("app.lus").write_text("changed")
    Path("offset.npy").unlink()
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert json.loads(conversion.files()["app.json"])["provenance"] == {
        "version": version,
        "arguments": ["--name", "app", "--optimize", "size"],
        "sha256": model,
        "files": [{"name": name, "sha256": digest} for name, digest in others.items()],
    }
    said = opening(conversion.files()["app.h"])
    assert f"Version: {version}" in said and all(f"{x}: {y}" in said for x, y in (others | {"MODEL": model}).items())


def test_the_headers_command_converts_it_again_from_any_folder(run, monkeypatch, tmp_path):
    onnx.save(onnx.parser.parse_model(MIXER), "parts/mixer.onnx")
    np.save("parts/it's a=b.npy", np.random.default_rng(0).normal(size=(1, 300, 2)).astype("f"))
    converter.convert(
        "parts/mixer.onnx",
        emit=["lus", "c"],
        fix={"shift": np.float32(0.1), "gain": np.float32([[[0.3, -2]]])},
        input_shape={"x": (1, "T", 2)},
        time_axis=1,
        streaming=True,
        quantize="int16x8",
        calibration={"x": tmp_path / "parts/it's a=b.npy"},
        min_snr=20,
        max_ram="1K",
    ).save("first")
    first = contents("first")
    shutil.copytree("parts", "elsewhere")
    monkeypatch.chdir("elsewhere")
    Path("mixer.onnx").rename("MODEL")
    program, *words = shlex.split(re.search("Command: (.*?) SHA-256", opening(first["mixer.h"]))[1])
    assert program == "tosa-convert" and run(*words, "-o", "again")[0] == 0 and contents("again") == first


def test_defaults_and_what_only_watches_leave_no_trace():
    plain = converter.convert("parts/net.onnx").files()
    options = {"target": "host", "emit": ["c"], "threads": 1, "verify_ir": True, "dump_ir": lambda *_: None}
    assert converter.convert("parts/net.onnx", **options).files() == plain


def test_a_model_in_memory_has_the_digest_of_its_file():
    model = onnx.parser.parse_model(MIXER.replace("N, T", "1, 5"))
    onnx.save(model, "model.onnx")
    assert converter.convert(model).files() == converter.convert("model.onnx").files()
    assert provenance_of(object(), [], []).to_json()["sha256"] is None


def test_a_saved_model_is_its_graph_and_its_variables():
    read = [Path("parts/saved_model.pb").absolute(), Path("parts/weights.bin").absolute()]
    read[0].write_bytes(b"graph")
    for source in ("parts", "parts/saved_model.pb"):
        found = provenance_of(source, [], read)
        assert (found.model, found.files) == (sha256(read[0]), [("weights.bin", sha256(read[1]))])


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"state": {"h": "hn", "c": "cn"}}, "--state c=cn --state h=hn"),
        ({"custom_objects": ["/a/b.py", {"Gate": int}]}, "--custom-objects b.py --custom-objects '<in memory>'"),
        ({"quantize": "int8", "calibration": "a/x=./offset.npy"}, "--quantize int8 --calibration a/x=offset.npy"),
        ({"fix": {"on": True, "table": np.zeros(999)}}, "--fix on=true --fix 'table=<999 numbers, "),
    ],
)
def test_options_are_spelt_without_folders_and_in_one_order(keywords, words):
    assert shlex.join(Options().updated(keywords).arguments()).startswith(words)
