"""A Keras model as a `Function`."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from typing import Any

import tensorflow as tf

from frontends.keras.precision import check_policy
from frontends.options import ImportOptions
from frontends.tensorflow.function import Function, Keys
from frontends.tensorflow.live import half_layers, in_float32, package_of
from frontends.tensorflow.loading import Loaded
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location, Refusal


def keras_function(loaded: Loaded, options: ImportOptions, mended: bool) -> Function:
    model, package = loaded.model, str(package_of(loaded.model))
    keras = sys.modules[package]
    if package == "keras" and keras.backend.backend() != "tensorflow":
        raise Refusal(f"Keras is set to run on {keras.backend.backend()}", "Set KERAS_BACKEND=tensorflow.")
    for layer in model._flatten_layers():
        if getattr(layer, "quantization_mode", None):
            with Builder().at(Location(layer.name, type(layer).__name__)):
                check_policy(layer.dtype_policy.name, has_weights=True)
    flatten = keras.tree.flatten if package == "keras" else tf.nest.flatten  # they differ on an OrderedDict
    keys = Keys()

    if tensors := getattr(model, "inputs", None):
        names = [tensor._keras_history[0].name for tensor in tensors]
        inputs = [tf.TensorSpec(x.shape, _widened(x.dtype), name) for x, name in zip(tensors, names, strict=True)]
        structure = None if isinstance(model, keras.Sequential) else model.input
        keys.inputs = {
            name: key for name, key in zip(names, _keys(structure, flatten), strict=False) if key and key not in names
        }
    else:
        shapes = _subclass_shapes(model, options)
        inputs = [tf.TensorSpec(shape, tf.float32, name) for name, shape in shapes.items()]
        structure = None

    def call(flat: list[Any]) -> list[Any]:
        packed = flat[0] if len(flat) == 1 else flat
        if structure is not None:
            given = dict(zip(map(id, tensors or ()), flat, strict=True))
            packed = tf.nest.map_structure(lambda tensor: given[id(tensor)], structure)
        mends = mended and package == "keras" and not tf.executing_eagerly()
        with in_float32(model), _time_in_batch(model, keras) if mends else nullcontext():
            outputs = model(packed, training=False)
        keys.outputs = _keys(outputs, flatten)
        return list(flatten(outputs))

    def restart() -> None:
        for layer in model._flatten_layers():
            if layer is not model and getattr(layer, "stateful", False) and hasattr(layer, "reset_states"):
                layer.reset_states()

    runtime = f"{'Keras' if package == 'keras' else 'tf-keras'} {version(package)} on TensorFlow {tf.__version__}"
    outputs = [model.layers[-1].name] if isinstance(model, keras.Sequential) else getattr(model, "output_names", None)
    policies = loaded.policies | {layer.dtype_policy.name for layer in half_layers(model)}
    return Function(runtime, call, inputs, outputs or (), options, restart, keys, policies)


def _widened(dtype: Any) -> Any:
    return tf.float32 if tf.as_dtype(dtype) in (tf.float16, tf.bfloat16) else dtype


def _keys(nest: Any, flatten: Callable[[Any], list[Any]]) -> list[str | None]:
    """For each tensor of a dictionary, its key, if it has that to itself."""
    if not isinstance(nest, Mapping):
        return []
    labels = {key: [None] * len(flatten(x)) if tf.nest.is_nested(x) else str(key) for key, x in nest.items()}
    return flatten(type(nest)(labels))  # type: ignore[call-arg]


def _subclass_shapes(model: Any, options: ImportOptions) -> Mapping[str, Any]:
    """A subclassed model has no input tensors. It may remember the shape that it was built for."""
    if options.input_shapes:
        return dict.fromkeys(options.input_shapes)
    shape = (model.get_build_config() or {}).get("input_shape")
    if not shape or not all(dim is None or isinstance(dim, int) for dim in shape):
        raise Refusal(
            "the model does not say what its inputs are", "Name and shape each, in order, with --input-shape."
        )
    return {"input": [None, *shape[1:]]}


@contextmanager
def _time_in_batch(model: Any, keras: Any) -> Iterator[None]:
    """In a graph with a free length, Keras 3's TimeDistributed can give one frame only. A reshape gives them all."""

    def mended(layer: Any) -> Callable[..., Any]:
        original = layer.call

        def call(inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
            batch, length = inputs.shape[:2]
            if length is not None or batch is None or mask is not None or None in inputs.shape[2:]:
                return original(inputs, training=training, mask=mask)
            frames = layer.layer(tf.reshape(inputs, [-1, *inputs.shape[2:]]), training=training)
            return tf.reshape(frames, [batch, -1, *frames.shape[1:]])

        return call

    layers = [layer for layer in model._flatten_layers() if type(layer) is keras.layers.TimeDistributed]
    own = [vars(layer).get("call") for layer in layers]
    try:
        for layer in layers:
            vars(layer)["call"] = mended(layer)
        yield
    finally:
        for layer, call in zip(layers, own, strict=True):
            vars(layer).pop("call", None)
            vars(layer).update({"call": call} if call else {})
