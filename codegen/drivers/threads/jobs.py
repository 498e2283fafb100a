"""A tick as jobs that any thread may run, and what each must wait for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from codegen.tasks.tree import Control, Item, Task, accesses, walk
from codegen.tasks.views import Counter, View
from midlevel_tosa.ops.custom import is_kernel
from reactive.machine import Guard

Branches: TypeAlias = tuple[tuple[Control, int], ...]


@dataclass(eq=False)
class Job:
    """A kernel call or a whole loop, inside the branches on its clock. `needs` are the jobs that must end first."""

    item: Item
    guard: Guard
    guarded: Item
    needs: list["Job"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """Its source layer, if it has one."""
        places = (item.location for item in walk([self.item]) if isinstance(item, Task) and item.location)
        return next((place.name or str(place) for place in places), "")


def jobs_of(tick: list[Item]) -> list[Job]:
    """In an order that is valid."""
    jobs, choices = list[Job](), dict[Counter, Control]()
    for item, branches in _leaves(tick, ()):
        if isinstance(item, Control) and item.kind == "choose" and item.counter:
            choices[item.counter] = item
            continue
        # A choice lives in a variable of one thread, so each job that needs it makes it again.
        counters = [counter for inner in walk([item]) for view, _ in accesses(inner) for counter, _ in view.shifts]
        block = [*(replace(choices[counter]) for counter in dict.fromkeys(counters) if counter in choices), item]
        for control, side in reversed(branches):
            block = [Control("if", [[], block] if side else [block, []], control.sources)]
        guard = branches[-1][0].guards[branches[-1][1]] if branches else ()
        jobs.append(Job(item, guard, Control("for", [block], counter=Counter(1)) if len(block) > 1 else block[0]))
    _link(jobs)
    return jobs


def _leaves(block: list[Item], branches: Branches) -> Iterator[tuple[Item, Branches]]:
    for item in block:
        if isinstance(item, Control) and item.guards:
            for side, inner in enumerate(item.blocks):
                yield from _leaves(inner, (*branches, (item, side)))
        else:
            yield item, branches


def _link(jobs: list[Job]) -> None:
    """A job follows those that touch the same memory, unless both only read. So do calls of one external function."""
    earlier: defaultdict[object, list[tuple[Job, View | None, bool]]] = defaultdict(list)
    for job in jobs:
        items = list(walk([job.guarded]))
        touched: list[tuple[object, View | None, bool]] = [
            (view.buffer, view, writes) for item in items for view, writes in accesses(item) if view.buffer.data is None
        ]
        anchors = [item.anchor for item in items if isinstance(item, Task) and item.anchor]
        touched += [(op.attrs["function"], None, True) for op in anchors if op.name == "custom" and not is_kernel(op)]
        needs = (
            other
            for key, view, writes in touched
            for other, its_view, it_writes in earlier[key]
            if (writes or it_writes) and (view is None or its_view is None or view.overlaps(its_view))
        )
        job.needs = list(dict.fromkeys(needs))
        for key, view, writes in touched:
            earlier[key].append((job, view, writes))
