"""Runs our TOSA exports through Arm's tools, which $TOSA_TOOLS names the folder of."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from reactive.machine.interpreter import MachineInterpreter


def tool(name, *arguments):
    if not os.environ.get("TOSA_TOOLS"):
        pytest.skip("set TOSA_TOOLS to the bin folder of an environment with tosa-tools")
    run = subprocess.run([Path(os.environ["TOSA_TOOLS"], name), *arguments], capture_output=True, text=True)
    assert run.returncode == 0, f"{name}: {(run.stdout + run.stderr)[:1500]}"
    return run.stdout


def validate(path, level="8k"):
    target = "specification_version=1.0 profiles=pro_int,pro_fp extensions=int16,doubleround,fft,controlflow"
    passes = [f"--tosa-attach-target={target} level={level}", "--tosa-validate=strict-op-spec-alignment"]
    tool("tosa-opt", path, *passes, "-o", path.with_suffix(".checked"))


def reference(path, inputs, output_names, level="EIGHTK"):
    """The outputs of Arm's reference model, for inputs by name."""
    files = {name: f"in{i}.npy" for i, name in enumerate(inputs)}
    for name, array in inputs.items():
        np.save(path.parent / files[name], np.asarray(array, order="C"))
    outputs = [f"out{i}.npy" for i in range(len(output_names))]
    description = {"tosa_file": path.name, "ifm_name": list(files), "ifm_file": list(files.values())}
    description |= {"ofm_name": list(output_names), "ofm_file": outputs}
    (path.parent / "desc.json").write_text(json.dumps(description))
    tool("tosa_reference_model", "--test_desc", path.parent / "desc.json", "--tosa_level", level)
    return [np.load(path.parent / name) for name in outputs]


def stored(array):
    """As TOSA holds it."""
    return array.astype({"uint8": np.int8, "int64": np.int32}.get(array.dtype.name, array.dtype))


def assert_same(got, expected):
    got = got.reshape(expected.shape)
    if expected.dtype.kind == "f":
        peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, rtol=0, atol=5e-5 * peak)
    else:
        np.testing.assert_array_equal(got.astype(expected.dtype), expected)


def random_array(rng, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype.kind in "fb":
        return np.asarray(rng.standard_normal(shape) if dtype.kind == "f" else rng.integers(0, 2, shape)).astype(dtype)
    limits = np.iinfo(np.int16 if dtype.itemsize > 2 else dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


class ExportedModel:
    """Drives a saved export as docs/tosa.md says, from NAME.json alone."""

    def __init__(self, folder, name, run=reference):
        self.path, self.run = folder / f"{name}.tosa", run
        self.manifest = json.loads((folder / f"{name}.json").read_text())
        self.ports = self.manifest["tosa"]
        states = [port for port in self.ports["inputs"] if port["role"] == "state"]
        self.state = [np.resize(np.array(port["initial"], port["dtype"]), port["shape"]) for port in states]

    def tick(self, inputs, has_frame):
        given = {"input": [stored(x) for x in inputs], "has_frame": [np.array(has_frame)], "state": self.state}
        feeds = {port["name"]: given[port["role"]][port["index"]] for port in self.ports["inputs"]}
        ports = self.ports["outputs"]
        arrays = self.run(self.path, feeds, [port["name"] for port in ports])
        got = {
            (p["role"], p["index"]): x.astype(p["dtype"]).reshape(p["shape"])
            for p, x in zip(ports, arrays, strict=True)
        }
        self.state = [got["next_state", i] for i in range(len(self.state))]
        outputs = []
        for i, port in enumerate(self.manifest["outputs"]):
            value, mask = got["output", i], got.get(("mask", i))
            present = got.get(("present", i), True) and (mask is None or mask.any())
            outputs.append(None if not present else value if mask is None else value.compress(mask, port["time_axis"]))
        return outputs, bool(got.get(("again", 0), False))


def check_export(conversion, folder, steps, run=reference):
    """Compares the export with our interpreter over some steps and a flush. Gives the number of outputs seen."""
    conversion.save(folder)
    validate(folder / f"{conversion.name}.mlir")
    exported, ours, rng = (
        ExportedModel(folder, conversion.name, run),
        MachineInterpreter(conversion.compiled.machine),
        np.random.default_rng(0),
    )
    ports = conversion.manifest["inputs"]
    got, expected = [], []
    for step in range(steps + conversion.compiled.machine.pacing.flushes):
        inputs = [random_array(rng, port["dtype"], port["shape"]) for port in ports]
        again = True
        while again:
            outputs, again = exported.tick(inputs, step < steps)
            got.append(outputs)
        expected += [ours.step(inputs)] if step < steps else ours.flush()
    count = 0
    for i, port in enumerate(conversion.manifest["outputs"]):
        parts = [[call[i] for call in calls if call[i] is not None] for calls in (got, expected)]
        assert bool(parts[0]) == bool(parts[1])
        if parts[1]:
            axis = port["time_axis"]
            assert_same(*(np.stack(p) if axis is None else np.concatenate(p, axis) for p in parts))
        count += len(parts[1])
    return count
