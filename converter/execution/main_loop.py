"""The input, output and tick functions that drive NAME_run from Python."""

import ctypes
from collections.abc import Sequence

import numpy as np

from midlevel_tosa.ir import Array
from reactive.machine import StepPort

_POINTER = ctypes.c_void_p
_ON_INPUT = ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_int, _POINTER)
_ON_OUTPUT = ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_int, _POINTER, ctypes.c_uint32)
_ON_TICK = ctypes.CFUNCTYPE(ctypes.c_int32, _POINTER)


class MainLoop:
    """Feeds contiguous arrays step by step, notes the outputs, and stops the loop after the last step."""

    def __init__(self, steps: Sequence[Sequence[Array]], ports: Sequence[StepPort]) -> None:
        self._steps, self._ports, self._done = steps, ports, 0
        self._outputs: list[list[Array | None]] = [[None] * len(ports) for _ in steps]
        self.callbacks = _ON_INPUT(self._input), _ON_OUTPUT(self._output), _ON_TICK(self._tick)

    def finish(self) -> list[list[Array | None]]:
        if self._done != len(self._steps):
            raise RuntimeError(f"the main loop stopped after {self._done} of {len(self._steps)} steps")
        return self._outputs

    def _input(self, context: None, index: int, data: int) -> None:
        array = self._steps[self._done][index]
        ctypes.memmove(data, array.ctypes.data, array.nbytes)

    def _output(self, context: None, index: int, data: int, frames: int) -> None:
        type, axis = self._ports[index].type, self._ports[index].time_axis
        array = np.frombuffer(ctypes.string_at(data, type.nbytes), type.dtype).reshape(type.static_shape)
        self._outputs[self._done][index] = array.copy() if axis is None else array.take(range(frames), axis)

    def _tick(self, context: None) -> bool:
        self._done += 1
        return self._done < len(self._steps)
