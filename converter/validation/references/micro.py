"""TFLite Micro as the reference for integer TFLite models."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from converter.execution.timing import fastest_call_ns
from converter.validation.references import litert
from converter.validation.references.base import Feed
from converter.validation.references.ports import Ports, running
from converter.validation.references.tflite_file import File
from frontends.third_party import optional
from midlevel_tosa.ir import Array

_MODULE = "tflite_micro.python.tflite_micro.runtime"
_ARENA_BYTES = 1 << 28  # only the pages that it touches cost memory
_TRIAL = f"""
import sys, numpy, {_MODULE} as runtime
interpreter = runtime.Interpreter.from_bytes(sys.stdin.buffer.read(), arena_size={_ARENA_BYTES})
for index in range(int(sys.argv[1])):
    port = interpreter.get_input_details(index)
    interpreter.set_input(numpy.ones(port["shape"], port["dtype"]), index)
interpreter.invoke()
"""


class Micro:
    rounding: str | None = None

    def __init__(self, file: File, ports: Ports) -> None:
        self._runtime = optional(_MODULE, "tflite-micro", "checking an integer TFLite model")
        self.name, self.notes = f"tflite-micro {version('tflite-micro')}", list[str]()
        self._file, self._ports = file, ports
        self.reset()

    def objection(self) -> str | None:
        return self._file.objection(_TRIAL)

    def reset(self) -> None:
        self._interpreter: Any = None

    def call(self, feed: Feed) -> dict[str, Array]:
        inputs = self._ports.arguments(feed)
        with running(self.name):
            if self._interpreter is None:
                self._interpreter = self._runtime.Interpreter.from_bytes(self._sized(inputs), arena_size=_ARENA_BYTES)
            for index, value in enumerate(inputs):
                self._interpreter.set_input(value, index)
            self._interpreter.invoke()
            return self._ports.results([self._interpreter.get_output(i).copy() for i in range(self._file.output_count)])

    def time(self, feed: Feed, seconds: float) -> float:
        self.call(feed)
        return fastest_call_ns(self._interpreter.invoke, seconds)

    def overhead(self, seconds: float) -> float:
        return fastest_call_ns(lambda: None, seconds)

    def _sized(self, inputs: Sequence[Array]) -> bytes:
        """It takes every shape from the file, so for another length LiteRT works them out and they are written in."""
        if all(tuple(port.shape) == value.shape for port, value in zip(self._file.inputs(), inputs, strict=True)):
            return self._file.content
        interpreter = litert.prepared(self._file, inputs, litert.BUILTIN)
        interpreter.invoke()
        return self._file.reshaped({x["index"]: x["shape"] for x in interpreter.get_tensor_details()}).content
