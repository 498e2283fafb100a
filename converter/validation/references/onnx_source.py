"""An ONNX model as its references take it."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from converter.options import Options
from converter.pipeline import Source
from frontends.onnx.files import all_nodes, read
from frontends.onnx.functions import mixes_opsets, with_defaults
from frontends.onnx.importer import without_outputs
from frontends.onnx.labels import with_tensor_outputs
from midlevel_tosa.ir import Array

_QUANTIZING = ("QuantizeLinear", "QLinear", "QGemm", "DynamicQuantize")


def opened(source: Source, dropped: Collection[str] = ()) -> onnx.ModelProto:
    """A copy that holds its weights, and whose outputs are numeric tensors. onnx's own loader refuses any link."""
    model = onnx.ModelProto()
    if isinstance(source, str | os.PathLike):
        model = read(Path(source))
    else:
        model.CopyFrom(source)
    model = _without_shapes(with_tensor_outputs(model)[0])
    model = without_outputs(model, dropped)
    return _at_one_opset(model) if mixes_opsets(model) else model


def _at_one_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """The runtimes disregard a function's own opset, so ONNX's version converter rewrites its body, where it can."""
    try:
        typed = onnx.shape_inference.infer_shapes(with_defaults(model))
        inlined = onnx.inliner.inline_local_functions(typed, convert_version=True)
    except (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return model
    return _without_shapes(inlined)


def _without_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Exporters freeze one length into these annotations, and a runtime then fails on any other."""
    del model.graph.value_info[:]
    for port in model.graph.output:
        if port.type.HasField("tensor_type"):
            port.type.tensor_type.ClearField("shape")
    return model


def quantizes_activations(model: onnx.ModelProto) -> bool:
    weights = {tensor.name for tensor in model.graph.initializer}
    return any(node.op_type.startswith(_QUANTIZING) and node.input[0] not in weights for node in all_nodes(model))


def fixed_inputs(model: onnx.ModelProto, options: Options) -> dict[str, Array]:
    inputs = {port.name: port for port in model.graph.input}
    return {name: _constant(inputs[name], value) for name, value in options.fix.items()}


def _constant(port: onnx.ValueInfoProto, value: Any) -> Array:
    """The value of a fixed input, in the input's own type. A single number fills its shape."""
    tensor = port.type.tensor_type
    array = np.asarray(value, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    if array.size > 1 or not tensor.HasField("shape"):
        return array
    return np.full([max(dim.dim_value, 1) for dim in tensor.shape.dim], array.item(), array.dtype)
