"""Builds Keras models with random weights, and compares what we make of their files with Keras itself."""

import importlib
import warnings

import numpy as np

import converter
import frontends
from frontends.options import ImportOptions
from midlevel_tosa import verifier
from tests.frontends.onnx_support import execute, floats

# The package that writes the file, and the file's suffix.
FORMATS = [("keras", "keras"), ("keras", "h5"), ("tf_keras", "h5")]


class Bench:
    """Collects inputs and outputs for one model of many layers."""

    def __init__(self, package, suffix, folder):
        self.keras = importlib.import_module(package)
        self.layers, self.is_3 = self.keras.layers, package == "keras"
        self.path = folder / f"model.{suffix}"
        self.inputs, self.arrays = [], []
        self.keras.utils.set_random_seed(0)

    def input(self, *shape, array=None, time=False):
        array = floats(*shape, seed=len(self.inputs)) if array is None else array
        sizes = (None, *array.shape[2:]) if time else array.shape[1:]
        self.inputs.append(self.keras.Input(sizes, batch_size=len(array), dtype=array.dtype.name))
        self.arrays.append(array)
        return self.inputs[-1]

    def save(self, model):
        rng = np.random.default_rng(1)
        for weight in model.weights:
            values = rng.normal(0, 0.4, weight.shape)
            if "float" in str(weight.dtype):
                weight.assign((abs(values) + 0.3 if "variance" in weight.name else values).astype(np.float32))
        with warnings.catch_warnings(action="ignore"):
            model.save(self.path)
        return self.path

    def model(self, outputs):
        return self.keras.Model(self.inputs, flat(outputs))

    def expected(self, model, arrays=None):
        arrays = [importlib.import_module("tensorflow").constant(array) for array in arrays or self.arrays]
        with warnings.catch_warnings(action="ignore"):
            return [np.asarray(y) for y in flat(model(arrays if arrays[1:] else arrays[0], training=False))]

    def check(self, outputs, compiled=False):
        """`outputs` are tensors, or a whole model."""
        model = outputs if isinstance(outputs, self.keras.Model) else self.model(outputs)
        imported = frontends.load(self.save(model), ImportOptions(streaming=True))
        verifier.verify(imported.graph)
        expected = self.expected(model)
        names = [port.name for port in imported.outputs]
        assert_close(execute(imported, self.arrays), expected, names)
        if compiled:
            assert_close(step(converter.convert(self.path).load(), self.arrays), expected, names)
        return imported


def step(loaded, arrays):
    results = loaded.step(*arrays)
    return list(results.values()) if isinstance(results, dict) else flat(results)


def flat(nest):
    return [leaf for part in nest for leaf in flat(part)] if isinstance(nest, list | tuple) else [nest]


def assert_close(results, expected, names):
    wrong = [
        name
        for name, result, wanted in zip(names, results, expected, strict=True)
        if (result.dtype, result.shape) != (wanted.dtype, wanted.shape)
        or not np.allclose(result, wanted, rtol=0, atol=5e-5 * np.abs(wanted).max())
    ]
    assert not wrong, wrong
