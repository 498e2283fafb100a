"""SavedModels, live models and custom layers give what Keras computes, and a file's code waits for its flag."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import converter
from converter import cli
from tests.converter.random_models import assert_close

LAYERS = """
import keras

class Gate(keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal")

    def call(self, x):
        return x * keras.ops.sigmoid(x + self.gain)
"""


class Halve(keras.layers.Layer):
    def call(self, x):
        return x / 2


def convert(source, **options):
    return converter.convert(source, emit="llvm", **options)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def randomised(model):
    model.set_weights([noise(*weight.shape, seed=i) / 2 for i, weight in enumerate(model.get_weights())])
    return model


def chain(shape, *layers, batch=None):
    return randomised(keras.Sequential([keras.Input(shape, batch_size=batch, name="x"), *layers]))


def assert_streams_like(conversion, model, x):
    loaded = conversion.load()
    frames = [loaded.step(frame)[0] for frame in x.swapaxes(0, 1)]
    assert_close(np.concatenate(frames, axis=1), np.asarray(model(x)))


def test_a_live_model_of_built_in_layers_is_read_directly():
    model = chain((None, 3), keras.layers.GRU(5, return_sequences=True))
    conversion = convert(model, streaming=True)
    assert "traced" not in conversion.summary
    assert_streams_like(conversion, model, noise(1, 13, 3))


def test_a_traced_model_stays_unbounded():
    model = chain((None, 3), Halve(), keras.layers.LSTM(5, return_sequences=True))
    conversion = convert(model, streaming=True)
    assert "traced" in conversion.summary
    assert_streams_like(conversion, model, noise(1, 131, 3))


def test_traced_state_starts_from_zeros_and_the_live_model_keeps_its_own():
    recurrent = keras.layers.GRU(5, stateful=True)
    model, calls = chain((2, 3), Halve(), recurrent, batch=1), noise(4, 1, 2, 3)
    expected = [np.asarray(model(x)) for x in calls]
    conversion = convert(model)
    loaded = conversion.load()
    assert_close(np.stack([loaded.step(x)[0] for x in calls]), np.stack(expected))
    assert converter.check(conversion, frames=4).passed
    assert_close(recurrent.states[0].numpy(), expected[-1])


def test_a_traced_keras_2_lstm_gains_no_state():
    layers = [tf_keras.Input((4, 3)), tf_keras.layers.Lambda(lambda x: x / 2), tf_keras.layers.LSTM(5)]
    model = randomised(tf_keras.Sequential(layers))
    loaded = convert(model).load()
    for x in noise(3, 1, 4, 3):
        assert_close(loaded.step(x)[0], model(x).numpy())


def test_a_trace_that_computes_something_else_is_refused():
    class Noisy(keras.layers.Layer):
        def call(self, x):
            return x + tf.random.normal(tf.shape(x))

    with pytest.raises(converter.Refusal, match="tracing changes what the model computes"):
        convert(chain((5,), Noisy()))


def test_a_saved_model_keeps_the_order_of_its_ports(tmp_path, monkeypatch):
    z, a = keras.Input((6, 3), name="z"), keras.Input((5,), name="a")
    summary = keras.layers.LSTM(5)(z)
    model = randomised(keras.Model([z, a], [summary * a, keras.layers.Dense(2)(summary)]))
    monkeypatch.chdir(tmp_path)
    model.export("net", verbose=False)
    conversion, inputs = convert("net"), [noise(1, 6, 3), noise(1, 5)]
    assert [port["name"] for port in conversion.manifest["inputs"]] == ["z", "a"]
    for ours, theirs in zip(conversion.load().step(*inputs), model(inputs), strict=True):
        assert_close(ours, theirs.numpy())
    assert converter.check(convert("net", fix={"a": 0.5}), frames=3).passed
    assert conversion.save()[0].parent.name == "net_c"


def test_a_saved_model_that_writes_files_is_not_loaded(tmp_path):
    def serve(x):
        tf.io.write_file(str(tmp_path / "log"), "called")
        return x + 1

    root = tf.Module()
    root.serve = tf.function(serve, input_signature=[tf.TensorSpec([3])], autograph=False)
    tf.saved_model.save(root, str(tmp_path / "net"), signatures=root.serve)
    with pytest.raises(converter.Refusal, match=r"WriteFile.*--allow-code"):
        convert(tmp_path / "net")
    assert not (tmp_path / "log").exists()


def status(*words):
    with pytest.raises(SystemExit) as stop:
        cli.main([*map(str, words), "--emit", "llvm", "--frames", "3"])
    return stop.value.code


def test_custom_layers_come_from_the_users_module(tmp_path, capsys):
    (tmp_path / "layers.py").write_text(LAYERS)
    exec(LAYERS, namespace := {"__name__": "layers"})
    chain((7,), keras.layers.Dense(5), namespace["Gate"]()).save(tmp_path / "net.keras")
    assert status("check", tmp_path / "net.keras") == 1
    assert "--custom-objects" in capsys.readouterr().err
    assert status("check", tmp_path / "net.keras", "--custom-objects", tmp_path / "layers.py") == 0


@pytest.mark.parametrize(("package", "name"), [(keras, "net.keras"), (tf_keras, "net.h5")])
def test_a_lambda_runs_only_behind_the_flag(tmp_path, monkeypatch, capsys, package, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.py").touch()
    marks = package.layers.Lambda(lambda x: (open("ran", "w").close(), x * 3)[1], output_shape=(5,))
    package.Sequential([package.Input((5,)), marks]).save(name)
    (tmp_path / "ran").unlink(missing_ok=True)
    for words in ([], ["--custom-objects", "empty.py"]):
        assert status("check", name, *words) == 1
        assert "--allow-code" in capsys.readouterr().err
    assert not (tmp_path / "ran").exists()
    assert status("check", name, "--allow-code") == 0
    assert (tmp_path / "ran").exists()


def test_check_matches_ports_that_are_given_as_dictionaries():
    z, a = keras.Input((3,), name="left"), keras.Input((3,), name="right")
    model = keras.Model({"z": z, "a": a}, {"y": keras.layers.Dense(3)(z), "b": keras.layers.Subtract()([z, a])})
    assert converter.check(convert(randomised(model)), frames=3).passed


def test_a_subclassed_model_is_traced_for_the_shape_it_was_called_with():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(5)

        def call(self, x):
            return self.dense(x) * x

    model, x = Net(), noise(1, 5)
    model(x)
    assert_close(convert(randomised(model)).load().step(x)[0], model(x).numpy())


def test_tflite_micro_checks_an_integer_model_on_a_length_that_the_file_does_not_have(tmp_path):
    layers = [tf_keras.Input((None, 5), batch_size=1), tf_keras.layers.LSTM(7, return_sequences=True)]
    lite = tf.lite.TFLiteConverter.from_keras_model(randomised(tf_keras.Sequential(layers)))
    lite.optimizations, lite.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: [[noise(1, 9, 5)]]
    lite.inference_input_type = lite.inference_output_type = tf.int8
    (tmp_path / "net.tflite").write_bytes(lite.convert())
    result = converter.check(convert(tmp_path / "net.tflite", streaming=True), frames=23)
    assert (result.passed, result.reference.split()[0], result.comparisons[0].frames) == (True, "tflite-micro", 23)
