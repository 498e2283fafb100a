"""Chooses the buffers' layouts, by a local search in the manner of Kernighan and Lin.

Turning one buffer seldom pays, as its other tasks then go across the rows instead. So a move goes on: the task that
lost the most has another of its buffers turned to match, and so on through the graph. The best point on that way is
kept if it beats the start. A transpose thus travels until it meets another, or a task to which it is cheap.

Moves start only at tasks that a layout could improve, so a graph without transposes takes no time.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache

from codegen.planning.layouts.costs import estimate, movable_views
from codegen.planning.layouts.orders import Layout, layouts_of
from codegen.tasks.tree import Control, Item, Task, accesses
from codegen.tasks.views import Buffer, View

_MAX_USERS, _MAX_TURNED, _FIRST_TRIES, _ROUNDS = 64, 16, 2, 3
# The estimates are rough, so a move must save this share of the task at which it starts, and a few instructions.
_LEAST_SHARE, _LEAST_GAIN = 1 / 16, 8

_Choices = dict[Buffer, int]
"""For each buffer that does not stay as it is: the number of its layout."""


def assign_layouts(
    block: list[Item], states: Collection[View], lanes: int, temporaries: bool = True
) -> Callable[[View], View] | None:
    """Changes the tasks' views. `states` show the whole of each buffer of the state that only this block uses.

    Gives the function that says where those now lie, or None if nothing has moved.
    """
    search = _Search(block, states, lanes, temporaries)
    for _ in range(_ROUNDS):
        if not sum(map(search.improve, search.seeds)):
            break
    moved = {old: new for buffer, i in search.chosen.items() if i for old, new in search.layouts(buffer)[i].items()}

    def relocate(view: View) -> View:
        return moved.get(view, view)

    for task in search.turns if moved else ():
        task.move(relocate)
    return relocate if moved else None


def _with_turns(block: list[Item], turns: int = 1) -> Iterator[tuple[Item, int]]:
    for item in block:
        yield item, turns
        if isinstance(item, Control):
            for inner in item.blocks:
                yield from _with_turns(inner, turns * (item.counter.count if item.counter else 1))


def _is_crossed(task: Task) -> bool:
    """Whether its views disagree on the order of the axes, or one has no neighbours side by side."""
    innermost = set()
    for view in movable_views(task):
        steps = [(abs(stride), axis - len(view.shape)) for axis, stride in enumerate(view.strides) if stride]
        if steps and view.buffer.home != "constant":
            if min(steps)[0] > 1 or (task.anchor and min(steps) != steps[-1]):
                return True
            innermost.add(min(steps)[1])
    return len(innermost) > 1 and not task.anchor


class _Search:
    def __init__(self, block: list[Item], states: Collection[View], lanes: int, temporaries: bool) -> None:
        self.lanes, self.chosen = lanes, _Choices()
        self.turns: dict[Task, int] = {}
        self.views = defaultdict[Buffer, dict[View, None]](dict, {view.buffer: {view: None} for view in states})
        self.users = defaultdict[Buffer, dict[Task, None]](dict)
        own, pinned = set(self.views), set[Buffer]()
        for item, turns in _with_turns(block):
            movable = movable_views(item) if isinstance(item, Task) else []
            for view, _ in accesses(item):
                self.views[view.buffer][view] = None
                if isinstance(item, Task) and view.size and view in movable:
                    self.turns[item], self.users[view.buffer][item] = turns, None
                else:
                    pinned.add(view.buffer)
        self.buffers: dict[Task, list[Buffer]] = {task: [] for task in self.turns}
        for buffer, users in self.users.items():
            is_ours = buffer in own or (temporaries and buffer.home == "temporary")
            for task in users if is_ours and buffer not in pinned and len(users) <= _MAX_USERS else ():
                self.buffers[task].append(buffer)
        self.seeds = [task for task, buffers in self.buffers.items() if buffers and _is_crossed(task)]
        self.layouts, self._cost = cache(self._layouts), cache(self._estimated)

    def _layouts(self, buffer: Buffer) -> list[Layout]:
        return layouts_of(buffer, self.views[buffer])

    def _estimated(self, task: Task, numbers: tuple[int, ...]) -> float:
        layouts = {buffer: self.layouts(buffer)[i] for buffer, i in zip(self.buffers[task], numbers, strict=True) if i}
        trial = replace(task)
        trial.move(lambda view: layouts[view.buffer][view] if view.buffer in layouts else view)
        return estimate(trial, self.lanes) * self.turns[task]

    def change(self, task: Task, move: _Choices) -> float:
        """Of the task's cost."""
        present = [self.chosen.get(buffer, 0) for buffer in self.buffers[task]]
        return self._cost(task, tuple(map(move.get, self.buffers[task], present))) - self._cost(task, tuple(present))

    def total(self, move: _Choices, buffers: Collection[Buffer]) -> dict[Task, float]:
        """The changes for the tasks that use these buffers."""
        return {task: self.change(task, move) for buffer in buffers for task in self.users[buffer]}

    def helpful(self, task: Task, move: _Choices) -> list[_Choices]:
        """The move with one more buffer, in each way that makes this task cheaper. The best for its tasks is first."""
        before, ranked = self.change(task, move), []
        for buffer in (buffer for buffer in self.buffers[task] if buffer not in move):
            longer = [move | {buffer: i} for i in range(len(self.layouts(buffer)))]
            changes = [self.change(task, each) for each in longer]
            # Orders that differ only in their outer axes are much alike to this task, but not to the others.
            good = [each for each, change in zip(longer, changes, strict=True) if change < (before + min(changes)) / 2]
            others = sum(self.total(move, [buffer]).values()) if good else 0
            ranked += [(sum(self.total(each, [buffer]).values()) - others, each) for each in good]
        return [each for _, each in sorted(ranked, key=lambda pair: pair[0])]

    def improve(self, seed: Task) -> bool:
        cost = self._cost(seed, tuple(self.chosen.get(buffer, 0) for buffer in self.buffers[seed]))
        best, least = None, -max(cost * _LEAST_SHARE, _LEAST_GAIN)
        for move in self.helpful(seed, {})[:_FIRST_TRIES]:
            while True:
                changes = self.total(move, move)
                if (change := sum(changes.values())) < least:
                    best, least = move, change
                losers = sorted((task for task in changes if changes[task] > 0), key=lambda task: -changes[task])
                longer = next((found[0] for task in (*losers, seed) if (found := self.helpful(task, move))), None)
                if not longer or len(longer) > _MAX_TURNED:
                    break
                move = longer
        self.chosen |= best or {}
        return best is not None
