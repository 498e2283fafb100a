"""Runs the float program and the integer one side by side, and compares their values layer by layer.

A value is often narrowed to the range that its reader needs: before a ReLU, all that is negative saturates at 0.
That is no error, so both sides are first clipped to the part of the range that matters.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from converter.calibration.comparing import as_given, snr_db
from converter.calibration.running import Recording, Runner
from converter.pipeline.compiled import Quantized
from midlevel_tosa.errors import Location
from midlevel_tosa.ir import I8, Array, Operation, Value
from midlevel_tosa.ops.reduction import MASKED
from midlevel_tosa.quantization.flow import Flow, is_move
from midlevel_tosa.quantization.formats import Fixed, Format
from midlevel_tosa.quantization.storage import Storage
from reactive.quantizing.probes import Probe, probe

_SETTLED = {"tanh": 4.0, "sigmoid": 8.0}  # beyond these, a function is within 1e-3 of its limit


@dataclass(frozen=True)
class QuantizedLayer:
    layer: str
    """As `str(op.location)` gives it."""
    snr: float
    """Of the worst of its results against the float program's, in dB. That includes the errors of earlier layers."""
    input_bits: int | None
    """The width of what its weights multiply. None if it has no weights."""
    bits: int
    """The width of its narrowest result."""
    saturated: float
    """The share of saturated elements, in the value that has most."""


@dataclass(frozen=True)
class _Error:
    signal: float
    noise: float
    saturated: float


def quantized_layers(quantized: Quantized, streams: list[Recording]) -> list[QuantizedLayer]:
    """In the order in which they run. A layer that only moves elements, or was folded into another, may be missing."""
    integer = quantized.integer
    flow, input_bits = integer.storage.flow, dict[Location, int]()
    for op, layer in integer.storage.layers.items():
        input_bits[op.location] = min(integer.storage.wishes[layer].best.bits, input_bits.get(op.location, 32))
    ports = zip(flow.graph.arguments, integer.program.inputs, strict=False)
    inputs = {x: Location(port.port.label, "input") for x, port in ports}
    by_layer: defaultdict[Location, dict[Value, _Error]] = defaultdict(dict)
    for x, error in _errors(quantized, streams):
        if location := x.op.location if x.op else inputs.get(x):
            by_layer[location][x] = error
    layers = []
    for location, errors in by_layer.items():
        results = [x for x in errors if _leaves_layer(flow, x)] or list(errors)
        snr = min(snr_db(errors[x].signal, errors[x].noise) for x in results)
        bits = min(8 * integer.narrowed[x].value.dtype.itemsize for x in results)
        saturated = max(error.saturated for error in errors.values())
        layers.append(QuantizedLayer(str(location), round(snr, 2), input_bits.get(location), bits, saturated))
    return layers


def _leaves_layer(flow: Flow, x: Value) -> bool:
    readers = (user.op if isinstance(user, Value) else user for user in flow.users[x])
    return not x.op or any(not op or op.location != x.op.location for op in readers)


def _errors(quantized: Quantized, streams: list[Recording]) -> Iterator[tuple[Value, _Error]]:
    integer = quantized.integer
    flow = integer.storage.flow
    forms = {x: form for x, form in integer.narrowed.items() if form.value.dtype.itemsize < 4 or _leaves_layer(flow, x)}
    integers = probe(integer.program, integer.graph, {form.value for form in forms.values()})
    floats = probe(quantized.float_program, flow.graph, {x for x in forms if forms[x].value in integers.values})
    ours, theirs = _places(integers), _places(floats)
    columns = {
        x: _columns(theirs[x], ours[forms[x].value], forms[x], integer.storage, x)
        for x in flow.values
        if x in theirs and len(theirs[x]) == len(ours[forms[x].value])
    }
    if not columns:
        return
    *places, scale, zero_point, least, most, low, high, floor = map(np.concatenate, zip(*columns.values(), strict=True))
    count, signal, noise, saturated = sums = np.zeros((4, len(scale)))
    rows = Runner(floats).rows(streams), Runner(integers).rows(as_given(integer.program.inputs, streams))
    for float_row, integer_row in zip(*map(chain.from_iterable, rows), strict=True):
        real, steps = float_row[places[0]].astype(np.float64), integer_row[places[1]]
        known = np.isfinite(real) & np.isfinite(steps) & (real > floor)
        real = np.where(known, np.clip(real, low, high), 0)
        error = np.where(known, np.clip((steps - zero_point) * scale, low, high) - real, 0)
        count += known
        signal += real * real
        noise += error * error
        saturated += (steps >= most) & (error < -scale) | (steps <= least) & (error > scale)
    starts = np.cumsum([0, *(len(parts[0]) for parts in columns.values())])[:-1]
    for x, (total, *energies, clipped) in zip(columns, np.add.reduceat(sums, starts, 1).T.tolist(), strict=True):
        if total:
            yield x, _Error(energies[0], energies[1], clipped / total)


def _places(shown: Probe) -> dict[Value, Array]:
    """Where each element of a value lies in the probe's output."""
    return shown.samples(np.arange(shown.program.outputs[0].type.size)[None])


def _columns(theirs: Array, ours: Array, form: Fixed, storage: Storage, x: Value) -> list[Array]:
    """What is known of each element. A masked one has no true size, so it does not count."""
    least, most = Format(form.value.dtype, form.scale).limits
    low, high = np.array(_relevant(storage.flow, x))
    if form.value.dtype != I8:  # these cover what calibration saw, unless they are for one reader that needs less
        seen, reach = storage.ranges.of(x), most * form.scale
        low, high = (
            np.where(seen[0] < -reach, np.fmax(low, -reach), low),
            np.where(seen[1] > reach, np.fmin(high, reach), high),
        )
    limits = least, most, low, high, MASKED if x in storage.flow.masked else -np.inf
    return [part.ravel() for part in np.broadcast_arrays(theirs, ours, form.scale, form.zero_point, *limits)]


def _relevant(flow: Flow, x: Value, depth: int = 8) -> tuple[float, float]:
    """The range outside which all values are alike to x's readers."""

    def of_reader(op: Operation | Value | None) -> tuple[float, float]:
        if isinstance(op, Operation) and op.name in _SETTLED:
            return -_SETTLED[op.name], _SETTLED[op.name]
        if not isinstance(op, Operation) or not is_move(op) or not depth:
            return -np.inf, np.inf
        low, high = _relevant(flow, op.result, depth - 1)
        return (max(low, op.attrs["min"]), min(high, op.attrs["max"])) if op.name == "clamp" else (low, high)

    ranges = [of_reader(user) for user in flow.users[x]] or [(-np.inf, np.inf)]
    return min(low for low, _ in ranges), max(high for _, high in ranges)
