"""Runs opencl_cases.py in a process of its own, as other tests load TensorFlow, whose LLVM clashes with PoCL's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import converter

ROOT = Path(__file__).parents[2]
DRIVERS = Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors"))
HAS_OPENCL = Path("/usr/include/CL/cl.h").exists() and any(DRIVERS.glob("*.icd"))


@pytest.mark.skipif(not HAS_OPENCL, reason="needs ocl-icd-opencl-dev and a driver, such as pocl-opencl-icd")
def test_the_opencl_cases():
    command = [sys.executable, "-m", "pytest", "-q", "tests/converter/opencl_cases.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_process_with_tensorflow_is_refused_before_it_can_crash(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", sys.modules.get("tensorflow", sys))
    with pytest.raises(converter.Refusal, match="a process that does not import TensorFlow"):
        converter.convert(ROOT / "models/examples/offload.lus").load()
