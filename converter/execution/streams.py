"""Between the arrays of the source model and the ticks of the compiled one."""

from dataclasses import replace

from converter.execution.signals import Fitted, Inputs, fit
from converter.pipeline import Compiled
from midlevel_tosa.ir import F32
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


def source_axis(compiled: Compiled, port: StepPort) -> int | None:
    """An output's time axis in the source model. A step that can give several answers stacks them on a new axis."""
    index = [output.name for output in compiled.model.outputs].index(port.port.name)
    return port.time_axis if len(port.type.shape) == compiled.model.graph.results[index].rank else None
