"""onnxruntime as the reference for ONNX models."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from converter.options import Options
from converter.pipeline import Source
from converter.references import Feed
from converter.timing import fastest_ns
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array


class OnnxRuntime:
    name = f"onnxruntime {ort.__version__}"

    def __init__(self, source: Source, options: Options) -> None:
        model = onnx.ModelProto()
        if isinstance(source, str | os.PathLike):
            model = onnx.load(source, format="protobuf")
        else:
            model.CopyFrom(source)
        inputs = {port.name: port for port in model.graph.input}
        self._fixed = {name: _constant(inputs[name], value) for name, value in options.fixed.items()}
        # Exporters freeze one length into these annotations, and onnxruntime then fails on any other.
        del model.graph.value_info[:]
        for port in model.graph.output:
            port.type.tensor_type.ClearField("shape")
        self._model = model.SerializeToString()

    @cached_property
    def _exact(self) -> Any:
        return _session(self._model, optimized=False)  # its optimisations change the results of quantized models

    @cached_property
    def _fast(self) -> Any:
        return _session(self._model, optimized=True)

    @cached_property
    def _empty(self) -> Any:
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "empty", [x], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
        return _session(model.SerializeToString(), optimized=True)

    def reset(self) -> None:
        """An ONNX model keeps nothing between calls."""

    def call(self, feed: Feed) -> dict[str, Array]:
        with _refusing_failures():
            names = [output.name for output in self._exact.get_outputs()]
            return dict(zip(names, self._exact.run(None, {**feed, **self._fixed}), strict=True))

    def time(self, feed: Feed, seconds: float) -> float:
        with _refusing_failures():
            return _time(self._fast, {**feed, **self._fixed}, seconds)

    def overhead(self, seconds: float) -> float:
        return _time(self._empty, {"x": np.zeros(1, np.float32)}, seconds)


def _constant(port: onnx.ValueInfoProto, value: Any) -> Array:
    """The value of a fixed input, in the input's own type. A single number fills its shape."""
    tensor = port.type.tensor_type
    array = np.asarray(value, helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    if array.size > 1 or not tensor.HasField("shape"):
        return array
    return np.full([max(dim.dim_value, 1) for dim in tensor.shape.dim], array.item(), array.dtype)


def _session(model: bytes, optimized: bool) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _time(session: Any, feed: Feed, seconds: float) -> float:
    """With inputs and outputs bound beforehand, which is onnxruntime's fastest way."""
    binding, results = session.io_binding(), session.run(None, feed)
    for name, value in feed.items():
        binding.bind_cpu_input(name, value)
    for output, value in zip(session.get_outputs(), results, strict=True):
        binding.bind_ortvalue_output(output.name, ort.OrtValue.ortvalue_from_numpy(value))

    def repeat(count: int) -> None:
        for _ in range(count):
            session.run_with_iobinding(binding)

    return fastest_ns(repeat, seconds)


@contextmanager
def _refusing_failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no narrower base class
        raise Refusal(
            f"{OnnxRuntime.name} cannot run the model, so there is nothing to compare with: {error}",
            "Check that the model runs in onnxruntime with these input shapes; --frames sets the stream's length.",
        ) from None
