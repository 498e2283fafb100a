"""Lays out the state and scratch structures."""

from collections.abc import Iterable
from dataclasses import dataclass

from codegen.drivers.calls import Calls, Library
from codegen.drivers.names import identifier
from codegen.kernels.kernel import in_memory
from codegen.loops.expr import Expr, Op, recast
from codegen.planning import arena
from codegen.program import Allocation, Field
from codegen.tasks.tree import Item, Task, walk
from codegen.tasks.views import Buffer, View
from midlevel_tosa.ir import F32
from reactive.machine import Slot

ALIGNMENT = 8
"""All that the caller must give either structure."""


def state_fields(slots: dict[Slot, View]) -> dict[Buffer, Field]:
    """Widest elements first, so that no compiler pads between them."""
    fields, offset = {}, 0
    for number, (slot, view) in enumerate(sorted(slots.items(), key=lambda item: -item[1].dtype.itemsize)):
        count = max(view.size, 1)
        fields[view.buffer] = Field(f"{identifier(slot.name)}_{number}", in_memory(view.dtype), count, offset)
        offset += count * view.dtype.itemsize
    return fields


def state_size(fields: Iterable[Field]) -> int:
    sizes = [(field.dtype.itemsize, field.count) for field in fields] or [(1, 1)]
    return _round_up(sum(size * count for size, count in sizes), sizes[0][0])


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit


@dataclass
class Scratch:
    """Where a block's temporaries lie."""

    nbytes: int
    allocations: list[Allocation]
    _placements: list[arena.Placement]
    _locals: list[Buffer]
    _alignment: int

    @staticmethod
    def plan(library: Library, block: list[Item], lasting: bool = False, without: Iterable[Buffer] = ()) -> "Scratch":
        """A `lasting` one holds all of them at fixed offsets, so that it can be part of the state."""
        live = arena.live_ranges(block, library.workspaces(block))
        for buffer in without:
            live.pop(buffer, None)
        alignment = ALIGNMENT if lasting else library.target.alignment
        # Counters and conditions are local variables, which the compiler keeps in registers.
        small = [buffer for buffer in live if buffer.size == 1 and buffer.dtype != F32 and not lasting]
        for buffer in small:
            del live[buffer]
        leads = {} if library.policy.spends_memory else arena.usable(library.leads(block), block, live)
        placements = arena.place(live, alignment, leads)
        arena.check(placements, leads)
        size = max((item.offset + item.buffer.nbytes for item in placements), default=0) + library.overread
        alignment = alignment if size >= alignment else ALIGNMENT
        size = _round_up(size + alignment - ALIGNMENT, ALIGNMENT)
        return Scratch(size, _labelled(placements, library, block), placements, small, alignment)

    def bind(self, calls: Calls, base: Expr) -> None:
        """Gives each temporary its address."""
        for buffer in self._locals:
            name = "flag" if buffer.dtype.kind == "b" else "number"
            calls.addresses[buffer] = calls.f.local(in_memory(buffer.dtype), name)
        base = Op(base.type, "align", (base,), (self._alignment,)) if self._alignment > ALIGNMENT else base
        base = calls.f.let(base, "arena")
        for item in self._placements:
            calls.addresses[item.buffer] = recast(base + item.offset, in_memory(item.buffer.dtype))


def _labelled(placements: list[arena.Placement], library: Library, block: list[Item]) -> list[Allocation]:
    """A buffer belongs to the first layer that writes it."""
    labels: dict[Buffer, tuple[str, str]] = {}
    workspaces = library.workspaces(block)
    for task in (item for item in walk(block) if isinstance(item, Task) and item.location):
        for _, view in task.writes:
            labels.setdefault(view.buffer, (str(task.location), "result"))
        labels |= dict.fromkeys(workspaces[task], (str(task.location), "workspace"))
    return [
        Allocation(*labels.get(p.buffer, ("", "result")), p.offset, p.buffer.nbytes, p.first, p.last)
        for p in placements
    ]
