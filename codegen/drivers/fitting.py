"""Holds a tick to the arena that the policy allows it."""

from collections.abc import Iterable
from dataclasses import replace

from codegen.drivers.calls import Library
from codegen.drivers.memory import Scratch
from codegen.kernels.kernel import Kernel
from codegen.loops.function import Function
from codegen.planning import stripes
from codegen.tasks.tree import Control, Item, Task, walk
from midlevel_tosa.errors import Location


class FittingLibrary(Library):
    """Knows what fitting leaves in a tick: stripes, tasks that save workspace, and branches known beforehand."""

    def kernel(self, task: Task) -> tuple[Function, Kernel]:
        policy = self.policy
        if task.saves_workspace or task.stripes > 1:
            spends_workspace = policy.spends_workspace and not task.saves_workspace
            self.policy = replace(policy, spends_workspace=spends_workspace, calls=task.stripes)
        try:
            return super().kernel(task)
        finally:
            self.policy = policy

    def cost(self, item: Item) -> int:
        if not (isinstance(item, Control) and item.kind == "for" and item.counter):
            return super().cost(item)
        skipped = [(item.counter.count - len(i.turns), i) for i in item.blocks[0] if isinstance(i, Control) and i.turns]
        return super().cost(item) - sum(count * sum(map(self.cost, branch.blocks[0])) for count, branch in skipped)


def fitted(tick: list[Item], library: Library) -> list[Item]:
    """The kernels that are tried go into a library of their own, so that the program has none of them."""
    if (goal := library.policy.arena_bytes) is None:
        return tick
    trials = FittingLibrary(library.name, library.target, library.policy, runtime=library.runtime)
    return stripes.fit(tick, trials, goal, lambda block: Scratch.plan(trials, block).nbytes)


def striped_layers(tick: list[Item]) -> list[list[Location]]:
    return [_layers(walk([item])) for item in walk(tick) if isinstance(item, Control) and item.is_striped]


def saving_layers(tick: list[Item]) -> list[Location]:
    return _layers(item for item in walk(tick) if isinstance(item, Task) and item.saves_workspace)


def _layers(items: Iterable[Item]) -> list[Location]:
    return list(dict.fromkeys(item.location for item in items if isinstance(item, Task) and item.location))
