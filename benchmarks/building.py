"""Converts and compiles a large model in processes of their own, to see what that costs."""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from midlevel_tosa.ir import Array


@dataclass(frozen=True)
class Built:
    code: ctypes.CDLL
    manifest: dict[str, Any]
    steps: dict[str, dict[str, float]]
    """What converting and compiling took."""

    def memory(self) -> list[Array]:
        """The state and the scratch."""
        return [np.zeros(self.manifest[key] // 8 + 1) for key in ("state_bytes", "scratch_bytes")]


def build(model: Path, *flags: str) -> Built:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        steps = {"Convert": _cost([sys.executable, "-m", "converter", model, *flags, "--name", "m", "-o", work])}
        manifest = json.loads((work / "m.json").read_text())
        cflags = ["-O2", "-fPIC", "-shared", *manifest["cflags"]]
        steps["Compile"] = _cost(["cc", *cflags, *(work / name for name in manifest["sources"]), "-o", work / "m.so"])
        return Built(ctypes.CDLL(str(work / "m.so")), manifest, steps)


def pointers(*arrays: Array) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def _cost(command: list[str | Path]) -> dict[str, float]:
    start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    cpu = usage.ru_utime + usage.ru_stime
    return {"cpu_s": cpu, "wall_s": time.perf_counter() - start, "peak_mib": usage.ru_maxrss / 1024}
