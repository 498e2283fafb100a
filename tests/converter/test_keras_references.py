"""Precision, signatures, named ports and eager runs: the import and its references mean the same model."""

import json
import zipfile
from collections import OrderedDict

import keras
import numpy as np
import pytest
import tensorflow as tf

import converter
import frontends
from converter.validation.references import other_references
from converter.validation.references.tensorflow_runtime import TensorFlowRuntime
from frontends import dependencies
from frontends.options import ImportOptions
from tests.frontends.keras_support import FORMATS, Bench, assert_close, step
from tests.frontends.onnx_support import execute, floats

pytestmark = pytest.mark.filterwarnings("ignore")


class Halve(keras.layers.Layer):
    def call(self, x):
        return x / 2


def convert(source, **options):
    return converter.convert(source, emit="llvm", **options)


def names(conversion):
    return [port["name"] for port in conversion.manifest["inputs"]]


def twins(k, policy, last=lambda policy: None):
    """A saved model under the policy, and what a float32 one with the same weights gives."""
    x, models = k.input(1, 3, 5), []
    for dtype in ("float32", policy):
        y = k.layers.Dense(7, "tanh", dtype=dtype)(x)
        y = k.layers.GRU(3, dtype=dtype, unroll=True, recurrent_initializer="zeros")(y)
        models.append(k.model((last(dtype) or k.layers.Dense(3, dtype=dtype))(y)))
    rng = np.random.default_rng(0)
    for wide, narrow in zip(*(model.weights for model in models), strict=True):
        narrow.assign(values := tf.cast(rng.normal(0, 0.4, narrow.shape), narrow.dtype))
        wide.assign(tf.cast(values, "float32"))
    models[1].save(k.path)
    return models[1], k.expected(models[0])


@pytest.mark.parametrize(
    ("package", "suffix", "policy"),
    [
        *((*each, "mixed_float16") for each in FORMATS),
        *(("keras", "keras", "mixed_bfloat16"), ("keras", "keras", "bfloat16"), ("tf_keras", "h5", "float16")),
    ],
)
def test_a_16_bit_policy_is_computed_and_checked_in_float32(tmp_path, package, suffix, policy):
    k = Bench(package, suffix, tmp_path)
    model, expected = twins(k, policy)
    for source in (k.path, model) if suffix == "keras" else (k.path,):
        conversion = convert(source)
        assert_close(step(conversion.load(), k.arrays), expected, ["y"])
        assert f"uses {policy}. The code computes it in float32" in conversion.compiled.model.notes[0]
        result = converter.check(conversion, frames=2)
        assert result.passed
        assert any("ran the model in float32" in note for note in result.notes)


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_a_live_mixed_model_with_own_code_is_traced_in_float32_and_left_as_it_was(tmp_path, package):
    k = Bench(package, "h5", tmp_path)
    model, expected = twins(k, "mixed_float16", lambda dtype: k.layers.Lambda(lambda x: x / 3, dtype=dtype))
    conversion = convert(model)
    assert_close(step(conversion.load(), k.arrays), expected, ["y"])
    assert converter.check(conversion, frames=2).passed
    assert k.expected(model)[0].dtype == np.float16


@pytest.mark.parametrize("mode", ["int8", "float8"])
def test_a_quantized_model_is_refused_even_if_it_could_be_traced(tmp_path, mode):
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3), Halve()])
    model.quantize(mode)
    model.save(path := tmp_path / "net.keras")
    for source in (path, model):
        with pytest.raises(converter.Refusal, match=f"quantized dtype policy '{mode}"):
            convert(source, custom_objects={"Halve": Halve})


def test_a_signature_is_chosen_by_name(tmp_path):
    root, x = tf.Module(), floats(1, 3)
    root.gain = tf.Variable([2.0, 3.0, 5.0])
    spec = [tf.TensorSpec([1, 3], name="x")]
    root.scale = tf.function(lambda x: {"scaled": x * root.gain}, input_signature=spec)
    root.add = tf.function(lambda x: {"sum": x + root.gain}, input_signature=spec)
    tf.saved_model.save(root, str(tmp_path), signatures={"scale": root.scale, "add": root.add})
    with pytest.raises(converter.Refusal, match=r"no signature 'mul'.*add, scale"):
        convert(tmp_path, signature="mul")
    for signature, (name, expected) in ((None, *root.add(x).items()), ("scale", *root.scale(x).items())):
        conversion = convert(tmp_path, signature=signature)
        assert [port["name"] for port in conversion.manifest["outputs"]] == [name]
        assert len(conversion.warnings) == (signature is None)
        assert_close(step(conversion.load(), [x]), [expected.numpy()], [name])
        assert_close([TensorFlowRuntime(conversion).call({"x": x})[name]], [expected.numpy()], [name])
    assert other_references(conversion) == []
    with dependencies.recording() as files:
        frontends.load(tmp_path)
    assert set(files) - {tmp_path} == {tmp_path / "saved_model.pb", *tmp_path.glob("variables/*")}


@pytest.mark.parametrize("mapping", [dict, OrderedDict])
def test_a_traced_model_keeps_its_ports_order_and_keys(mapping):
    z, a = keras.Input((3,), name="left"), keras.Input((3,), name="right")
    new, old = keras.layers.Subtract(name="minus")([Halve()(z), a]), Halve(name="half")(a)
    model = keras.Model(mapping(z=z, a=a), mapping(y=new, b=old))
    imported = frontends.load(model, ImportOptions(input_shapes={"z": (1, 3)}))
    assert [port.name for port in imported.inputs] == [x.name for x in model.inputs]
    assert {port.names for port in imported.inputs} == {("left", "z"), ("right", "a")}
    assert {port.names for port in imported.outputs} == {("minus", "y"), ("half", "b")}
    feed = mapping(z=floats(1, 3, seed=1), a=floats(1, 3, seed=2))
    results, keys = execute(imported, [feed[x.signature_name] for x in imported.inputs]), imported.outputs
    assert_close(results, [model(feed)[port.signature_name].numpy() for port in keys], keys)


def test_traced_ports_stay_apart_when_they_are_many_or_share_a_tensor():
    inputs = [keras.Input((3,), name=f"x{11 - i}") for i in range(12)]
    outputs = [Halve(name=f"y{11 - i}")(x) for i, x in enumerate(inputs)]
    outputs += [keras.layers.Identity(name="again")(outputs[0]), keras.layers.Identity(name="through")(inputs[1])]
    model, arrays = keras.Model(inputs, outputs), [floats(1, 3, seed=i) for i in range(12)]
    imported = frontends.load(model)
    assert [port.name for port in imported.inputs] == [x.name for x in inputs]
    assert [port.name for port in imported.outputs] == model.output_names
    assert_close(execute(imported, arrays), [y.numpy() for y in model(arrays)], model.output_names)


@pytest.mark.parametrize("own", [[], [Halve]], ids=["read", "traced"])
def test_time_distributed_on_a_free_length(tmp_path, own):
    k = Bench("keras", "keras", tmp_path)
    L, x = k.layers, k.input(1, 7, 3, 5, 2, time=True)
    for layer in (*(make() for make in own), L.TimeDistributed(L.GlobalAveragePooling2D()), L.Dense(3)):
        x = layer(x)
    model = k.model(x)
    conversion = convert(k.save(model), streaming=True, custom_objects={"Halve": Halve})
    loaded, (eager,), (expected,) = conversion.load(), other_references(conversion), k.expected(model)
    frames = [loaded.step(frame)[0] for frame in k.arrays[0].swapaxes(0, 1)]
    (theirs,) = eager.call({names(conversion)[0]: k.arrays[0]}).values()
    assert_close([np.concatenate(frames, 1), theirs], [expected] * 2, ["ours", "eager"])
    assert eager.name != TensorFlowRuntime(conversion).name


@pytest.mark.parametrize(("package", "suffix"), [("keras", "keras"), ("tf_keras", "h5")])
def test_the_eager_reference_has_state_and_fixed_inputs(tmp_path, package, suffix):
    k = Bench(package, suffix, tmp_path)
    gain, x = k.input(array=np.full((1, 3), 0.5, "f")), k.input(1, 2, 5)
    model = k.model(k.layers.Multiply(name="y")([k.layers.GRU(3, stateful=True)(x), gain]))
    conversion = convert(k.save(model), fix={frontends.load(k.path).inputs[0].name: 0.5})
    reference, feed = TensorFlowRuntime(conversion, eager=True), {names(conversion)[0]: k.arrays[1]}
    expected = [k.expected(model)[0] for _ in range(3)]
    for _ in range(2):
        assert_close([reference.call(feed)["y"] for _ in range(3)], expected, range(3))
        reference.reset()
    assert reference.time(feed, 0.01) > 0


def test_the_reference_passes_masks_as_the_release_that_wrote_the_file(tmp_path):
    """Up to Keras 3.15 a recurrent layer passes its mask on, so the pool sees only the valid steps."""
    k, array = Bench("keras", "keras", tmp_path), floats(1, 5, 3)
    array[:, 3:] = 0
    x, pool = k.input(array=array), k.layers.GlobalAveragePooling1D(name="y")
    y = k.layers.GRU(3, return_sequences=True)(k.layers.Masking()(x))
    with zipfile.ZipFile(k.save(k.model(pool(y)))) as new, zipfile.ZipFile(path := tmp_path / "old.keras", "w") as old:
        for name in new.namelist():
            old.writestr(name, json.dumps({"keras_version": "3.10.0"}) if name == "metadata.json" else new.read(name))
    expected, conversion = k.expected(k.model(y))[0][:, :3].mean(1), convert(path)
    theirs = TensorFlowRuntime(conversion).call({names(conversion)[0]: array})["y"]
    assert_close([*step(conversion.load(), k.arrays), theirs], [expected] * 2, ["ours", "theirs"])
