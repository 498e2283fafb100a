"""Runs the compiled code on the user's data."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from converter.artifacts.bundle import Bundle, naming_file
from converter.artifacts.files import write_all
from converter.execution import recordings
from converter.execution.blocks import BlockRunner, block_frames
from converter.execution.loaded import Outputs, present
from converter.execution.runners import Runner, back_ends, runners_for
from converter.execution.signals import Fitted, Inputs, real_values, sound_axes
from converter.execution.streams import fitted, source_axis
from converter.options import UsageError
from converter.pipeline import Compiled
from midlevel_tosa.dims import Length
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.model import port_index
from reactive.machine import StepPort
from reactive.streaming import Mode

SUFFIXES = (".npy", ".npz", ".wav")


@dataclass(frozen=True)
class RunResult:
    """Each output's values, end to end along its time axis, or else stacked on a new first axis.

    With several streams, one more axis in front counts them.
    """

    outputs: dict[str, Array]
    notes: list[str]
    back_end: str
    _ports: Sequence[StepPort]
    _data: Fitted
    _sound_length: int  # samples that went in, padding included
    _per_tick: dict[str, float]

    @property
    def ticks(self) -> int:
        return sum(map(len, self._data.streams))

    def save(
        self, path: str | os.PathLike[str], *, only: str | Sequence[str] | None = None, rate: int | None = None
    ) -> Path:
        """Writes a .npz of all outputs, or a .npy or .wav of one. `only` chooses, and `rate` is a WAV file's."""
        path, listed = Path(path), ", ".join(map(repr, self.outputs))
        suffix = suffix_of(path)
        outputs = self.outputs
        if only is not None:
            ports = [port.port for port in self._ports]
            found = {name: port_index(ports, name) for name in ([only] if isinstance(only, str) else only)}
            for name in (name for name, index in found.items() if index is None):
                raise UsageError(f"--only {name!r} names no output. The outputs are {listed}.")
            outputs = dict(item for index, item in enumerate(outputs.items()) if index in found.values())
        if suffix == ".npz":
            content = recordings.npz_bytes(outputs)
        elif len(outputs) != 1:
            raise UsageError(f"A {suffix} file holds one output. Write a .npz, or give --only one of {listed}.")
        else:
            ((name, array),) = outputs.items()
            content = recordings.npy_bytes(array) if suffix == ".npy" else recordings.wav_bytes(self._sound(name, rate))
        return write_all(path.parent, {path.name: content})[0]

    def to_json(self) -> dict[str, Any]:
        outputs = [{"name": name, "dtype": x.dtype.name, "shape": list(x.shape)} for name, x in self.outputs.items()]
        counts = {"streams": len(self._data.streams), "ticks": self.ticks}
        return {"back_end": self.back_end, **counts, "outputs": outputs, "notes": self.notes}

    def __str__(self) -> str:
        count = len(self._data.streams)
        streams = f" in {count} streams, each from reset" * (count > 1)
        head = f"Ran the {self.back_end} code for {self.ticks} tick{'s' * (self.ticks != 1)}{streams}."
        rows = [
            f"  {name!r} {x.dtype}{list(x.shape)}" + (f", from {x.min():.6g} to {x.max():.6g}" if x.size else "")
            for name, x in self.outputs.items()
        ]
        return "\n".join([head, *self.notes, *rows])

    def _sound(self, name: str, rate: int | None) -> recordings.Sound:
        port, source = next(port for port in self._ports if port.port.name == name), self._data.sound
        array = real_values(port, self.outputs[name])
        widths = (source.samples.shape[1] if source else 1, 1, 2)
        channels, order = next(((n, axes) for n in widths if (axes := sound_axes(port, n)) is not None), (1, None))
        if order is None or len(self._data.streams) > 1 or array.dtype.kind == "b":
            raise Refusal(
                f"the output {name!r} {array.dtype}{list(array.shape)} is not one sound", "Write a .npy file."
            )
        if array.dtype.kind in "iu":  # PCM
            limits = np.iinfo(array.dtype)
            half = (limits.max - limits.min + 1) / 2
            array = (array - (limits.min + half)) / half
        if not np.isfinite(array).all():
            raise Refusal(f"the output {name!r} holds NaN or infinity", "Write a .npy file.")
        order = order if port.time_axis is not None else [0, *(axis + 1 for axis in order)]
        samples = array.transpose(order).reshape(-1, channels)
        if source is None:
            if rate is None:
                raise UsageError("No input is a WAV file, so the sample rate is unknown: give --rate.")
            return recordings.Sound(samples, rate)
        if len(samples) == self._sound_length:
            samples = samples[: len(source.samples)]
        # A model that gives more or fewer samples than it takes has changed the rate.
        ratio = self._per_tick[name] / channels * self.ticks / self._sound_length
        return recordings.Sound(samples, rate or max(1, round(source.rate * ratio)), source.encoding)


def _values_per_tick(compiled: Compiled, port: StepPort) -> float:
    """The mean in a long stream. A step may not fill a buffer of several frames, so the source model tells."""
    plan, axis, shape = compiled.streamed.plan, source_axis(compiled, port), port.type.static_shape
    if axis is not None and shape[axis] > 1:
        index = [output.name for output in compiled.model.outputs].index(port.port.name)
        length, scale = compiled.model.graph.results[index].shape[axis], port.type.size / shape[axis]
        if isinstance(length, Length) and plan.mode == Mode.UNBOUNDED:
            return float(length.rate) * compiled.machine.pacing.frames * scale
        if isinstance(length, int) and plan.window:
            return length / (plan.hop or plan.window) * compiled.machine.pacing.frames * scale
    return port.type.size / (port.period or 1)


def suffix_of(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"The name of the output file, {path}, must end in .npy, .npz or .wav.")
    return path.suffix.lower()


def run(conversion: Bundle, inputs: Inputs, *, dequantize: bool = False) -> RunResult:
    """Resets, steps through the data and flushes, with the first back end. It needs no source runtime.

    inputs: an array or a file for the only input, a .npz file, or {input: array or file}.
    dequantize: gives quantized outputs as the real values that they stand for.
    """
    compiled = conversion.compiled
    ports, plan = compiled.machine.outputs, compiled.streamed.plan
    options = replace(conversion.options, emit=tuple(back_ends(conversion).values())[:1], self_test=False)
    with naming_file(conversion.source):
        data = fitted(compiled, inputs)
        if frames := block_frames(conversion, data.streams):
            runner: Runner = BlockRunner(conversion, next(iter(back_ends(conversion))), frames)
        else:
            (runner,) = runners_for(replace(conversion, options=options))
        runs = runner.run(data.streams)
        outputs = {port.port.name: _gathered(port, index, runs) for index, port in enumerate(ports)}
    if dequantize:
        outputs = {port.port.name: real_values(port, outputs[port.port.name]) for port in ports}
    notes = data.notes + [
        f"The data is too short for {name!r} to be given." for name, x in outputs.items() if not x.size
    ]
    if plan.mode == Mode.WINDOWS and (
        left := len(data.streams[0]) * compiled.machine.pacing.frames % (plan.window or 1)
    ):
        notes.append(f"The last {left} frame(s) do not complete a window of {plan.window}.")
    if frames:
        notes.append(f"For speed, it took {frames:,} frames in a call. --frames-per-step 1 prevents that.")
    length = len(data.sound.samples) + data.padding if data.sound else 0
    per_tick = {port.port.name: _values_per_tick(compiled, port) for port in ports}
    return RunResult(outputs, notes, runner.name, ports, data, length, per_tick)


def _gathered(port: StepPort, index: int, runs: Sequence[Sequence[Outputs]]) -> Array:
    streams = [port.joined(present(ticks, index)) for ticks in runs]
    if len({stream.shape for stream in streams}) > 1:
        raise Refusal(f"the streams give {port.port.name!r} different lengths", "Run them one at a time.")
    return streams[0] if len(streams) == 1 else np.stack(streams)
