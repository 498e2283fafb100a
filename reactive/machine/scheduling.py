"""Orders a machine's operations so that those with the same guard stand together.

`if c: a;  b;  if c: d` tests c twice. If b does not need a, then `b;  if c: a; d` tests it once, and lets a and d fuse.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection
from typing import TypeAlias

from midlevel_tosa.ir import Operation
from reactive.machine.ir import Guard, Machine, Slot

Needs: TypeAlias = dict[Operation, list[Operation]]


def schedule(machine: Machine, resets: Collection[Operation]) -> list[Operation]:
    """`resets` are the stores that come before their slot's load; the others come after it.

    Restarts go first, so that their branch does not cut the main work in two. Loads come late and stores early,
    which keeps the old and the new state from being alive together.
    """
    constants = [op for op in machine.step.ops if op.name == "const"]
    ops = [op for op in machine.step.ops if op.name != "const"]
    needs = _needs(machine, ops, resets)
    early, stack = set(resets), list(resets)
    while stack:
        fresh = [need for need in needs[stack.pop()] if need not in early]
        early.update(fresh)
        stack += fresh
    order = _grouped(machine, [op for op in ops if op in early], needs)
    order += _grouped(machine, [op for op in ops if op not in early], needs)
    return constants + _with_late_loads(machine, order, needs)


def _needs(machine: Machine, ops: list[Operation], resets: Collection[Operation]) -> Needs:
    accesses: defaultdict[Slot, list[Operation]] = defaultdict(list)
    needs: Needs = {}
    for op in ops:
        values = [*op.operands, *(condition for condition, _ in machine.guard(op))]
        needs[op] = [value.op for value in values if value.op and value.op.name != "const"]
        if "slot" in op.attrs:
            accesses[op.attrs["slot"]].append(op)
    for group in accesses.values():
        group.sort(key=lambda op: -1 if op in resets else ("step.push", "step.load", "step.store").index(op.name))
        for index in range(1, len(group)):
            needs[group[index]].append(group[index - 1])
    return needs


def _grouped(machine: Machine, ops: list[Operation], needs: Needs) -> list[Operation]:
    """List scheduling. It stays under one guard for as long as it can, and then takes the most similar one."""
    index = {op: i for i, op in enumerate(ops)}
    users: Needs = defaultdict(list)
    waiting = dict.fromkeys(ops, 0)
    for op in ops:
        for need in needs[op]:
            if need in index:
                users[need].append(op)
                waiting[op] += 1
    ready: dict[Guard, list[tuple[bool, int]]] = {}

    def release(op: Operation) -> None:
        heapq.heappush(ready.setdefault(machine.guard(op), []), (bool(op.results), index[op]))

    for op in ops:
        if not waiting[op]:
            release(op)
    order: list[Operation] = []
    current: Guard = ()
    while ready:
        if current not in ready:
            current = min(ready, key=lambda guard: (-shared_length(guard, current), len(guard), ready[guard][0]))
        order.append(ops[heapq.heappop(ready[current])[1]])
        if not ready[current]:
            del ready[current]
        for user in users[order[-1]]:
            waiting[user] -= 1
            if not waiting[user]:
                release(user)
    assert len(order) == len(ops), "a cycle passed the causality check"
    return order


def shared_length(a: tuple[object, ...], b: tuple[object, ...]) -> int:
    """How many outer conditions two guards have in common."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _with_late_loads(machine: Machine, order: list[Operation], needs: Needs) -> list[Operation]:
    """Moves each load down to its first user, but not into the middle of a group with a narrower guard."""
    rest = [op for op in order if op.name != "step.load"]
    before: defaultdict[int, list[Operation]] = defaultdict(list)
    first_use: dict[Operation, int] = {}
    position = len(rest)
    for op in reversed(order):
        if op.name == "step.load":
            place, guard = first_use.get(op, len(rest)), machine.guard(op)
            while place > position and machine.guard(rest[place - 1]) != guard:
                place -= 1
            before[place].insert(0, op)
        else:
            place = position = position - 1
        for need in needs[op]:
            first_use[need] = min(place, first_use.get(need, place))
    return [op for place in range(len(rest) + 1) for op in (*before[place], *rest[place : place + 1])]
