"""Imports a TensorFlow function by way of TensorFlow's own converter to TFLite."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.lite.tools import flatbuffer_utils

from frontends import tflite
from frontends.keras import precision
from frontends.options import ImportOptions
from frontends.tensorflow import complex_operators
from frontends.tensorflow.function import Function
from frontends.tflite.files import File, parse
from frontends.third_party import refusing_failures
from midlevel_tosa import interpreter
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.model import Model, Port
from midlevel_tosa.rewrite import inline

_AGREEMENT = 1e-3  # of the peak; this looks for a changed meaning, and `check` for rounding
_FREE_SIZES = (48, 48, 96)  # one for each trial call; many strides divide them
_SCALES = (1, 20, 400)  # of those sizes; an audio model needs thousands of samples for its first result
_INEXPRESSIBLE = "TensorFlow cannot express the model in TFLite's builtin operators"
_Runner: TypeAlias = Callable[[list[Array]], list[Array]]
"""One call of the traced model. Its state lasts to the next."""
_REMEDY = "Write that part of the model with built-in Keras layers, or export the model to ONNX."


def trace(function: Function, options: ImportOptions) -> Model:
    with refusing_failures(_INEXPRESSIBLE, _REMEDY):
        content = _flatbuffer(function)
    traced = parse(content)
    file = complex_operators.as_builtins(traced, _INEXPRESSIBLE, _REMEDY)
    with refusing_failures("the traced model cannot be tried out", "Fix its shapes with --input-shape."):
        # TFLite's interpreter lacks the operators that are no builtins.
        runner = _imported_runner(function, file) if complex_operators.has_any(traced) else _runner(function, content)
        _require_same_results(function, runner)
    model = _imported(function, file, replace(function.by_own_names(options), signature=None, only=()))
    _name_ports(model, function)
    model.layers = []  # the source runtime knows none of the traced file's tensors
    model.warnings += function.warnings
    model.notes += [*function.notes, *precision.notes(function.policies)]
    model.notes.append(f"The model was traced by {function.runtime}, so layers are named as TFLite operators.")
    return model


def _imported(function: Function, file: File, options: ImportOptions) -> Model:
    model = tflite.import_model(file, options)
    return _without_state(model) if model.variables and not function.is_stateful else model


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
        converter.allow_custom_ops = True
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


def _require_same_results(function: Function, runner: _Runner) -> None:
    """The converter may freeze a length, drop a mask or add state without a word, so a few calls are compared.

    The model runs eagerly for this, since its graph may be wrong already.
    """
    rng, state, scale = np.random.default_rng(0), function.initial, _trial_scale(function)
    for call, size in enumerate(_FREE_SIZES):
        inputs = [_trial_input(spec, size * scale, rng, padded=call == 1) for spec in function.inputs]
        expected, state = function.run(inputs, state, eager=True)
        for traced, name, theirs in zip(runner(inputs), function.output_names, expected, strict=True):
            slack = _AGREEMENT * np.abs(theirs[np.isfinite(theirs)].astype(np.float64)).max(initial=0)
            if traced.shape != theirs.shape or not np.allclose(traced, theirs, 0, slack, equal_nan=True):
                problem = f"tracing changes what the model computes: {name!r} differs on trial call {call + 1}"
                raise Refusal(problem, f"Its state, a mask or a random layer may be the cause. {_REMEDY}")


def _runner(function: Function, content: bytes) -> _Runner:
    runtime: Any = None

    def run(inputs: list[Array]) -> list[Array]:
        nonlocal runtime
        if runtime is None or not function.is_stateful:
            kernels = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            runtime = tf.lite.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        ports = list(zip(runtime.get_input_details(), inputs, strict=True))
        for port, value in ports:
            runtime.resize_tensor_input(port["index"], value.shape)
        runtime.allocate_tensors()
        for port, value in ports:
            runtime.set_tensor(port["index"], value)
        runtime.invoke()
        return [runtime.get_tensor(port["index"]) for port in runtime.get_output_details()]

    return run


def _imported_runner(function: Function, file: File) -> _Runner:
    state: list[Array] = []

    def run(inputs: list[Array]) -> list[Array]:
        shapes = {spec.name: x.shape for spec, x in zip(function.inputs, inputs, strict=True)}
        model = _imported(function, file, ImportOptions(input_shapes=shapes))
        results = interpreter.run(model.graph, [*inputs, *(state or (x.initial for x in model.variables))])
        state[:] = results[len(model.outputs) :]
        return results[: len(model.outputs)]

    return run


def _trial_scale(function: Function) -> int:
    """The least at which the model gives numbers. An empty result would agree with anything."""
    is_free = any(dim is None for spec in function.inputs for dim in spec.shape)
    for scale in _SCALES if is_free else ():
        inputs = [
            _trial_input(spec, _FREE_SIZES[0] * scale, np.random.default_rng(0), False) for spec in function.inputs
        ]
        with suppress(tf.errors.OpError, ValueError):
            if all(np.isfinite(y).any() for y in function.run(inputs, function.initial, eager=True)[0]):
                return scale
    return 1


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
