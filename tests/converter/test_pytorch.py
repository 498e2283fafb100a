"""What needs no PyTorch, and pytorch_cases.py in a process of its own: some builds crash beside TensorFlow."""

import subprocess
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest

import converter

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not (find_spec("torch") and find_spec("onnxscript")), reason="needs the torch extra")
def test_the_pytorch_cases():
    command = [sys.executable, "-m", "pytest", "-q", "tests/converter/pytorch_cases.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("flags", "remedy"), [([], "add --allow-code"), (["--allow-code"], "'tosa-convert[torch]'")])
def test_a_pt2_file_needs_permission_and_then_the_extra(run, tmp_path, monkeypatch, flags, remedy):
    monkeypatch.setitem(sys.modules, "torch", None)
    with zipfile.ZipFile(tmp_path / "m.pt2", "w") as archive:
        archive.writestr("m/archive_format", "pt2")
    status, _, errors = run("inspect", str(tmp_path / "m.pt2"), *flags)
    assert status == 1 and "m.pt2: " in errors and remedy in errors


def test_examples_are_only_for_a_module():
    with pytest.raises(converter.UsageError, match=r"for a torch\.nn\.Module"):
        converter.convert(ROOT / "tests/data/keras3_lstm.onnx", example_inputs=(1,))
