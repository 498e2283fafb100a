"""Places temporary buffers in one arena, from their lifetimes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from codegen.planning.tasks import Control, Item, accesses
from codegen.planning.views import Buffer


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
            start = position = position + 1
            for buffer in [view.buffer for view, _ in accesses(item)] + list(workspaces.get(item, ())):
                spans[buffer] = (spans.get(buffer, (start,))[0], start)
                touched.append(buffer)
            if isinstance(item, Control):
                inner = [buffer for nested in item.blocks for buffer in visit(nested)]
                touched += inner
                if item.kind != "if":
                    loops.append((start, position, inner))
        return touched

    visit(block)
    # What a loop shares with the code around it must survive all of its turns.
    for start, end, buffers in loops:
        for buffer in buffers:
            first, last = spans[buffer]
            if first <= start or last > end:
                spans[buffer] = (min(first, start), max(last, end))
    return {buffer: span for buffer, span in spans.items() if buffer.home == "temporary"}


def place(spans: Mapping[Buffer, tuple[int, int]], alignment: int) -> list[Placement]:
    """Largest first, each in the lowest gap that is free for its whole life. Vector-sized ones are aligned."""
    placed: list[Placement] = []
    table = np.zeros((len(spans), 4), np.int64)
    for buffer in sorted(spans, key=lambda buffer: -buffer.nbytes):
        (first, last), offset, rows = spans[buffer], 0, table[: len(placed)]
        unit = max(min(alignment, 1 << (max(buffer.nbytes, 1).bit_length() - 1)), buffer.dtype.itemsize)
        for start, end in sorted(rows[(rows[:, 0] <= last) & (rows[:, 1] >= first), 2:].tolist()):
            if offset + buffer.nbytes <= start:
                break
            offset = max(offset, -(-end // unit) * unit)
        table[len(placed)] = first, last, offset, offset + buffer.nbytes
        placed.append(Placement(buffer, first, last, offset))
    return placed


def check(placements: Sequence[Placement]) -> None:
    """Proves, apart from how they were chosen, that no two living buffers share a byte."""
    living: list[Placement] = []
    for new in sorted(placements, key=lambda placement: placement.first):
        living = [old for old in living if old.last >= new.first]
        for old in living:
            if old.offset < new.offset + new.buffer.nbytes and new.offset < old.offset + old.buffer.nbytes:
                raise AssertionError(f"{old} overlaps {new}")
        living.append(new)
