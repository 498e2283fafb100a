"""Starts and times the rivals, each in a process of their environment."""

import json
import os
import select
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.models import ROOT
from converter.validation.workload import Call

BY_FORMAT = {".onnx": ["onnxruntime", "IREE", "tract", "emx-onnx-cgen"], ".tflite": ["LiteRT", "IREE"]}
"""The first is the format's usual runtime. The Python packages of tract and emx-onnx-cgen do not read TFLite."""
NAMES = ("onnxruntime", "LiteRT", "IREE", "tract", "emx-onnx-cgen")
PATIENCE_SECONDS = 90


class Rival:
    """`problem` says why it cannot be timed, if so."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        assert process.stdin and process.stdout
        self._questions, self._answers = process.stdin, process.stdout
        self._call = self._empty = float("inf")
        self.problem: str | None = f"not ready after {PATIENCE_SECONDS} s"
        if select.select([self._answers], [], [], PATIENCE_SECONDS)[0]:
            self.problem = json.loads(self._answers.readline() or '"crashed"')

    def time(self, seconds: float) -> float:
        """The best call so far, less the best empty call, in nanoseconds."""
        print(seconds, file=self._questions, flush=True)
        call, empty = json.loads(self._answers.readline())
        self._call, self._empty = min(self._call, call), min(self._empty, empty)
        return self._call - self._empty


@contextmanager
def started(python: Path, name: str, model: Path, call: Call, fixed: Mapping[str, Any]) -> Iterator[Rival]:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copyfile(model, folder / f"source{model.suffix}")
        for stem, arrays in (("feed", call.feed), ("expected", call.results), ("fixed", fixed)):
            contiguous: dict[str, Any] = {key: np.array(value, order="C") for key, value in arrays.items()}
            np.savez(folder / f"{stem}.npz", **contiguous)
        if model.suffix == ".tflite":
            from converter.validation.references.tflite_file import empty_model

            (folder / "empty.tflite").write_bytes(empty_model().content)
        command = [str(python), "-m", "benchmarks.worker", name, temporary]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(
            command, cwd=ROOT, stdin=pipe, stdout=pipe, stderr=quiet, text=True, process_group=0
        ) as process:
            try:
                rival = Rival(process)
                if rival.problem:
                    rival.problem = rival.problem.replace(f"{temporary}/", "")
                    os.killpg(process.pid, signal.SIGKILL)  # its compiler must not run on beside the timing
                yield rival
            finally:
                process.kill()
