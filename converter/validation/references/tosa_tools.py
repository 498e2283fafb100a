"""Arm's reference model as the reference for TOSA files."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from converter.execution.timing import fastest_call_ns
from converter.result import Conversion
from converter.validation.references.base import Feed
from converter.validation.references.ports import Ports, SourceInput
from frontends import detect_format, tosa
from frontends.tosa.importer import port_names
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.standard.module import STORAGE
from midlevel_tosa.standard.reading import FREE


def find_tool(name: str) -> Path:
    found = shutil.which(name, path=os.environ.get("TOSA_TOOLS")) or shutil.which(name)
    if found is None:
        remedy = "Install tosa-tools in an environment of its own, and name its bin folder in $TOSA_TOOLS."
        raise Refusal(f"Arm's {name} is not installed, so there is nothing to compare with", remedy)
    return Path(found).absolute()


def _run(name: str, *arguments: str | Path) -> None:
    done = subprocess.run([find_tool(name), *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = " ".join((done.stderr or done.stdout).split())[:400]
        problem = f"Arm's {name} cannot run the model, so there is nothing to compare with ({reason})"
        raise Refusal(problem, "Check that the inputs keep every integer in range; --input gives your own.")


class TosaReference:
    name = "Arm's TOSA reference model (a process per call)"
    rounding: str | None = None

    def __init__(self, conversion: Conversion, path: Path) -> None:
        self.notes = list[str]()
        self._temporary = tempfile.TemporaryDirectory()
        self._folder = Path(self._temporary.name)
        self._file, source = path.absolute(), tosa.read(path).main
        if any(FREE in x.shape for x in source.inputs):
            raise Refusal("Arm's reference model needs fixed shapes", "Check a copy of the model that has them.")
        if detect_format(path) == "mlir":
            self._file = self._folder / "model.tosa"
            _run("tosa-translate", "--serialize", path.absolute(), "-o", self._file)
        self._module = tosa.read(self._file)
        # It knows a variable by the name of its tensor, which our reader gives to each access.
        accesses = [op for op in self._module.main.walk() if op.name in ("variable_read", "variable_write")]
        tensors = {op.attrs["name"]: (op.inputs + op.outputs)[0] for op in reversed(accesses)}
        self._variables = [replace(x, name=tensors[x.name].name) for x in self._module.variables if x.name in tensors]
        named = zip(port_names(source.inputs, "input"), source.inputs, strict=True)
        self._ports = Ports(
            conversion,
            [SourceInput([name], STORAGE[x.element], x.shape) for name, x in named],
            port_names(source.outputs, "output"),
        )
        self.reset()

    def reset(self) -> None:
        for i, x in enumerate(self._variables):
            self._save(f"variable{i}.npy", np.zeros(x.shape, STORAGE[x.element]) if x.initial is None else x.initial)

    def _save(self, name: str, array: Array) -> None:
        np.save(self._folder / name, array)

    def call(self, feed: Feed) -> dict[str, Array]:
        main = self._module.main
        for i, value in enumerate(self._ports.arguments(feed)):
            self._save(f"ifm{i}.npy", np.array(value, order="C"))
        description: dict[str, str | list[str]] = {"tosa_file": str(self._file)}
        for key, items in (("ifm", main.inputs), ("ofm", main.outputs), ("variable", self._variables)):
            description[f"{key}_name"] = [x.name for x in items]
            description[f"{key}_file"] = [f"{key}{i}.npy" for i in range(len(items))]
        (path := self._folder / "desc.json").write_text(json.dumps(description))
        options = ["--tosa_level=NONE", "--initialize_variable_tensor_from_numpy=1"]
        _run("tosa_reference_model", "--test_desc", path, *options)
        results = [np.load(self._folder / f"ofm{i}.npy") for i in range(len(main.outputs))]
        return self._ports.results([y.astype(STORAGE[x.element]) for x, y in zip(main.outputs, results, strict=True)])

    def time(self, feed: Feed, seconds: float) -> float:
        return fastest_call_ns(lambda: self.call(feed), seconds)

    def overhead(self, seconds: float) -> float:
        """Its times include starting its process, as its name says."""
        return 0.0
