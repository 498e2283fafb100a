"""Calls compiled code in this process, on NumPy arrays."""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from codegen import targets
from codegen.targets.description import Target
from converter.execution.linking import Linked
from converter.execution.main_loop import MainLoop
from converter.execution.snapshots import Snapshot, StateMemory
from converter.pipeline import Compiled
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from reactive.machine import StepPort

ERROR_BIT = 31
POISON = 0xFF  # as a float it is NaN, so a read of something never written shows in the results

Outputs = list[Array | None]
"""One entry per output. None stands for an output that is absent on this tick."""


class DeviceError(Refusal):
    """OpenCL reported an error."""


class OutOfPositions(Refusal):
    def __init__(self, frames: int) -> None:
        problem = f"the stream is longer than the {frames:,} frames for which the model has positions"
        super().__init__(problem, "Reset the model, or split the data into shorter streams.")


class Library(Protocol):
    """Machine code, which stays mapped as long as this object lives."""

    def address(self, symbol: str, /) -> int: ...


def _close(close: Any, state: Array, *kept_until_now: object) -> None:
    close(state.ctypes.data)


class LoadedModel:
    """One stream through a compiled model."""

    def __init__(self, name: str, compiled: Compiled, library: Library, linked: Linked | None = None) -> None:
        self.inputs, self.outputs = compiled.machine.inputs, compiled.machine.outputs
        self._library, self._linked = library, linked or Linked(compiled.program, ())
        self._state, self._scratch = _memory(compiled.program.state_bytes), _memory(compiled.program.scratch_bytes)
        self._max_frames = compiled.program.max_frames
        self._saver = StateMemory(compiled.program, self._state)
        self._buffers = [np.empty(port.type.static_shape, port.type.dtype) for port in self.outputs]
        self._context = [self._state.ctypes.data, self._scratch.ctypes.data]
        self._destinations = [buffer.ctypes.data for buffer in self._buffers]

        def function(suffix: str, result: Any, *arguments: Any) -> Any:
            return ctypes.CFUNCTYPE(result, *arguments)(library.address(f"{name}_{suffix}"))

        pointer, word = ctypes.c_void_p, ctypes.c_uint32
        self._reset = function("reset", None, pointer)
        self._step = function("step", word, *[pointer] * (2 + len(self.inputs) + len(self.outputs)))
        self._flush = function("flush", word, *[pointer] * (2 + len(self.outputs)))
        self._frames = function("frames", word, pointer, ctypes.c_int)
        self.has_main_loop = compiled.program.has_main_loop
        self._run = function("run", None, *[pointer] * 6) if self.has_main_loop else None
        self._log: Callable[[], bytes] = bytes
        if compiled.program.runtime_field:
            runtime = _memory(function("runtime_bytes", word)())
            if compiled.program.offloads:
                self._log = partial(function("log", ctypes.c_char_p, pointer), runtime.ctypes.data)
            if error := function("open", ctypes.c_int, pointer, pointer)(self._context[0], runtime.ctypes.data):
                self._raise_device_error(f"{name}_open")
                raise Refusal(f"{name}_open failed with the error {error}", "Check the system's limits.")
            weakref.finalize(self, _close, function("close", None, pointer), self._state, runtime, library)
        self.reset()

    def reset(self) -> None:
        """Starts a new stream."""
        self._reset(self._context[0])
        self._ended = False

    def snapshot(self) -> Snapshot:
        """The stream so far, at the cost of one copy of the state."""
        return self._saver.save(self._ended)

    def restore(self, snapshot: Snapshot) -> None:
        """Continues from a snapshot of this model, which another `load` or another process may have taken."""
        self._saver.restore(snapshot)
        self._ended = snapshot.ended

    def step(self, *inputs: ArrayLike) -> Outputs:
        """One tick. Each input has its port's shape and element type; the time axis may be left out."""
        arrays = self._validated(inputs)
        return self._collect(self._step(*self._context, *[array.ctypes.data for array in arrays], *self._destinations))

    def run(self, steps: Sequence[Sequence[ArrayLike]]) -> list[Outputs]:
        """The outputs for each step's inputs, through the main loop of `style="automaton"`."""
        if not self._run:
            raise RuntimeError('run() needs the main loop: convert with style="automaton"')
        loop = MainLoop([self._validated(inputs) for inputs in steps], self.outputs)
        if steps:
            self._run(*self._context, *loop.callbacks, None)
        self._linked.raise_errors()
        return loop.finish()

    def _validated(self, inputs: Sequence[ArrayLike]) -> list[Array]:
        if self._ended:
            raise RuntimeError("flush() ended the stream: call reset() before the next step()")
        if len(inputs) != len(self.inputs):
            names = ", ".join(repr(port.port.name) for port in self.inputs)
            raise TypeError(f"step() takes {len(self.inputs)} input(s) ({names}), but got {len(inputs)}")
        return [validated(port, value) for port, value in zip(self.inputs, inputs, strict=True)]

    def flush(self) -> list[Outputs]:
        """Ends the stream, and returns the outputs of each tick that was still to come."""
        self._ended, ticks = True, []
        while present := self._flush(*self._context, *self._destinations):
            ticks.append(self._collect(present))
        self._linked.raise_errors()
        return ticks

    def poison(self) -> None:
        """Overwrites all that the code must not rely on from one call to the next."""
        for buffer in (self._scratch, *self._buffers):
            buffer.reshape(-1).view(np.uint8).fill(POISON)

    def step_call(self) -> tuple[int, list[int], list[int]]:
        """For native callers, the addresses of NAME_step, of the arguments before its inputs, and of those after."""
        return ctypes.cast(self._step, ctypes.c_void_p).value or 0, self._context, self._destinations

    def _collect(self, present: int) -> Outputs:
        self._linked.raise_errors()
        if present >> ERROR_BIT:
            self._raise_device_error("the step")
            if self._max_frames:
                raise OutOfPositions(self._max_frames)
            raise RuntimeError("the compiled model reported an error")
        return [self._output(index) if present >> index & 1 else None for index in range(len(self.outputs))]

    def _raise_device_error(self, where: str) -> None:
        if log := self._log().decode(errors="replace").strip():
            remedy = "Check the kernel, its work sizes, and that an OpenCL driver is installed: see docs/opencl.md."
            raise DeviceError(f"{where} failed: {log}", remedy)

    def _output(self, index: int) -> Array:
        buffer, axis = self._buffers[index], self.outputs[index].time_axis
        if axis is not None:
            buffer = buffer[(slice(None),) * axis + (slice(self._frames(self._context[0], index)),)]
        return buffer.copy()


def require_runnable(target: Target) -> None:
    """Refuses code that would crash this process with an illegal instruction."""
    host = targets.resolve("host")
    if target.triple != host.triple or not set(target.cflags) <= set(host.cflags):
        raise Refusal(f"this machine cannot run code for {target.name}", "Use --target host or --target generic.")


def _memory(size: int) -> Array:
    """At least `size` bytes, aligned to 8."""
    memory = np.empty(size // 8 + 1, np.uint64).view(np.uint8)
    memory.fill(POISON)
    return memory


def validated(port: StepPort, value: ArrayLike) -> Array:
    array, name, shape, axis = np.asarray(value), port.port.name, port.type.static_shape, port.time_axis
    if array.dtype != port.type.dtype:
        raise TypeError(f"the input {name!r} takes {port.type.dtype}, not {array.dtype}")
    one_frame = axis is not None and shape[axis] == 1 and array.shape == shape[:axis] + shape[axis + 1 :]
    if array.shape != shape and not one_frame:
        raise ValueError(f"the input {name!r} takes the shape {list(shape)} on each step, not {list(array.shape)}")
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy(order="C")
