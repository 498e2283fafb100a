"""Tells the user where a model that streams may still differ from its source, or answer later than it could."""

import math
from collections.abc import Iterator, Mapping

from midlevel_tosa.dims import Length, period_of
from midlevel_tosa.ir import Graph, Value
from midlevel_tosa.model import Model
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.passes.parallel.scales import uncancelled_scale
from midlevel_tosa.short_streams import Shortest
from reactive.streaming.labels import Final, Label, Stream
from reactive.streaming.plan import Mode, Plan

# Fewer pieces are features of several kinds more often than they are a loop's results.
_LEAST_PIECES = 4


def add(plan: Plan, model: Model, labels: Mapping[Value, Label]) -> None:
    """Those of an endless stream."""
    if plan.mode not in (Mode.UNBOUNDED, Mode.CONTINUOUS):
        return
    if model.shortest.frames > 1:
        # Nobody counts on a stream that ends before the model has seen what one result takes.
        is_expected = model.shortest.frames <= max(map(_reach, labels.values())) + 1
        (plan.notes if is_expected else plan.warnings).append(too_short(model.shortest))
    streams = {value: label for value, label in labels.items() if isinstance(label, Stream)}
    if plan.window and (period := math.lcm(*(period_of(x.length) for x in streams.values()))) > 1:
        plan.notes.append(
            f"Padding and trims to whole strides stay as they are for {plan.window:,} frames. If the model works them "
            f"out from its length, its last results are the source's only where a stream's length differs from "
            f"{plan.window:,} by a multiple of {period:,}."
        )
    if op := uncancelled_scale(model.graph, streams):
        plan.warnings.append(
            f"In {op.location or 'the model'}, a cumulative sum is rescaled by a factor that grows or decays with "
            "time, and the two do not cancel exactly. A long stream over- or underflows, as the source would. Take "
            "out any epsilon or clamp on the factor, or write the recurrence as a loop."
        )


def too_short(shortest: Shortest) -> str:
    return (
        f"A size in {shortest.location or 'the model'} is worked out as for a long input. "
        f"On fewer than {shortest.frames:,} frames, the results may differ from the source's."
    )


def _reach(label: Label) -> int:
    """How many frames a value waits for, or is padded by."""
    if isinstance(label, Stream) and isinstance(label.length, Length) and label.length.growth > 0:
        return max(label.arrival.tick(0) + 1, 1 - label.length.frames_for(0))
    return label.ticks.offset + 1 if isinstance(label, Final) else 1


def late_pieces(graph: Graph, labels: Mapping[Value, Label]) -> Iterator[str]:
    """A warning, if what an unrolled loop gives on many ticks of a window is laid side by side in one final value."""
    pieces: dict[Value, dict[int, int]] = {}
    """For a value that only moves and adds others: the size of one of those, by the tick on which it is known."""
    for op in graph.ops:
        for y in op.results:
            if not isinstance(label := labels.get(y), Final) or not isinstance(size := y.type.size, int):
                continue
            is_moved = has(op, Trait.VIEW) or op.name in ("add", "pad", "concat")
            found = {tick: n for x in op.operands if is_moved for tick, n in pieces.get(x, {}).items()}
            pieces[y] = found or {label.ticks.offset: size}
            if len(found) >= _LEAST_PIECES and size > max(found.values()):
                yield (
                    f"The pieces that {op.location or 'a layer'} puts together come at different times, and are "
                    "buffered: it and what follows run once per window."
                )
                return
