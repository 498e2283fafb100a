"""What each operation of a tick needs, within the tick and from the ticks before."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import Trait, behind_views, definition, has
from midlevel_tosa.ordering import post_order
from reactive.machine import Machine, Slot


class Dependencies:
    """Views, and what follows from constants, belong to no stage: each stage that uses one makes it again."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.fixed: set[Value] = set()
        """The values that are the same on every tick."""
        self.accesses: defaultdict[Slot, list[Operation]] = defaultdict(list)
        self.placed: list[Operation] = []
        """The operations that belong to a stage."""
        for op in machine.step.ops:
            if definition(op).evaluate and self.fixed.issuperset(op.operands):
                self.fixed.update(op.results)
            elif not has(op, Trait.VIEW):
                self.placed.append(op)
            if "slot" in op.attrs:
                self.accesses[op.attrs["slot"]].append(op)

    def sources(self, op: Operation) -> list[Value]:
        """The operands that vary, from behind their views."""
        return [behind_views(operand) for operand in op.operands if operand not in self.fixed]

    def needs(self, op: Operation) -> list[Operation]:
        """All the accesses of one slot need each other, as they must take turns tick by tick."""
        peers = self.accesses[op.attrs["slot"]] if "slot" in op.attrs else []
        return [value.op for value in self.sources(op) if value.op] + peers

    def cycles(self) -> dict[Operation, list[Operation]]:
        """For each placed operation, those that both need it and are needed by it. It is among them."""
        groups = components(self.placed, {op: self.needs(op) for op in self.placed})
        return {op: group for group in groups for op in group}


def components(ops: Sequence[Operation], needs: Mapping[Operation, list[Operation]]) -> list[list[Operation]]:
    """The strongly connected ones, by Kosaraju's method. Each comes after those that it needs."""
    users: defaultdict[Operation, list[Operation]] = defaultdict(list)
    for op in ops:
        for needed in needs[op]:
            users[needed].append(op)
    groups, taken = [], set[Operation]()
    for op in reversed(post_order(ops, users.__getitem__)):
        if op not in taken:
            groups.append(post_order([op], lambda op: [needed for needed in needs[op] if needed not in taken]))
            taken.update(groups[-1])
    return groups
