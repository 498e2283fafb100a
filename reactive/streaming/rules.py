"""The table of streaming rules, for operators that do more along time than work frame by frame."""

from midlevel_tosa.ir import Operation
from midlevel_tosa.ops.layout import replaced
from reactive.streaming.labels import Label, Stream
from reactive.streaming.scans import scan_across_time, scan_over_time
from reactive.streaming.walk import Rule, Walk


def last_step(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    (x,), start, size = operands, op.attrs["start"], op.attrs["size"]
    if not isinstance(x, Stream) or size[x.axis] != 1 or start[x.axis] != x.length - 1:
        return None
    (value,) = walk.timeline.b.build("slice", [x.value], {**op.attrs, "start": replaced(start, x.axis, 0)})
    return [walk.timeline.final(value)]


RULES: dict[str, tuple[Rule, ...]] = {
    "scan": (scan_over_time, scan_across_time),
    "slice": (last_step,),
}
