"""Loads a data set, and cuts each sample into the ticks of a compiled step."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from converter.execution.runners import Stream
from converter.execution.signals import looks_transposed
from converter.options import UsageError
from converter.pipeline import Compiled
from converter.zoo.labels import read_labels
from converter.zoo.manifest import Data
from converter.zoo.stored import hint
from midlevel_tosa.ir import Array
from midlevel_tosa.model import Port, port_index
from reactive.machine import StepPort
from reactive.streaming import Mode


@dataclass(frozen=True)
class Samples:
    streams: list[list[Stream]]
    """Each sample's blocks, as in a `Trial`."""
    labels: Array | None


def load_samples(compiled: Compiled, data: Data, file: Path, label_file: Path | None) -> Samples:
    arrays, ports = _arrays(file), compiled.machine.inputs
    columns = [_array(file, arrays, name) for name in _input_arrays(data, [p.port for p in ports], list(arrays))]
    count, labels = len(columns[0]), None
    if label_file and label_file.suffix.lower() != ".npy":
        labels = read_labels(label_file, data, count)
    elif label_file:
        labels = _array(label_file, _arrays(label_file), "")
    elif data.labels:
        labels = _array(file, arrays, data.labels)
    for other in [*columns, *([] if labels is None else [labels])]:
        if len(other) != count:
            raise UsageError(f"{file}: has {count} samples, but another input or the labels have {len(other)}.")
    # Spread evenly, because data sets are often sorted by label.
    kept = np.linspace(0, count - 1, min(count, data.limit or count)).round().astype(int)
    try:
        columns = [_typed(port, column[kept], data.divide_by) for port, column in zip(ports, columns, strict=True)]
        streams = [_blocks(compiled, list(sample)) for sample in zip(*columns, strict=True)]
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    return Samples(streams, None if labels is None else labels[kept])


def _arrays(path: Path) -> dict[str, Array]:
    """The one array of an .npy file has the empty name."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            return dict(loaded)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise UsageError(f"{path}: is not a whole .npy or .npz file of plain arrays. Save it with NumPy.") from None


def _array(path: Path, arrays: dict[str, Array], name: str) -> Array:
    if name not in arrays:
        remedy = "An .npy file has one array, with no name." if "" in arrays else hint(name, arrays)
        raise UsageError(f"{path}: has no array {name!r}. {remedy}")
    array = np.asarray(arrays[name])
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size or not np.isfinite(array).all():
        raise UsageError(f"{path}: the array {name!r} must hold finite numbers, with the samples on its first axis.")
    return array


def _input_arrays(data: Data, ports: list[Port], arrays: list[str]) -> list[str]:
    """An input may be called by its name in the signature."""
    inputs = [next((name for name in port.names if name in arrays), port.label) for port in ports]
    if isinstance(data.inputs, dict):
        for name, array in data.inputs.items():
            if (index := port_index(ports, name)) is None:
                raise UsageError(f"'data.inputs': the model has no input {name!r}. {hint(name, inputs)}")
            inputs[index] = array
        return inputs
    candidates = [data.inputs] if data.inputs else [name for name in arrays if name != data.labels]
    if len(inputs) == len(candidates) == 1:
        return candidates
    if not set(inputs) <= set(candidates):
        raise UsageError(f"Set 'data.inputs' to say which of the arrays {arrays} feed the inputs {inputs}.")
    return inputs


def _typed(port: StepPort, values: Array, divisor: float | None) -> Array:
    """Floats are real values. Integers for a quantized port are taken only where they cannot mean anything else."""
    dtype, scale = port.type.dtype, port.port.scale
    if divisor and (dtype.kind == "f" or scale):
        values = values / divisor
    if dtype.kind == "f" or values.dtype == dtype:
        return values.astype(dtype)
    if scale and values.dtype.kind == "f":
        steps = np.round(values.astype(np.float64) / scale) + (port.port.zero_point or 0)
        return np.asarray(np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)
    if scale or not np.array_equal(values.astype(dtype), values):
        remedy = "Save them as that type" + ", or set 'data.divide_by' to make real values of them" * bool(scale)
        raise UsageError(f"the input {port.port.name!r} takes {dtype}, and the samples are {values.dtype}. {remedy}.")
    return values.astype(dtype)


def _blocks(compiled: Compiled, sample: list[Array]) -> list[Stream]:
    ports, plan = compiled.machine.inputs, compiled.streamed.plan
    is_timed = any(port.time_axis is not None for port in ports)
    frames = [_frames(port, value, is_timed) for port, value in zip(ports, sample, strict=True)]
    held = [is_timed and port.time_axis is None for port in ports]
    count, *others = {len(values) for values, is_held in zip(frames, held, strict=True) if not is_held}
    if others:
        raise UsageError("the inputs of a sample must have the same number of frames.")
    ticks = [[values[0 if h else tick] for values, h in zip(frames, held, strict=True)] for tick in range(count)]
    if not is_timed:
        return [[tick] for tick in ticks]
    length = count * compiled.machine.pacing.frames
    if plan.window and (length < plan.window or (plan.mode == Mode.CONTINUOUS and length != plan.window)):
        raise UsageError(f"a sample has {length} frames, and the source model takes {plan.window}.")
    return [ticks]


def _frames(port: StepPort, value: Array, is_timed: bool) -> list[Array]:
    """Axes of length 1 may be left out or added, but no other is ever reshaped."""
    shape, axis = list(port.type.static_shape), port.time_axis
    count = max(1, value.size // max(1, int(np.prod(shape))))
    whole = [count, *shape] if axis is None else [*shape[:axis], shape[axis] * count, *shape[axis + 1 :]]
    if [dim for dim in whole if dim != 1] != list(value.squeeze().shape) or (is_timed and axis is None and count > 1):
        along = "" if axis is None else f", along axis {axis}"
        raise UsageError(
            f"a sample of shape {list(value.shape)} is no whole number of steps of the input {port.port.name!r}, "
            f"which takes {shape} on each{along}. The array's first axis must count the samples."
            + " The sample looks transposed."
            * looks_transposed(port, value.shape)
        )
    parts = np.split(value.reshape(whole), count, axis or 0)
    return [np.ascontiguousarray(part).reshape(shape) for part in parts]
