"""How many streams a check draws, and how long they may be for the source still to say what is right."""

import math
from collections.abc import Callable

import numpy as np

from converter.execution.streams import source_axis
from converter.options import UsageError
from converter.pipeline import Compiled
from midlevel_tosa.cost import graph_macs
from midlevel_tosa.dims import Length, at
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array, Operation
from midlevel_tosa.passes.parallel.scales import uncancelled_scale
from reactive.machine import StepPort
from reactive.streaming import Mode

DEFAULT_FRAMES = 150
MAX_FRAMES = 1 << 24  # each is held in memory, with what both sides give for it
DEFAULT_CALLS = 3  # at least; enough to cross a window's end twice
_BUDGET_MACS = 1 << 30  # a heavy model gets fewer calls
_DRIFT = 1e-5  # of the peak; more than this is no rounding


def gives_running_answers(compiled: Compiled, port: StepPort) -> bool:
    """Whether an output answers for the frames so far, again and again."""
    is_endless = compiled.streamed.plan.mode in (Mode.UNBOUNDED, Mode.CONTINUOUS)
    return is_endless and source_axis(compiled, port) is None


def extent(compiled: Compiled, frames: int | None, most: int | None) -> tuple[int, int, int]:
    """How many streams to draw, of how many blocks, of how many ticks. No stream has more than the `most` ticks."""
    if frames is not None and not 1 <= frames <= MAX_FRAMES:
        raise UsageError(f"--frames must be at least 1, and within the limit of {MAX_FRAMES}.")
    plan, machine, graph = compiled.streamed.plan, compiled.machine, compiled.model.graph
    step, window = machine.pacing.frames, plan.window or 1
    length = frames or max(DEFAULT_FRAMES, *(2 * step * port.first_tick for port in machine.outputs))
    if most and (length > most * step or plan.caches):
        streams = -(-length // (most * step)) if frames else DEFAULT_CALLS
        return (streams, 1, most) if plan.mode.by_frame else (streams, min(most, length), 1)
    if plan.mode == Mode.UNBOUNDED:
        # A given length is the user's choice.
        unit = step if frames else whole_strides(compiled)
        last_only = (step > 1 or machine.pacing.flushes) and any(
            gives_running_answers(compiled, port) for port in machine.outputs
        )
        return DEFAULT_CALLS if last_only else 1, 1, _rounded_up(length, unit) // step
    count = max(1, -((window - length) // plan.hop) + 1) if plan.hop else -(-length // window)
    if frames is None and plan.mode != Mode.PROGRAM:
        count = max(DEFAULT_CALLS, min(count, _BUDGET_MACS // max(1, at(graph_macs(graph), window))))
    if plan.mode == Mode.CONTINUOUS:
        return count, 1, -(-window // step)
    if plan.hop:
        return 1, 1, _rounded_up(window + (count - 1) * plan.hop, math.lcm(plan.hop, step)) // step
    block = math.lcm(window, step)
    return 1, -(-count * window // block), block // step


def most_ticks(compiled: Compiled) -> int | None:
    """How long a stream gives the source's results, if --max-context or a table of positions ends that."""
    plan, pacing = compiled.streamed.plan, compiled.machine.pacing
    ends = [count for count in (plan.exact_frames, pacing.max_frames or None) if count is not None]
    if not ends or plan.window:
        return None
    if min(ends) < (unit := whole_strides(compiled)):
        raise short_context()
    return min(ends) // unit * unit // pacing.frames


def short_context() -> Refusal:
    problem = "--max-context is too short for the steps to compute what the source does, so nothing compares"
    return Refusal(problem, "Check the model with a --max-context that covers its length.")


def whole_strides(compiled: Compiled) -> int:
    """A model that joins two rates may be defined only for multiples of this many frames. They fill whole steps too."""
    lengths = [dim for op in compiled.model.graph.ops for x in op.results for dim in x.shape if isinstance(dim, Length)]
    return math.lcm(compiled.machine.pacing.frames, *(dim.rate.denominator for dim in lengths))


def scaled_scan(compiled: Compiled) -> Operation | None:
    """The end of a recurrence that the source computes in parallel, with scales that grow with the length."""
    if not compiled.imported or not compiled.streamed.plan.mode.by_frame:
        return None
    graph = compiled.imported.graph
    return uncancelled_scale(graph, {x for op in graph.ops for x in op.results})


def ticks_in_range(compiled: Compiled, source: Callable[[int], dict[str, Array]], ticks: int) -> int:
    """A length at which such scales fit float32. `source` gives its results on the first ticks of one stream.

    Beyond that length they are not finite, or the early ones change when the stream goes on. The code has no say.
    """
    ports, unit = compiled.machine.outputs, whole_strides(compiled) // compiled.machine.pacing.frames
    axes = {port.port.name: axis for port in ports if (axis := source_axis(compiled, port)) is not None}
    least = _rounded_up(2 * max(port.first_tick + port.period for port in ports), unit)

    def agree(shorter: Array, longer: Array) -> bool:
        early = shorter[: len(shorter) // 2].astype(float)  # the later ones may look ahead
        return np.allclose(longer[: len(early)], early, 0, _DRIFT * np.abs(early).max(initial=0))

    count = least
    while count < ticks:
        sides = source(count), source(min(2 * count, ticks))
        is_same = all(agree(*(np.moveaxis(x[name], axis, 0) for x in sides)) for name, axis in axes.items())
        if not is_same or not all(np.isfinite(x).all() for x in sides[1].values()):
            return max(_rounded_up(count * 3 // 4, unit), least)  # other draws may decay faster
        count *= 2
    return ticks


def _rounded_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit
