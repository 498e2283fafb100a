"""Between the arrays of the source model and the ticks of the compiled one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from converter.execution.runners.base import Stream
from converter.execution.signals import Fitted, Inputs, Steps, fit
from converter.pipeline import Compiled
from midlevel_tosa.ir import F32, Array
from reactive.machine import StepPort
from reactive.streaming import Mode


def fitted(compiled: Compiled, inputs: Inputs, as_real: bool = False) -> Fitted:
    """`as_real` is for a quantized model, whose integer ports then get the real values that the float one takes."""
    plan = compiled.streamed.plan
    window = plan.window if plan.mode == Mode.WINDOWS else None
    ports = compiled.machine.inputs
    if as_real:
        ports = [x if x.port.scale is None else replace(x, type=replace(x.type, dtype=F32)) for x in ports]
    return fit(ports, inputs, window, by_frame=plan.mode.by_frame)


def stretches(ports: Sequence[StepPort], stream: Stream) -> Iterator[list[Array]]:
    """Each input's frames end to end, for as long as those without a time axis keep their values."""

    def settings(tick: Sequence[Array]) -> list[bytes]:
        return [x.tobytes() for port, x in zip(ports, tick, strict=True) if port.time_axis is None]

    def whole(port: StepPort, steps: Array) -> Array:
        if (axis := port.time_axis) is None:
            return steps[0, ...]
        return np.moveaxis(steps, 0, axis).reshape(*steps.shape[1 : axis + 1], -1, *steps.shape[axis + 2 :])

    if isinstance(stream, Steps) and all(
        port.time_axis is not None or not x.strides[0] for port, x in zip(ports, stream.columns, strict=True)
    ):
        yield list(map(whole, ports, stream.columns))
        return
    has_settings = any(port.time_axis is None for port in ports)
    for ticks in (ticks for _, ticks in groupby(stream, settings)) if has_settings else [stream]:
        columns = zip(ports, zip(*ticks, strict=True), strict=True)
        yield [column[0] if port.time_axis is None else port.joined(column) for port, column in columns]


def source_axis(compiled: Compiled, port: StepPort) -> int | None:
    """An output's time axis in the source model. A step that can give several answers stacks them on a new axis."""
    index = [output.name for output in compiled.model.outputs].index(port.port.name)
    return port.time_axis if len(port.type.shape) == compiled.model.graph.results[index].rank else None
