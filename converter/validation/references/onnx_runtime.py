"""onnxruntime as the reference for ONNX models."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from converter.execution.timing import fastest_call_ns
from converter.options import Options
from converter.pipeline import Source
from converter.validation.references.base import Feed, tap_name
from converter.validation.references.onnx_saturation import without_saturation
from converter.validation.references.onnx_source import fixed_inputs, opened, quantizes_activations
from converter.validation.references.ports import running
from midlevel_tosa.ir import Array

_ROUNDING = "onnxruntime requantizes in float, where the code uses integers, so some values round the other way."


class OnnxRuntime:
    name = f"onnxruntime {ort.__version__}"

    def __init__(
        self, source: Source, options: Options, taps: Sequence[str] = (), dropped: Collection[str] = ()
    ) -> None:
        model = opened(source, dropped)
        self.notes: list[str] = []
        self.rounding = _ROUNDING if quantizes_activations(model) else None
        self._fixed = fixed_inputs(model, options)
        computed = {name for node in model.graph.node for name in node.output}
        for key in taps:
            if key in computed:
                model.graph.node.append(helper.make_node("Identity", [key], [tap_name(key)]))
                model.graph.output.add(name=tap_name(key))
        self._model = model.SerializeToString()

    @cached_property
    def _exact(self) -> Any:
        model = without_saturation(onnx.load_model_from_string(self._model))
        # Its optimisations change the results of quantized models.
        return _session(model.SerializeToString(), optimized=False)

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
        with running(self.name):
            names = [output.name for output in self._exact.get_outputs()]
            return dict(zip(names, self._exact.run(None, {**feed, **self._fixed}), strict=True))

    def time(self, feed: Feed, seconds: float) -> float:
        with running(self.name):
            return _time(self._fast, {**feed, **self._fixed}, seconds)

    def overhead(self, seconds: float) -> float:
        return _time(self._empty, {"x": np.zeros(1, np.float32)}, seconds)


def _session(model: bytes, optimized: bool) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        # onnx stamps every file with its own IR version, which is often ahead of onnxruntime's.
        if not (newest := re.search(r"max supported IR version: (\d+)", str(error))):
            raise
    older = onnx.load_model_from_string(model)
    older.ir_version = int(newest[1])
    return ort.InferenceSession(older.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _time(session: Any, feed: Feed, seconds: float) -> float:
    """With inputs and outputs bound beforehand, which is onnxruntime's fastest way."""
    binding, results = session.io_binding(), session.run(None, feed)
    for name, value in feed.items():
        binding.bind_cpu_input(name, value)
    for output, value in zip(session.get_outputs(), results, strict=True):
        binding.bind_ortvalue_output(output.name, ort.OrtValue.ortvalue_from_numpy(value))
    return fastest_call_ns(partial(session.run_with_iobinding, binding), seconds)
