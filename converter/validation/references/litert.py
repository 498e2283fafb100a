"""LiteRT as the reference for float TFLite models, and as the peer that all of them are timed beside."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from converter.execution.timing import fastest_call_ns
from converter.validation.references.base import Feed
from converter.validation.references.ports import Ports, running
from converter.validation.references.tflite_file import File, empty_model
from midlevel_tosa.ir import Array

_KERNELS = {
    "AUTO": "XNNPACK",
    "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "its own kernels",
    "BUILTIN_REF": "reference kernels",
}
XNNPACK, BUILTIN, PLAIN = _KERNELS
_TRIAL = """
import sys, numpy
from ai_edge_litert.interpreter import Interpreter, OpResolverType
interpreter = Interpreter(model_content=sys.stdin.buffer.read(), experimental_op_resolver_type=OpResolverType.{})
interpreter.allocate_tensors()
for port in interpreter.get_input_details():
    interpreter.set_tensor(port["index"], numpy.ones(port["shape"], port["dtype"]))
interpreter.invoke()
"""


class LiteRT:
    def __init__(self, file: File, ports: Ports, kernels: str) -> None:
        self.name = f"LiteRT {version('ai-edge-litert')} with {_KERNELS[kernels]}"
        self.notes: list[str] = []
        self.rounding: str | None = None
        self._file, self._ports, self._kernels = file, ports, kernels
        self.reset()

    def objection(self) -> str | None:
        return self._file.objection(_TRIAL.format(self._kernels))

    def reset(self) -> None:
        """LiteRT's own reset leaves resource variables as they are."""
        self._interpreter: Any = None

    def call(self, feed: Feed) -> dict[str, Array]:
        with running(self.name):
            interpreter = self._fed(feed)
            interpreter.invoke()
            outputs = [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
        return self._ports.results(outputs)

    def time(self, feed: Feed, seconds: float) -> float:
        with running(self.name):
            return fastest_call_ns(self._fed(feed).invoke, seconds)

    def overhead(self, seconds: float) -> float:
        with running(self.name):
            return fastest_call_ns(prepared(empty_model(), [np.zeros(1, np.float32)], self._kernels).invoke, seconds)

    def _fed(self, feed: Feed) -> Any:
        inputs = self._ports.arguments(feed)
        if self._interpreter is None:
            self._interpreter = prepared(self._file, inputs, self._kernels)
        _set_inputs(self._interpreter, inputs)
        return self._interpreter


def prepared(file: File, inputs: Sequence[Array], kernels: str) -> Any:
    """A fresh interpreter that holds these inputs."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    resolver = OpResolverType[kernels]
    interpreter = Interpreter(model_content=file.content, num_threads=1, experimental_op_resolver_type=resolver)
    for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
        if tuple(port["shape"]) != value.shape:
            interpreter.resize_tensor_input(port["index"], value.shape)
    interpreter.allocate_tensors()
    _set_inputs(interpreter, inputs)
    return interpreter


def _set_inputs(interpreter: Any, inputs: Sequence[Array]) -> None:
    for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], value)
