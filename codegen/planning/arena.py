"""Places temporary buffers in one arena, from their lifetimes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from codegen.planning.overwriting import Leads
from codegen.planning.tasks import Control, Item, accesses, walk
from codegen.planning.views import Buffer

Spans: TypeAlias = Mapping[Buffer, tuple[int, int]]


@dataclass(frozen=True)
class Placement:
    """A buffer holds its bytes from the item `first` to the item `last`, counted in program order."""

    buffer: Buffer
    first: int
    last: int
    offset: int


def lifetimes(block: list[Item], workspaces: Mapping[Item, Sequence[Buffer]]) -> dict[Buffer, tuple[int, int]]:
    spans: dict[Buffer, tuple[int, int]] = {}
    loops: list[tuple[int, int, list[Buffer]]] = []
    position = 0

    def visit(items: list[Item]) -> list[Buffer]:
        nonlocal position
        touched = []
        for item in items:
            start = position = position + 2  # odd ones are for the ends of loops
            for buffer in [view.buffer for view, _ in accesses(item)] + list(workspaces.get(item, ())):
                spans[buffer] = (spans.get(buffer, (start,))[0], start)
                touched.append(buffer)
            if isinstance(item, Control):
                inner = [buffer for nested in item.blocks for buffer in visit(nested)]
                touched += inner
                if item.kind != "if":
                    loops.append((start, position + 1, inner))
        return touched

    visit(block)
    # What a loop shares with the code around it must survive all of its turns.
    for start, end, buffers in loops:
        for buffer in buffers:
            first, last = spans[buffer]
            if first <= start or last > end:
                spans[buffer] = (min(first, start), max(last, end))
    return {buffer: span for buffer, span in spans.items() if buffer.home == "temporary"}


def usable(leads: Leads, block: list[Item], spans: Spans) -> dict[tuple[Buffer, Buffer], int]:
    """The leads of the results that are born where their operand dies."""
    positions = {item: 2 * number + 2 for number, item in enumerate(walk(block))}
    return {
        (old, new): lead
        for task, pairs in leads.items()
        for (old, new), lead in pairs.items()
        if old in spans and new in spans and spans[old][1] == positions[task] == spans[new][0]
    }


def place(spans: Spans, alignment: int, leads: Mapping[tuple[Buffer, Buffer], int]) -> list[Placement]:
    """Largest first packs gaps best. Oldest first lets each result slide in under its operand."""
    orders = [sorted(spans, key=lambda buffer: -buffer.nbytes)]
    orders += [sorted(orders[0], key=lambda buffer: spans[buffer][0])] if leads else []
    depths = min(
        (_depths(order, spans, alignment, leads) for order in orders), key=lambda d: max(d.values(), default=0)
    )
    top = -(-max(depths.values(), default=0) // alignment) * alignment
    return [Placement(buffer, *spans[buffer], top - depth) for buffer, depth in depths.items()]


def _depths(
    order: list[Buffer], spans: Spans, alignment: int, leads: Mapping[tuple[Buffer, Buffer], int]
) -> dict[Buffer, int]:
    """How far below the top each starts, in the highest gap that is free all its life. Large ones are aligned."""
    depths: dict[Buffer, int] = {}
    table = np.array([spans[buffer] for buffer in order]).reshape(-1, 2)
    for count, buffer in enumerate(order):
        (first, last), size, placed = spans[buffer], buffer.nbytes, table[:count]
        unit = max(min(alignment, 1 << (max(size, 1).bit_length() - 1)), buffer.dtype.itemsize)
        barred = []  # open ranges of depths
        for other in (order[i] for i in np.flatnonzero((placed[:, 0] <= last) & (placed[:, 1] >= first))):
            above = min(other.nbytes, leads.get((buffer, other), other.nbytes))
            barred.append((depths[other] - above, depths[other] + min(size, leads.get((other, buffer), size))))
        depth = -(-size // unit) * unit
        for start, end in sorted(barred):
            if depth <= start:
                break
            depth = max(depth, -(-end // unit) * unit)
        depths[buffer] = depth
    return depths


def check(placements: Sequence[Placement], leads: Mapping[tuple[Buffer, Buffer], int]) -> None:
    """Proves, apart from how they were chosen, that two living buffers share bytes only as `leads` allows."""
    living: list[Placement] = []
    for new in sorted(placements, key=lambda placement: placement.first):
        living = [old for old in living if old.last >= new.first]
        for old in living:
            ahead = min(new.buffer.nbytes, leads.get((old.buffer, new.buffer), new.buffer.nbytes))
            if old.offset < new.offset + ahead and new.offset < old.offset + old.buffer.nbytes:
                raise AssertionError(f"{old} overlaps {new}")
        living.append(new)
