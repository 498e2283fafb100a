"""A user's class or function is never taken for the built-in of the same name, nor the other way round."""

import importlib
import json
import sys

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import converter
import frontends
from frontends import dependencies
from frontends.options import ImportOptions
from tests.frontends.keras_support import Bench, assert_close, step
from tests.frontends.onnx_support import execute

pytestmark = pytest.mark.filterwarnings("ignore")
FORMATS = [("keras", "keras"), ("keras", "h5"), ("tf_keras", "h5"), ("tf_keras", "keras")]

OWN = """
import tensorflow as tf
import {package} as keras
from {package}.layers import Conv1D

class LayerNormalization(keras.layers.Layer):
    def build(self, shape):
        self.g, self.b = (self.add_weight(name=name, shape=shape[-1:]) for name in "gb")

    def call(self, x):
        return tf.tanh(x) * self.g + self.b

class Dense(keras.layers.Dense):
    def call(self, x):
        return 2 * super().call(x)

class GRUCell(keras.layers.GRUCell):
    def call(self, x, states, training=False):
        return super().call(3 * x, states)

class Sequential(keras.Sequential):
    def call(self, x, training=None, mask=None):
        return super().call(x) + 1

def leaky_relu(x):
    return tf.nn.leaky_relu(x, 0.01)

def gelu(x):
    return x * tf.sigmoid(3 * x)
"""


@pytest.fixture(params=FORMATS, ids="-".join)
def k(request, tmp_path):
    return bench(*request.param, tmp_path)


def bench(package, suffix, folder):
    """With the user's objects as a script defines them, and the same in a file."""
    k = Bench(package, suffix, folder)
    k.source = folder / "own.py"
    k.source.write_text(OWN.format(package=package))
    exec(k.source.read_text(), names := {"__name__": "__main__"})
    k.own = names
    return k


def assert_converts(k, model, source, **options):
    conversion = converter.convert(source, emit="llvm", **options)
    expected = k.expected(model)
    assert_close(step(conversion.load(), k.arrays), expected, range(len(expected)))
    return conversion


def edit(path, change):
    with h5py.File(path, "r+") as file:
        change(file.attrs)


def test_own_code_wins_wherever_it_is(k):
    L, own, x = k.layers, k.own, k.input(1, 3, 5)
    outputs = [own["LayerNormalization"]()(x), L.LayerNormalization()(x), L.TimeDistributed(own["Dense"](3))(x)]
    with k.keras.utils.custom_object_scope({"GRUCell": own["GRUCell"]}):  # Bidirectional copies its layer
        outputs += [L.Bidirectional(L.RNN(own["GRUCell"](3), unroll=True))(x)]
    outputs += [L.Conv1D(3, 2, activation=own["gelu"])(x), own["Dense"](3, own["leaky_relu"])(x)]
    outputs += [k.keras.Model(inner := k.keras.Input((3, 5)), L.Activation(own["leaky_relu"])(inner))(x)]
    if k.path.suffix == ".keras":  # only an archive can tell the two apart
        outputs += [L.Dense(3)(x)]
    if k.is_3:
        outputs += [L.Activation("leaky_relu")(x), L.Activation(k.keras.ops.gelu)(x)]
    model = k.model(outputs)
    with pytest.raises(converter.Refusal, match=r"LayerNormalization.* is not Keras's.*--custom-objects"):
        converter.convert(k.save(model))
    conversion = assert_converts(k, model, k.path, custom_objects=k.source)
    assert converter.check(conversion, frames=2).passed


def test_a_file_that_shows_own_code_is_refused_until_that_is_given(k):
    L, own, x = k.layers, k.own, k.input(1, 3, 5)
    layers = [own["LayerNormalization"](), L.TimeDistributed(own["Dense"](3)), L.RNN(own["GRUCell"](3))]
    layers += [L.Dense(3, own["gelu"]), L.GRU(3, recurrent_activation=own["leaky_relu"])] if k.is_3 else []
    layers += [own["Dense"](3)] if k.path.suffix == ".keras" else []
    for layer in layers:
        path = k.save(k.model(layer(x)))
        for options in ({}, {"allow_code": True}, {"custom_objects": {"Dense": L.Dense}}):
            with pytest.raises(converter.Refusal, match="--custom-objects"):
                converter.convert(path, **options)


def test_a_model_class_and_an_operation(tmp_path):
    k = bench("keras", "keras", tmp_path)

    class Relu(keras.Operation):
        def call(self, x):
            return keras.ops.relu(x) - 1

    Relu.__module__ = "__main__"
    x = k.input(1, 5)
    inner = k.own["Sequential"]([keras.Input((5,)), k.layers.Dense(3)])
    for y, objects in ((inner(x), k.source), (Relu()(keras.ops.relu(x)), {"Relu": Relu})):
        model = k.model(y)
        with pytest.raises(converter.Refusal, match="--custom-objects"):
            converter.convert(k.save(model))
        assert_converts(k, model, k.path, custom_objects=objects)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_live_model_shows_whose_activation_it_has(tmp_path, package):
    k = bench(package, "h5", tmp_path)
    x = k.input(1, 5)
    for function, is_traced in ((k.own["leaky_relu"], True), ("leaky_relu", False)):
        k.save(model := k.model(k.layers.Dense(7, function)(x)))
        conversion = assert_converts(k, model, model)
        assert ("traced" in conversion.summary, conversion.compiled.model.warnings) == (is_traced, [])


def test_a_name_that_the_file_leaves_open_is_a_warning_until_it_is_defined(tmp_path):
    k = bench("tf_keras", "h5", tmp_path)
    model = k.model(k.layers.Dense(7, "leaky_relu")(k.input(1, 5)))
    (warning,) = k.check(model).warnings
    assert "--custom-objects" in warning
    k.source.write_text("from tensorflow.nn import leaky_relu")
    assert not assert_converts(k, model, k.path, custom_objects=k.source).compiled.model.warnings


def test_what_the_users_file_only_imports_stays_built_in(k):
    model = k.model(k.layers.Conv1D(3, 2, activation="tanh")(k.input(1, 3, 5)))
    imported = frontends.load(k.save(model), ImportOptions(custom_objects=(str(k.source),)))
    assert_close(execute(imported, k.arrays), k.expected(model), ["y"])
    assert not any("traced" in note for note in imported.notes)


def test_a_name_that_the_writer_did_not_have_is_the_users(tmp_path):
    k = bench("tf_keras", "h5", tmp_path)
    model = k.model(k.layers.Activation(k.own["gelu"])(k.input(1, 5)))
    edit(k.save(model), lambda attributes: attributes.update(keras_version="2.2.4-tf"))
    with pytest.raises(converter.Refusal, match=r"'gelu' is custom.*--custom-objects"):
        converter.convert(k.path)
    assert_converts(k, model, k.path, custom_objects=k.source)


def test_own_code_wins_where_an_earlier_keras_3_wrote_a_bare_name(tmp_path):
    k = bench("keras", "h5", tmp_path)
    model = k.model(k.layers.TimeDistributed(k.layers.Conv1D(3, 1, activation=k.own["gelu"]))(k.input(1, 2, 3, 5)))

    def as_earlier(attributes):
        description = json.loads(attributes["model_config"])
        description["config"]["layers"][1]["config"]["layer"]["config"]["activation"] = "gelu"
        attributes.update(keras_version="3.10.0", model_config=json.dumps(description))

    edit(k.save(model), as_earlier)
    assert any("keras.ops.gelu" in note for note in frontends.load(k.path).notes)
    assert_converts(k, model, k.path, custom_objects=k.source)


def test_a_subclass_with_a_setting_of_its_own_is_refused_until_it_is_given(tmp_path):
    k = Bench("tf_keras", "h5", tmp_path)

    class Softmax(k.layers.Softmax):
        def __init__(self, temperature=3, **settings):
            super().__init__(**settings)
            self.temperature = temperature

        def call(self, x):
            return super().call(x / self.temperature)

        def get_config(self):
            return super().get_config() | {"temperature": self.temperature}

    model = k.model(Softmax()(k.input(1, 5)))
    with pytest.raises(converter.Refusal, match=r"temperature.*--custom-objects"):
        converter.convert(k.save(model))
    assert_converts(k, model, k.path, custom_objects={"Softmax": Softmax})


def test_check_runs_the_operations_of_an_h5_file(tmp_path):
    """Keras itself would take the operation Add for the layer."""
    k = Bench("keras", "h5", tmp_path)
    x = k.input(1, 5)
    path = k.save(k.model(k.layers.Add()([x, x + k.layers.Dense(5, tf.nn.gelu)(keras.ops.tanh(x))])))
    assert converter.check(converter.convert(path, emit="llvm"), frames=2).passed


def test_every_conversion_records_the_users_modules_and_sees_them_change(tmp_path):
    k = Bench("tf_keras", "h5", tmp_path)
    path = k.save(k.model(k.layers.Activation("elu")(k.input(1, 5))))
    (tmp_path / "own_parts").mkdir()
    texts = {
        "own.py": "import json, tf_keras\nfrom own_parts.curves import elu",
        "own_parts/__init__.py": "",
        "own_parts/curves.py": "from . import slopes\ndef elu(x): return x * slopes.SLOPE",
        "own_parts/slopes.py": "SLOPE = 2",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    for slope in (2, 2, 3):
        (tmp_path / "own_parts/slopes.py").write_text(f"SLOPE = {slope}")
        with dependencies.recording() as files:
            imported = frontends.load(path, ImportOptions(custom_objects=(str(tmp_path / "own.py"),)))
        assert set(files) - {path} == {tmp_path / name for name in texts}
        np.testing.assert_allclose(execute(imported, k.arrays)[0], k.arrays[0] * slope)


def test_a_module_that_python_has_already_imported_is_recorded(tmp_path, monkeypatch):
    k = Bench("keras", "keras", tmp_path)
    path = k.save(k.model(k.layers.Dense(3)(k.input(1, 5))))
    (tmp_path / "own_cached.py").write_text("import own_neighbour\ndef twice(x): return 2 * x")
    (tmp_path / "own_neighbour.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("own_cached")
    for objects in ("own_cached", {"twice": module.twice}):
        with dependencies.recording() as files:
            frontends.load(path, ImportOptions(custom_objects=(objects,)))
        assert set(files) - {path} == {tmp_path / "own_cached.py", tmp_path / "own_neighbour.py"}
    assert sys.modules["own_cached"] is module
