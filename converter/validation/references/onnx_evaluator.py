"""ONNX's own NumPy evaluator, as a second opinion on what a model computes. It shares no code with onnxruntime."""

import warnings
from collections.abc import Collection
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
from onnx import helper

from converter.execution.timing import fastest_call_ns
from converter.options import Options
from converter.pipeline import Source
from converter.validation.references.base import Feed
from converter.validation.references.onnx_source import fixed_inputs, opened, quantizes_activations
from converter.validation.references.ports import running
from midlevel_tosa.ir import Array

_ROUNDING = "ONNX's evaluator requantizes in float, where the code uses integers, so some values round the other way."


class OnnxEvaluator:
    name = f"the reference evaluator of onnx {onnx.__version__}"

    def __init__(self, source: Source, options: Options, dropped: Collection[str] = ()) -> None:
        self._model = opened(source, dropped)
        self._fixed = fixed_inputs(self._model, options)
        self.notes: list[str] = []
        self.rounding = _ROUNDING if quantizes_activations(self._model) else None

    @cached_property
    def _evaluator(self) -> Any:
        return _evaluator(self._model)

    def reset(self) -> None:
        """An ONNX model keeps nothing between calls."""

    def call(self, feed: Feed) -> dict[str, Array]:
        with running(self.name), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            results = self._evaluator.run(None, {**feed, **self._fixed})
            return {port.name: np.asarray(x) for port, x in zip(self._model.graph.output, results, strict=True)}

    def time(self, feed: Feed, seconds: float) -> float:
        return fastest_call_ns(partial(self.call, feed), seconds)

    def overhead(self, seconds: float) -> float:
        x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
        empty = helper.make_model(helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "empty", [x], [y]))
        return fastest_call_ns(partial(_evaluator(empty).run, None, {"x": np.zeros(1, np.float32)}), seconds)


def _evaluator(model: onnx.ModelProto) -> Any:
    from onnx.reference import ReferenceEvaluator  # it is slow to import, and seldom needed

    return ReferenceEvaluator(model)
