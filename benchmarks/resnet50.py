"""A large model: what it costs to convert and compile, and its time beside onnxruntime."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import building, rivals
from benchmarks.clock import best_ns
from benchmarks.host import interleaved
from converter.validation.comparing import TOLERANCE
from converter.validation.workload import Call

TITLE = "ResNet-50"


def make(folder: Path) -> None:
    """Keras's ResNet-50 with random weights, its ONNX export, and what Keras computes for one image."""
    import keras

    keras.utils.set_random_seed(0)
    model, rng = keras.applications.ResNet50(weights=None, classifier_activation=None), np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):  # as initialised, it would do nothing
            scale, shift = partial(rng.uniform, 0.7, 1.3), partial(rng.normal, 0, 0.1)
            layer.set_weights([draw(layer.gamma.shape[0]) for draw in (scale, shift, shift, scale)])
    image = rng.normal(size=(1, 224, 224, 3)).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    scores = np.asarray(model(image))
    model.save(folder / "r50.keras")
    model.export(str(folder / "r50.onnx"), format="onnx")
    np.savez(folder / "io.npz", x=image, y=scores)


def measure(folder: Path, python: Path) -> dict[str, Any]:
    if not (folder / "io.npz").exists():
        # In a process of its own, as a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-m", "benchmarks.resnet50", folder], check=True)
    image, expected = (np.load(folder / "io.npz")[key] for key in "xy")
    built, scores = building.build(folder / "r50.keras"), np.zeros_like(expected)
    code, memory = built.code, built.memory()
    pointers = building.pointers(*memory, image, scores)
    code.m_reset(pointers[0])
    code.m_step(*pointers)
    error = float(np.abs(scores - expected).max() / np.abs(expected).max())
    if not error <= TOLERANCE:
        raise SystemExit(f"ResNet-50: our C is off by {error:.1e} of the peak")
    import onnx

    call = Call({onnx.load(folder / "r50.onnx").graph.input[0].name: image}, {"scores": expected})
    with rivals.started(python, "onnxruntime", folder / "r50.onnx", call, {}) as rival:
        if rival.problem:
            raise SystemExit(f"ResNet-50: onnxruntime: {rival.problem}")
        times = interleaved({"C": partial(best_ns, partial(code.m_step, *pointers)), "onnxruntime": rival.time})
    return {"ns": times, "error": error, "steps": built.steps}


if __name__ == "__main__":
    make(Path(sys.argv[1]))
