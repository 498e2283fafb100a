"""Streaming rules for tensors that no input affects, but that are padded or convolved along time.

An inverse STFT divides by the overlap-add of its squared window, once for each frame. That sum is periodic, except near
both ends of the stream. With a fixed length it is computed now. Otherwise the windows become a stream, one on each
tick that shows that there is another frame, and are summed by the same rules as the signal.
"""

from midlevel_tosa.dims import Length, period_of
from midlevel_tosa.ir import F32, Operation
from midlevel_tosa.ops import Trait, definition
from midlevel_tosa.progressions import computed
from midlevel_tosa.rewrite import copy
from reactive.streaming.labels import Label, Static, Stream
from reactive.streaming.rules.registry import RULES
from reactive.streaming.ticks import earliest
from reactive.streaming.walk import Walk


@RULES.register("pad", "transpose_conv2d", Trait.SLIDING)
def static_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    if not all(isinstance(operand, Static) for operand in operands):
        return None
    b, (x, *others) = walk.timeline.b, (operand.value for operand in operands)
    if (array := computed(x)) is not None:  # left to the step, all of it would be computed on every tick
        return [Static(value) for value in copy(b, op, [b.const(array), *others])]
    return _as_stream(walk, op, operands)


@RULES.register("reshape")
def static_frames_joined(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Windows that do not overlap are only put end to end. Indices stay static, since framing reads them so."""
    return _as_stream(walk, op, operands) if isinstance(operands[0], Static) and op.result.dtype == F32 else None


def _as_stream(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    x = operands[0].value
    free = [(axis, dim) for axis, dim in enumerate(x.shape) if isinstance(dim, Length)]
    if len(free) != 1:
        return None
    ((axis, length),) = free
    if length.growth <= 0 or definition(op).axis(op, 0, axis) is not None:
        return None
    arrival = earliest(period_of(length), length.growth, lambda element: length.frames_for(element + 1) - 1)
    stream = Stream(walk.static_part(x, axis, Stream(x, axis, length, arrival)), axis, length, arrival)
    return walk.instead(op.operands, [stream, *operands[1:]], lambda inner, values: copy(inner, op, values)[0])
