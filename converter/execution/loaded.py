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
from reactive.lus.ports import frames_in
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
        self._most_frames, self._no_step_frames = compiled.program.max_step_frames, _why_no_step_frames(compiled)
        if self._most_frames:
            ports = [pointer] * (len(self.inputs) + len(self.outputs))
            self._step_frames = function("step_frames", word, pointer, pointer, ctypes.c_int, *ports)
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

    def step_frames(self, *inputs: ArrayLike) -> Outputs:
        """Any number of frames, along each input's time axis. More than a step takes are cut into several calls.

        Each output's frames come end to end. The values of one without a time axis are stacked on a new first axis.
        """
        if self._no_step_frames:
            raise RuntimeError(f"this model has no step_frames(): {self._no_step_frames}")
        self._require_open(inputs, "step_frames")
        pairs = [(port, _frames_of(port, value)) for port, value in zip(self.inputs, inputs, strict=True)]
        size, call = (self._most_frames, self.short_step) if self._most_frames else (1, self.step)
        starts = range(0, frames_in(self.inputs, [array for _, array in pairs]), size)
        calls = [call(*(port.cut(array, start, start + size) for port, array in pairs)) for start in starts]
        given = (present(calls, index) for index in range(len(self.outputs)))
        return [port.joined(parts) if parts else None for port, parts in zip(self.outputs, given, strict=True)]

    def short_step(self, *inputs: Array) -> Outputs:
        """One call of NAME_step_frames, on no more frames than a step takes. The outputs are as those of `step`."""
        arrays = [padded(port, array) for port, array in zip(self.inputs, inputs, strict=True)]
        count, sources = frames_in(self.inputs, inputs), [array.ctypes.data for array in arrays]
        return self._collect(self._step_frames(*self._context, count, *sources, *self._destinations))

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
        self._require_open(inputs, "step")
        return [validated(port, value) for port, value in zip(self.inputs, inputs, strict=True)]

    def _require_open(self, inputs: Sequence[ArrayLike], method: str) -> None:
        if self._ended:
            raise RuntimeError(f"flush() ended the stream: call reset() before the next {method}()")
        if len(inputs) != len(self.inputs):
            names = ", ".join(repr(port.port.name) for port in self.inputs)
            raise TypeError(f"{method}() takes {len(self.inputs)} input(s) ({names}), but got {len(inputs)}")

    def flush(self) -> list[Outputs]:
        """Ends the stream, and returns the outputs of each tick that was still to come."""
        self._ended, ticks = True, []
        while bits := self._flush(*self._context, *self._destinations):
            ticks.append(self._collect(bits))
        self._linked.raise_errors()
        return ticks

    def poison(self) -> None:
        """Overwrites all that the code must not rely on from one call to the next."""
        for buffer in (self._scratch, *self._buffers):
            buffer.reshape(-1).view(np.uint8).fill(POISON)

    def step_call(self) -> tuple[int, list[int], list[int]]:
        """For native callers, the addresses of NAME_step, of the arguments before its inputs, and of those after."""
        return ctypes.cast(self._step, ctypes.c_void_p).value or 0, self._context, self._destinations

    def _collect(self, bits: int) -> Outputs:
        self._linked.raise_errors()
        if bits >> ERROR_BIT:
            self._raise_device_error("the step")
            if self._max_frames:
                raise OutOfPositions(self._max_frames)
            raise RuntimeError("the compiled model reported an error")
        return [self._output(index) if bits >> index & 1 else None for index in range(len(self.outputs))]

    def _raise_device_error(self, where: str) -> None:
        if log := self._log().decode(errors="replace").strip():
            remedy = "Check the kernel, its work sizes, and that an OpenCL driver is installed: see docs/opencl.md."
            raise DeviceError(f"{where} failed: {log}", remedy)

    def _output(self, index: int) -> Array:
        buffer, axis = self._buffers[index], self.outputs[index].time_axis
        if axis is not None:
            buffer = buffer[(slice(None),) * axis + (slice(self._frames(self._context[0], index)),)]
        return buffer.copy()


def present(ticks: Sequence[Outputs], index: int) -> list[Array]:
    return [value for outputs in ticks if (value := outputs[index]) is not None]


def _why_no_step_frames(compiled: Compiled) -> str:
    """Empty if a stream can be cut anywhere. Steps of one frame can do that without NAME_step_frames."""
    machine, window = compiled.machine, compiled.streamed.plan.window
    lengths = {port.type.shape[port.time_axis] for port in machine.inputs if port.time_axis is not None}
    if lengths == {1} or (lengths and compiled.program.max_step_frames):
        return ""
    if machine.pacing.frames == 1 or not lengths:
        return "its step does not take the frames of a stream one by one"
    if machine.pacing.any_count:
        return "--max-latency and --style automaton take only whole steps"
    if window:
        return f"after a shorter call, a step could overflow an output's port. Use frames_per_step={window}"
    return "its .lus file does not say `any_count`, so the outputs' ports may hold only whole steps"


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


def _frames_of(port: StepPort, value: ArrayLike) -> Array:
    """As `validated`, with any length along the time axis, and in any layout."""
    array, name, shape, axis = np.asarray(value), port.port.name, port.type.static_shape, port.time_axis
    if axis is None or array.dtype != port.type.dtype:
        return validated(port, array)
    if array.ndim != len(shape) or array.shape != (*shape[:axis], array.shape[axis], *shape[axis + 1 :]):
        wanted = ", ".join(map(str, (*shape[:axis], "T", *shape[axis + 1 :])))
        raise ValueError(f"the input {name!r} takes the shape [{wanted}] for T frames, not {list(array.shape)}")
    return array


def is_short(ports: Sequence[StepPort], inputs: Sequence[Array]) -> bool:
    """Whether these are fewer frames than a step takes."""
    return any(
        port.time_axis is not None and np.size(x) < port.type.size for port, x in zip(ports, inputs, strict=True)
    )


def padded(port: StepPort, frames: Array) -> Array:
    """A step's input that starts with these frames. The rest is poison."""
    if port.time_axis is None or frames.size >= port.type.size:
        return validated(port, frames)
    array = _memory(port.type.nbytes)[: port.type.nbytes].view(port.type.dtype).reshape(port.type.static_shape)
    port.cut(array, 0, frames.shape[port.time_axis])[...] = _frames_of(port, frames)
    return array
