"""Puts a tick's operations into stages: loops over the rows, and runs of operations that take all rows at once.

Operations that need each other, through the state, share a loop. So does a ring buffer with what reads all of it, as
attention does, since its contents on every tick would make too large a stack. Of the others, a product takes all rows
at once, and so does what follows from a product, a tape or an input. The rest stay in loops, beside what feeds them.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass

from codegen.planning.blocks.batching import can_batch
from codegen.planning.blocks.clocks import Clock, Clocks, covering
from codegen.planning.blocks.dependencies import Dependencies, components
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import Trait, behind_views, has
from midlevel_tosa.ops.receptive_field import field_of
from midlevel_tosa.ordering import post_order
from reactive.machine.ir import line_guards


@dataclass
class Stage:
    clock: Clock
    is_loop: bool
    ops: list[Operation]


@dataclass
class Stages:
    control: list[Operation]
    """What decides the clocks. It comes first, in a loop over all the ticks."""
    others: list[Stage]


def stages_of(graph: Dependencies, clocks: Clocks, ticks: int) -> Stages:
    """For blocks of up to so many ticks."""
    machine, place = graph.machine, {op: number for number, op in enumerate(graph.placed)}
    conditions = [behind_views(value).op for guard in clocks for value, _ in guard]
    roots = [op for op in graph.placed if op.name == "step.again"] + [op for op in conditions if op and op in place]
    control = set(post_order(roots, graph.needs))
    ops = [op for op in graph.placed if op not in control]
    needs = {op: [needed for needed in graph.needs(op) if needed not in control] for op in ops}
    for op in ops:
        for value in graph.sources(op):
            if value.op in needs and is_read_in_place(graph, value, op):
                needs[value.op].append(op)

    stacked = set(machine.step.arguments[: len(machine.inputs)])
    pieces = []
    for group in components(ops, needs):
        group.sort(key=place.__getitem__)
        clock = covering([clock_of(graph, clocks, op) for op in group], clocks[()])
        first, *rest = group
        at_once = not rest and (first.name == "step.line" or _pays_at_once(graph, clocks, first, stacked, ticks))
        stacked.update(first.results if at_once else ())
        pieces.append(Stage(clock, not at_once, group))
    pieces.sort(key=lambda piece: place[piece.ops[-1]])
    stages = _joined(pieces, needs)
    for stage in stages:
        stage.ops.sort(key=place.__getitem__)
    return Stages([op for op in graph.placed if op in control], stages)


def clock_of(graph: Dependencies, clocks: Clocks, op: Operation) -> Clock:
    """A delay line's is that of its chunks."""
    return clocks[line_guards(op)[1] if op.name == "step.line" else graph.machine.guard(op)]


def is_ring(graph: Dependencies, value: Value) -> bool:
    accesses = graph.accesses[value.op.attrs["slot"]] if value.op and value.op.name == "step.load" else []
    return any(op.name == "step.push" and op.operands[0].shape != value.shape for op in accesses)


def is_read_in_place(graph: Dependencies, value: Value, reader: Operation) -> bool:
    """A dense convolution copies its taps out of a ring in any case, so those may as well go into a stack."""
    if (read := value.made_by("cyclic_slice")) and has(reader, Trait.SLIDING):
        field = field_of(reader, read.attrs["axis"])
        return reader.name != "conv2d" or not field or field.dilation > 1
    return is_ring(graph, value)


def _pays_at_once(graph: Dependencies, clocks: Clocks, op: Operation, stacked: set[Value], ticks: int) -> bool:
    clock, sources = clock_of(graph, clocks, op), graph.sources(op)
    if not op.results or not can_batch(op, graph.fixed) or clock.rows(ticks) == 1:
        return False
    lines = [line for value in sources if (line := value.made_by("step.line"))]
    if any(clock.spacing(clocks[line_guards(line)[0]]) is None for line in lines):
        return False
    return has(op, Trait.WEIGHTED) or op.name == "scan" or not stacked.isdisjoint(sources)


def _joined(pieces: list[Stage], needs: dict[Operation, list[Operation]]) -> list[Stage]:
    """List scheduling. A loop takes in all that is ready on its clock. A run takes early only what may fuse with it,
    since a product that ran long before its use would hold its stack for that long."""
    numbers = {op: number for number, piece in enumerate(pieces) for op in piece.ops}
    waiting = [{numbers[needed] for op in piece.ops for needed in needs[op]} - {n} for n, piece in enumerate(pieces)]
    users: defaultdict[int, list[int]] = defaultdict(list)
    for number, needed in enumerate(waiting):
        for other in needed:
            users[other].append(number)
    ready: defaultdict[tuple[Clock, bool] | None, list[int]] = defaultdict(list)

    def release(number: int) -> None:
        piece = pieces[number]
        is_eager = piece.is_loop or has(piece.ops[0], Trait.POINTWISE)
        heapq.heappush(ready[(piece.clock, piece.is_loop) if is_eager else None], number)

    for number, needed in enumerate(waiting):
        if not needed:
            release(number)
    stages: list[Stage] = []
    for _ in pieces:
        heap = ready[stages[-1].clock, stages[-1].is_loop] if stages else []
        number = heapq.heappop(heap or min(filter(None, ready.values())))
        piece = pieces[number]
        if stages and (stages[-1].clock, stages[-1].is_loop) == (piece.clock, piece.is_loop):
            stages[-1].ops += piece.ops
        else:
            stages.append(piece)
        for user in users[number]:
            waiting[user].remove(number)
            if not waiting[user]:
                release(user)
    return stages
