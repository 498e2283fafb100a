"""Lays out a block's narrow tensors with their rows innermost, so that `kernels/narrow.py` can vectorise along time.

    a0 b0 a1 b1 a2 b2 a3 b3        is turned into        a0 a1 a2 a3 b0 b1 b2 b3

for 4 rows of the channels a and b. Only the strides of the buffer's views change, and every kernel follows those.

A task between a turned buffer and another has to gather or scatter. So buffers are turned in groups that tasks connect,
tapes included, and only if the estimates for those tasks fall. The narrowest are tried first: in a WaveNet of 8 and 4
channels, the group of 4, and then that of both.
"""

import math
from collections import defaultdict
from dataclasses import replace

from codegen.kernels import narrow
from codegen.policy import Policy
from codegen.targets.description import Target
from codegen.tasks.tree import Control, Item, Task, accesses, walk
from codegen.tasks.views import Buffer, Relocation, View
from midlevel_tosa.ir import F32
from reactive.machine import Slot

_MOST_VECTORS = 2  # a row of so many wastes few lanes
_GAIN = 0.9  # the estimates are rough


def turn_narrow(block: list[Item], slots: dict[Slot, View], target: Target, policy: Policy) -> None:
    """Changes the views of the block's items, and of the slots."""
    tasks = [item for item in walk(block) if isinstance(item, Task)]
    widths = {b: n for b, n in _widths(tasks).items() if 1 < n < _MOST_VECTORS * target.lanes and b.size % n == 0}
    if not widths or not policy.spends_memory:
        return
    turned = {view: _turned(view, widths[view.buffer]) for view in _views(block, slots) if view.buffer in widths}
    barred = {view.buffer for view, new in turned.items() if new is None}
    barred |= {b for task in tasks if narrow.estimate(target, policy, task) is None for b in _buffers(task)}
    most = max(task.rows.most for task in tasks if task.rows)
    loops = [item for item in walk(block) if isinstance(item, Control) and item.kind in ("for", "while")]
    repeated = {item for loop in loops for item in walk([loop])}
    chosen: set[Buffer] = set()

    def moved(view: View, buffers: set[Buffer]) -> View:
        return (turned[view] or view) if view.buffer in buffers else view

    def estimate(task: Task, buffers: set[Buffer]) -> float:
        (trial := replace(task)).move(lambda view: moved(view, buffers))
        return (narrow.estimate(target, policy, trial) or 0) * (most if task in repeated else 1)

    for widest in sorted(set(widths.values())):
        for group in _groups(tasks, {b for b, width in widths.items() if width <= widest} - barred):
            users = [task for task in tasks if _buffers(task) & (group - chosen)]
            before, after = (sum(estimate(task, buffers) for task in users) for buffers in (chosen, chosen | group))
            chosen |= group if after < _GAIN * before else set()
    for item in walk(block):
        item.move(lambda view: moved(view, chosen))
    slots.update({slot: moved(view, chosen) for slot, view in slots.items()})


def _buffers(task: Task) -> set[Buffer]:
    return {view.buffer for view, _ in accesses(task)}


def _views(block: list[Item], slots: dict[Slot, View]) -> set[View]:
    return {view for item in walk(block) for view, _ in accesses(item)} | set(slots.values())


def _widths(tasks: list[Task]) -> dict[Buffer, int]:
    """The elements in a row of each float buffer that is ours to lay out."""
    widths: defaultdict[Buffer, int] = defaultdict(int)
    for task in tasks:
        for view in [*task.sources[:1], *(view for _, view in task.reads + task.writes)] if task.rows else ():
            widths[view.buffer] = math.gcd(widths[view.buffer], *view.strides[:1])
    for task in tasks:  # a short tape's past is only copied to and from it
        if task.is_copy and (width := max(widths[view.buffer] for view, _ in accesses(task))):
            widths.update({buffer: width for buffer in _buffers(task) if not widths[buffer]})
    return {b: width for b, width in widths.items() if b.dtype == F32 and b.home in ("temporary", "state")}


def _turned(view: View, width: int) -> View | None:
    rows = view.buffer.size // width
    old, new = View.whole(view.buffer, (rows, width)), View.whole(view.buffer, (width, rows)).transposed([1, 0])
    return Relocation(old, new).apply(view)


def _groups(tasks: list[Task], buffers: set[Buffer]) -> list[set[Buffer]]:
    """In the order of their last tasks."""
    groups: list[set[Buffer]] = []
    for task in tasks:
        if touched := _buffers(task) & buffers:
            joined = touched.union(*(group for group in groups if group & touched))
            groups = [*(group for group in groups if not group & touched), joined]
    return groups
