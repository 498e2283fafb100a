"""Fits the user's data to a model's inputs, and cuts it into ticks."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from converter.execution import recordings
from converter.execution.recordings import Sound
from converter.execution.runners import Stream
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array
from midlevel_tosa.model import Port, port_index
from reactive.machine import StepPort

Inputs: TypeAlias = Array | str | os.PathLike[str] | Mapping[str, Any] | tuple[Any, ...]
"""An array or a file for a model's only input, a .npz file, {input: array or file}, or a tuple of such."""


@dataclass(frozen=True)
class Fitted:
    """Each stream starts from reset. `sound` is the first WAV file, and `padding` the samples added to it."""

    streams: list[Stream]
    notes: list[str]
    sound: Sound | None = None
    padding: int = 0


@dataclass(frozen=True)
class Steps(Sequence[Sequence[Array]]):
    """A stream that keeps each input as one array, [steps, *one step's shape]. A sound has millions of steps."""

    columns: list[Array]

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: int | slice) -> Any:
        parts = [x[index, ...] for x in self.columns]
        return Steps(parts) if isinstance(index, slice) else parts


def fit(ports: Sequence[StepPort], inputs: Inputs, window: int | None, by_frame: bool) -> Fitted:
    """A sound is padded with silence to whole steps, and to whole windows of `window` frames."""
    full, fitted = arranged(ports, inputs, window, by_frame)
    fitted.streams.extend(Steps(list(columns)) for columns in zip(*full, strict=True))
    return fitted


def arranged(
    ports: Sequence[StepPort], inputs: Inputs, window: int | None, by_frame: bool
) -> tuple[list[Array], Fitted]:
    """Each input as [streams, ticks, *one step's shape], and all that `fit` gives but the streams."""
    given, notes = _by_name([port.port for port in ports], inputs), list[str]()
    arrays, first, padding = [], None, 0
    for port in ports:
        data = given[port.port.name]
        if isinstance(data, Sound):
            if first and first.rate != data.rate:
                raise Refusal(f"the sounds have {first.rate} and {data.rate} samples a second", "Resample one of them.")
            array, added = _framed(port, data, window, notes)
            first, padding = (first, padding) if first else (data, added)
        else:
            array = _ticks(port, data)
        arrays.append(_typed(port, array, notes))

    # In a stream of frames, an input without a time axis is a setting: it has a value for each stream, not each tick.
    if by_frame:
        arrays = [x.swapaxes(0, 1) if p.time_axis is None else x for p, x in zip(ports, arrays, strict=True)]
    streams, ticks = (max(array.shape[axis] for array in arrays) for axis in (0, 1))
    for port, array in zip(ports, arrays, strict=True):
        is_held = port.time_axis is None and array.shape[1] == 1
        if array.shape[0] not in (1, streams) or not (is_held or array.shape[1] == ticks):
            problem = f"the data for {port.port.name!r} makes {array.shape[0]} stream(s) of {array.shape[1]} step(s)"
            raise Refusal(f"{problem}, and another input's {streams} of {ticks}", "Give all inputs the same length.")
    full = [np.broadcast_to(array, (streams, ticks, *array.shape[2:])) for array in arrays]
    return full, Fitted([], notes, first, padding)


def named(names: Sequence[str], text: str) -> str | dict[str, str]:
    """FILE or INPUT=FILE. Both a name and a path may hold "=", so the model's names and the files that exist decide."""
    if "=" not in text or os.path.exists(text):
        return text
    fitting = (name for name in names if text.startswith(f"{name}="))
    name = max(fitting, key=len, default=text.partition("=")[0])
    return {name: text[len(name) + 1 :]}


def real_values(port: StepPort, array: Array) -> Array:
    """What a quantized port's integers stand for. Other ports' values stay as they are."""
    if port.port.scale is None or array.dtype.kind == "f":
        return array
    return np.asarray((array.astype(np.float64) - (port.port.zero_point or 0)) * port.port.scale, np.float32)


def rounded_stream(ports: Sequence[StepPort], stream: Stream) -> Stream:
    """With real values for quantized ports rounded and clipped."""

    def rounded(port: StepPort, x: Array) -> Array:
        return x if x.dtype == port.type.dtype else _typed(port, x, []).reshape(x.shape)

    return [list(map(rounded, ports, tick)) for tick in stream]


def _by_name(ports: list[Port], inputs: Inputs) -> dict[str, Array | Sound]:
    """The data may call an input by its name in the signature."""
    found: dict[str, Array | Sound] = {}
    names, listed = [port.name for port in ports], ", ".join(repr(port.label) for port in ports) or "none"
    remedy = f"The inputs are {listed}. Name each with --input NAME=FILE, or as a key of a .npz file."
    for part in inputs if isinstance(inputs, tuple) else (inputs,):
        data = _loaded(part)
        if not isinstance(data, Mapping):
            if len(names) != 1:
                raise Refusal(f"the model has {len(names)} inputs, and the data does not say which it is for", remedy)
            data = {names[0]: data}
        elif len(data) == len(names) == 1 and not isinstance(part, Mapping):  # whatever np.savez called it
            data = dict(zip(names, data.values(), strict=True))
        for name, item in data.items():
            if (index := port_index(ports, name)) is None or names[index] in found:
                raise Refusal(f"{name!r} is {'not an input of the step' if index is None else 'given twice'}", remedy)
            value = _loaded(item)
            if isinstance(value, Mapping):
                keys = [key for key in ports[index].names if key in value]
                if not keys and len(value) != 1:
                    raise Refusal(f"{item} holds {', '.join(map(repr, value)) or 'nothing'}, but no {name!r}", remedy)
                value = value[next(iter(keys or value))]
            found[names[index]] = value
    if missing := [name for name in names if name not in found]:
        raise Refusal(f"there is no data for {', '.join(map(repr, missing))}", remedy)
    if not names:
        raise Refusal("the model has no input to give data to", "Step it from Python, with load().")
    return found


def _loaded(item: Any) -> Any:
    if isinstance(item, str | os.PathLike):
        return recordings.read(Path(item))
    return item if isinstance(item, Mapping | Sound) else np.asarray(item)


def _ticks(port: StepPort, array: Array) -> Array:
    """As [streams, ticks, *one step's shape]. Axes of length 1 may be left out, but no axis is ever moved."""
    shape, axis, name = port.type.static_shape, port.time_axis, port.port.name
    if not array.size:
        raise Refusal(f"the data for {name!r} is empty", "Give at least one step's worth.")
    if axis is None:
        if _long(array.shape) == _long(shape) or _long(array.shape[1:]) == _long(shape):
            return array.reshape(1, -1, *shape)
        wanted = f"{list(shape)}, or a stack of such along a first axis"
    else:
        before, step, after = shape[:axis], shape[axis], shape[axis + 1 :]
        for streams, rest in ((1, array.shape), (math.prod(array.shape[:1]), array.shape[1:])):
            length = math.prod(rest) // math.prod(before + after)
            whole = (*before, length, *after)
            if streams > 1 == length and rest != whole:
                break  # [50, 4] for [1, 4, T] is far more likely 50 frames than 50 streams of one frame
            if length and _long(rest) == _long(whole) and (len(rest) != len(whole) or rest == whole or streams > 1):
                if length % step:
                    problem = f"the data for {name!r} has {length} frames, and a step takes {step}"
                    raise Refusal(problem, "Cut or pad it to whole steps.")
                return np.moveaxis(array.reshape(streams, *before, length // step, step, *after), axis + 1, 1)
        wanted = f"[{', '.join(map(str, (*before, 'T', *after)))}] for T frames, or a stack of such along a first axis"
    hint = ", which looks transposed" * looks_transposed(port, array.shape)
    raise Refusal(f"the data for {name!r} has the shape {list(array.shape)}{hint}", f"Give {wanted}.")


def looks_transposed(port: StepPort, shape: Sequence[int]) -> bool:
    """For data that does not fit: whether it has the port's axes, beside one for time and one for a stack."""
    own = Counter(dim for axis, dim in enumerate(port.type.static_shape) if dim != 1 and axis != port.time_axis)
    given = Counter(_long(shape))
    return bool(own) and own <= given and (given - own).total() <= 1 + (port.time_axis is not None)


def _long(shape: Sequence[int]) -> list[int]:
    return [dim for dim in shape if dim != 1]


def _framed(port: StepPort, sound: Sound, window: int | None, notes: list[str]) -> tuple[Array, int]:
    """As [1, ticks, *one step's shape], and how many samples of silence that took."""
    shape, axis, name = port.type.static_shape, port.time_axis, port.port.name
    samples, (length, channels) = sound.samples, sound.samples.shape
    if not length:
        raise Refusal(f"the sound for {name!r} is empty", "Give at least one sample.")
    order = sound_axes(port, channels)
    if order is None:
        problem = f"a sound of {channels} channel(s) does not fit the input {name!r} {list(shape)}"
        raise Refusal(problem, "Match the model's channels; if it takes features, compute them and give a .npy file.")
    per_step, step = port.type.size // channels, 1 if axis is None else shape[axis]
    padding = -length % (per_step * math.lcm(step, window or 1) // step)
    note = f"{name!r} takes {per_step} sample(s) of the sound on each step, as they are, at {sound.rate} Hz."
    notes.append(note + f" {padding} of silence complete the last step or window." * bool(padding))
    if port.type.dtype.kind in "iu" and port.port.scale is None:  # such a port takes PCM
        limits = np.iinfo(port.type.dtype)
        half = (limits.max - limits.min + 1) / 2
        samples = np.clip(np.round(samples * half), -half, half - 1)
        samples = np.pad(samples, ((0, padding), (0, 0))) + (limits.min + half)
    else:
        samples = np.pad(samples, ((0, padding), (0, 0)))
    ticks = samples.reshape(-1, *(shape[index] for index in order))
    return ticks.transpose(0, *(1 + np.argsort(order)))[None], padding


def sound_axes(port: StepPort, channels: int) -> list[int] | None:
    """The port's axes in a WAV file's order: frames, a frame's samples, channels. None if it cannot hold a sound."""
    shape = port.type.static_shape
    frames = [] if port.time_axis is None else [port.time_axis]
    long = [axis for axis, dim in enumerate(shape) if dim != 1 and axis not in frames]
    last = [axis for axis in long if shape[axis] == channels][-1:]
    if (channels > 1 and not last) or len(long) - len(last) > 1:
        return None
    return [*frames, *(axis for axis in range(len(shape)) if axis not in frames + last), *last]


def _typed(port: StepPort, array: Array, notes: list[str]) -> Array:
    """Floats are real values, which a quantized port rounds and clips. Integers are taken as they are."""
    dtype, name, scale = port.type.dtype, port.port.name, port.port.scale
    if array.dtype.kind not in "biuf":
        raise Refusal(f"the data for {name!r} is of type {array.dtype}", "Give real numbers.")
    with np.errstate(over="ignore"):
        array = real_values(port, array).astype(dtype, copy=False) if dtype.kind == "f" else array
    if not np.isfinite(array).all():
        raise Refusal(f"the data for {name!r} holds NaN or infinity", "Replace those values.")
    if dtype.kind != "f":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if scale is not None and array.dtype.kind == "f":
            zero, steps = port.port.zero_point or 0, array.astype(np.float64) / scale
            array = np.trunc(steps + np.copysign(0.5, steps)) + zero  # ties go away from zero, as in TFLite
            clipped = np.count_nonzero((array < low) | (array > high))
            note = f"The data for {name!r} was quantized with scale {scale:.6g} and zero point {zero}."
            notes.append(note + f" {clipped} of {array.size} values were out of range, and clipped." * bool(clipped))
            array = np.clip(array, low, high)
        elif array.min().item() < low or array.max().item() > high or (array.astype(dtype) != array).any():
            remedy = f"Give whole numbers from {low} to {high}" + ", or real values as floats" * (scale is not None)
            raise Refusal(f"the {array.dtype} data for {name!r} does not fit {dtype}", f"{remedy}.")
    return np.ascontiguousarray(array, dtype)
