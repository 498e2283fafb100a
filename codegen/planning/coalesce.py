"""Removes copies, by placing a temporary buffer where it is copied from or to, as a register allocator coalesces moves.

    t0 = relu(a)                          out[0:8] = relu(a)
    t1 = tanh(b)             becomes      out[8:16] = tanh(b)
    out[0:8] = t0
    out[8:16] = t1

A copy can go in two ways:

- *Write in place*, as above: the source's writers write to the destination. Nothing may use the destination's old
  contents from the first of them to the copy, except that a task may replace each element that it has just read, as in
  `state = state + x`.
- *Read in place*: the destination's readers read the source. Nothing may overwrite that before the last of them.

Either way, every view of the moved buffer must still have even strides. This one rule makes concatenations free, and
lets kernels read and write state, outputs and loop carries in place.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from codegen.tasks.tree import Control, Item, Task, accesses, walk
from codegen.tasks.views import Buffer, Relocation, View

# A move is checked against every use of both buffers. Copies stay where that would take too long.
_MAX_USERS = 256


@dataclass(frozen=True)
class _Use:
    """`position` is that of the item, or of the loop or branch around it, in the block at hand."""

    position: int
    item: Item
    view: View
    writes: bool


def coalesce(block: list[Item]) -> None:
    users: defaultdict[Buffer, dict[Item, None]] = defaultdict(dict)
    for item in walk(block):
        for view, _ in accesses(item):
            users[view.buffer][item] = None
    _Block(block, users).coalesce()


class _Block:
    def __init__(self, items: list[Item], users: defaultdict[Buffer, dict[Item, None]]) -> None:
        self.items, self.users = items, users
        self.positions = {inner: position for position, item in enumerate(items) for inner in walk([item])}

    def coalesce(self) -> None:
        for item in self.items:
            for inner in item.blocks if isinstance(item, Control) else []:
                _Block(inner, self.users).coalesce()
        copies = [item for item in self.items if isinstance(item, Task) and item.is_copy]
        removed = {copy for copy in copies if self.read_in_place(copy)}
        # Last first, so that a chain of copies collapses into its final place.
        removed |= {copy for copy in reversed(copies) if copy not in removed and self.write_in_place(copy)}
        removed |= {copy for copy in copies if copy.reads[0][1] == copy.writes[0][1]}
        for copy in removed:
            for view, _ in accesses(copy):
                self.users[view.buffer].pop(copy, None)
        self.items[:] = [item for item in self.items if item not in removed]

    def uses(self, buffer: Buffer, copy: Task) -> Iterator[_Use]:
        """All but the copy's. Outside this block the position is -1."""
        for item in self.users[buffer]:
            for view, writes in accesses(item) if item is not copy else []:
                if view.buffer is buffer:
                    yield _Use(self.positions.get(item, -1), item, view, writes)

    def is_crowded(self, copy: Task) -> bool:
        return any(len(self.users[view.buffer]) > _MAX_USERS for view, _ in accesses(copy))

    def private_uses(self, view: View, copy: Task) -> list[_Use] | None:
        """The uses of a temporary that lives in this block alone."""
        if view.buffer.home != "temporary":
            return None
        uses = list(self.uses(view.buffer, copy))
        return None if any(use.position < 0 for use in uses) else uses

    def is_overwritten(self, view: View, copy: Task, uses: list[_Use]) -> bool:
        """Between the copy and the last of `uses`."""
        here, last = self.positions[copy], max((use.position for use in uses), default=0)
        others = self.uses(view.buffer, copy)
        return any(use.writes and here < use.position <= last and use.view.overlaps(view) for use in others)

    def read_in_place(self, copy: Task) -> bool:
        source, destination = copy.reads[0][1], copy.writes[0][1]
        uses = None if self.is_crowded(copy) else self.private_uses(destination, copy)
        if uses is None or any(use.writes for use in uses) or not source.is_dense:
            return False
        return not self.is_overwritten(source, copy, uses) and self.move(destination, source, copy, uses)

    def write_in_place(self, copy: Task) -> bool:
        source, destination = copy.reads[0][1], copy.writes[0][1]
        uses, here = None if self.is_crowded(copy) else self.private_uses(source, copy), self.positions[copy]
        if not uses or source.buffer is destination.buffer or any(use.writes and use.position > here for use in uses):
            return False
        first, relocation = min(use.position for use in uses), Relocation(source, destination)
        if not relocation.possible or self.is_overwritten(destination, copy, uses):
            return False
        for use in self.uses(destination.buffer, copy):
            if first <= use.position < here and use.view.overlaps(destination):
                shared = use.position == first and use.item is self.items[first] and not use.writes
                if not (shared and _can_overwrite(use.item, use.view, source.buffer, relocation)):
                    return False
        return self.move(source, destination, copy, uses)

    def move(self, old: View, new: View, copy: Task, uses: list[_Use]) -> bool:
        relocation = Relocation(old, new)
        only_copied = all(isinstance(use.item, Task) and use.item.is_copy for use in uses)
        if not relocation.possible or not (relocation.keeps_rows or only_copied):
            return False
        moved = {use.view: view for use in uses if (view := relocation.apply(use.view))}
        if any(use.view not in moved for use in uses):
            return False
        for use in uses:
            use.item.move(lambda view: moved.get(view, view))
            self.users[new.buffer][use.item] = None
        self.users[new.buffer].pop(copy, None)
        del self.users[old.buffer]
        return True


def _can_overwrite(item: Item, read: View, buffer: Buffer, relocation: Relocation) -> bool:
    """A task may write each element over the one that it has just read, if it computes each element once."""
    if not isinstance(item, Task) or read in item.sources or (item.anchor and item.shape[-1:] != (read.size,)):
        return False
    return all(relocation.apply(view) == read for _, view in item.writes if view.buffer is buffer)
