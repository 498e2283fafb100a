"""Imports a TensorFlow function by way of TensorFlow's own converter to TFLite."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.lite.tools import flatbuffer_utils

from frontends import dependencies, tflite
from frontends.keras import precision
from frontends.options import ImportOptions
from frontends.tensorflow.function import Function
from frontends.third_party import refusing_failures
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.model import Model, Port
from midlevel_tosa.rewrite import inline

_AGREEMENT = 1e-3  # of the peak; this looks for a changed meaning, and `check` for rounding
_FREE_SIZES = (48, 48, 96)  # one for each trial call; many strides divide them
_REMEDY = "Write that part of the model with built-in Keras layers, or export the model to ONNX."


def trace(function: Function, options: ImportOptions) -> Model:
    with refusing_failures("TensorFlow cannot express the model in TFLite's builtin operators", _REMEDY):
        content = _flatbuffer(function)
    with refusing_failures("the traced model cannot be tried out", "Fix its shapes with --input-shape."):
        _require_same_results(function, content)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traced.tflite")
        path.write_bytes(content)
        try:
            with dependencies.recording():  # the file is ours, and is about to go
                model = tflite.import_model(tflite.read(path), replace(function.by_own_names(options), signature=None))
        except Refusal as refusal:
            refusal.file = ""
            raise
    _name_ports(model, function)
    model.layers = []  # the source runtime knows none of the traced file's tensors
    if model.variables and not function.is_stateful:
        model = _without_state(model)
    model.warnings += function.warnings
    model.notes += [*function.notes, *precision.notes(function.policies)]
    model.notes.append(f"The model was traced by {function.runtime}, so layers are named as TFLite operators.")
    return model


def _name_ports(model: Model, function: Function) -> None:
    """Ports that share a tensor cannot both have their names in the traced file, and keys have no place there."""
    names, keys = function.output_names, function.keys.outputs or [None] * len(function.output_names)
    model.inputs = [replace(port, signature_name=function.keys.inputs.get(port.name)) for port in model.inputs]
    model.outputs = [
        Port(name, port.scale, port.zero_point, None if key in names else key)
        for port, name, key in zip(model.outputs, names, keys, strict=True)
    ]


def _flatbuffer(function: Function) -> bytes:
    """The converter sorts and renames the ports, so their order and names are put back."""
    specs = [tf.TensorSpec(spec.shape, spec.dtype, f"in{i}") for i, spec in enumerate(function.inputs)]
    root = tf.Module()
    root.weights = list(function.concrete.variables)
    root.serve = tf.function(lambda *xs: {f"out{i}": y for i, y in enumerate(function.concrete(*xs))}, autograph=False)
    with tempfile.TemporaryDirectory() as folder, function.holding(function.initial):
        tf.saved_model.save(root, folder, signatures=root.serve.get_concrete_function(*specs))
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter._experimental_default_to_single_batch_in_tensor_list_ops = True  # a saved loop has a free batch
        content = converter.convert()

    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    (signature,) = model.signatureDefs
    graph = model.subgraphs[signature.subgraphIndex]
    tensors = {port.name.decode(): port.tensorIndex for port in (*signature.inputs, *signature.outputs)}
    graph.inputs = [tensors[spec.name] for spec in specs]
    graph.outputs = [tensors[f"out{i}"] for i in range(len(function.output_names))]
    names = [*function.output_names, *(spec.name for spec in function.inputs)]
    for index, name in zip([*graph.outputs, *graph.inputs], names, strict=True):
        graph.tensors[index].name = name.encode()
    model.signatureDefs = None
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def _require_same_results(function: Function, content: bytes) -> None:
    """The converter may freeze a length, drop a mask or add state without a word, so a few calls are compared.

    The model runs eagerly for this, since its graph may be wrong already.
    """
    rng, state, interpreter = np.random.default_rng(0), function.initial, None
    for call, size in enumerate(_FREE_SIZES):
        inputs = [_trial_input(spec, size, rng, padded=call == 1) for spec in function.inputs]
        expected, state = function.run(inputs, state, eager=True)
        if interpreter is None or not function.is_stateful:
            kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            interpreter = tf.lite.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        ports = list(zip(interpreter.get_input_details(), inputs, strict=True))
        for port, value in ports:
            interpreter.resize_tensor_input(port["index"], value.shape)
        interpreter.allocate_tensors()
        for port, value in ports:
            interpreter.set_tensor(port["index"], value)
        interpreter.invoke()
        for port, name, theirs in zip(interpreter.get_output_details(), function.output_names, expected, strict=True):
            traced = interpreter.get_tensor(port["index"])
            slack = _AGREEMENT * np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=0)
            if traced.shape != theirs.shape or not np.allclose(traced, theirs, 0, slack, equal_nan=True):
                problem = f"tracing changes what the model computes: {name!r} differs on trial call {call + 1}"
                raise Refusal(problem, f"Its state, a mask or a random layer may be the cause. {_REMEDY}")


def _trial_input(spec: tf.TensorSpec, free_size: int, rng: np.random.Generator, padded: bool) -> Array:
    shape = [free_size if dim is None else dim for dim in spec.shape]
    values = rng.standard_normal(shape) if spec.dtype.is_floating else rng.integers(0, 2, shape)
    array = np.array(values, spec.dtype.as_numpy_dtype)
    if padded and array.ndim > 1:
        array[:, 1::3] = 0  # what a mask looks for
    return array


def _without_state(model: Model) -> Model:
    """TFLite's fused LSTM keeps its state between calls, where the layer that it came from starts afresh."""
    b = Builder()
    inputs = [b.argument(value.type, value.name) for value in model.graph.arguments[: len(model.inputs)]]
    results = inline(b, model.graph, [*inputs, *(b.const(variable.initial) for variable in model.variables)])
    return replace(model, graph=b.finish(results[: len(model.outputs)]), variables=[])
