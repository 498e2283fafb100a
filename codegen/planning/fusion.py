"""Groups a straight run of operations into the tasks that will compute them, so that fewer results go through memory.

A group is one operation with loops of its own, or none, and pointwise operations that take their operands from
registers. Joining every such pair could make a group that depends on itself:

    a = linear(x);  b = relu(a);  c = linear(b);  d = add(b, c)

`d` could take `b` from registers, but it also needs `c`, which needs all of `b`. So operations are first numbered by
*stage*. One that needs whole operands starts a new stage. A pointwise one joins the stage of its latest operand if it
can take that from registers, and otherwise comes just after it. Only connected operations of one stage are grouped,
which here gives {a, b} and {c, d}.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from codegen.kernels.rules import KernelRule, PointwiseRule, rule_for, view_rule
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import Trait, has


def is_fusible(op: Operation | None) -> bool:
    """Whether its result comes out in registers, where a pointwise operation can take it."""
    if op is None or view_rule(op):
        return False
    kernel = rule_for(op, KernelRule)
    return kernel.fuses if kernel else rule_for(op, PointwiseRule) is not None


def _flows(value: Value, user: Operation) -> bool:
    """Whether `user` could take `value` from registers."""
    return bool(rule_for(user, PointwiseRule)) and value.shape == user.result.shape and is_fusible(value.op)


def _stages(ops: Sequence[Operation]) -> dict[Operation, int]:
    stages: dict[Operation, int] = {}
    stored: dict[Value, int] = {}  # the first stage that can read each value from memory
    latest = 0
    for op in ops:
        if has(op, Trait.POINTWISE):
            ready = [stages[v.op] if v.op in stages and _flows(v, op) else stored.get(v, 0) for v in op.operands]
            stages[op] = max(ready)
        elif has(op, Trait.VIEW):
            stages[op] = stored.get(op.operands[0], 0)
        else:
            # The gap leaves stages for the pointwise operations that follow this one.
            stages[op] = latest = latest + len(ops) + 1
        stored |= dict.fromkeys(op.results, stages[op] + (not has(op, Trait.VIEW)))
    return stages


def _postpone(
    ops: Sequence[Operation], stages: dict[Operation, int], users: Mapping[Value, list[Operation | None]]
) -> None:
    """Moves a pointwise operation to its users' stage, where that leaves less to store."""
    # For each operation: the fewest bytes for each element from which a later stage could compute it.
    needed: dict[Operation, int] = {}
    for op in (op for op in ops if has(op, Trait.POINTWISE)):
        fused = {v.op: v for v in op.operands if v.op and stages.get(v.op) == stages[op] and _flows(v, op)}
        sizes = {maker: v.dtype.itemsize for maker, v in fused.items()}
        needed[op] = sum(min(n, needed.get(m, n)) if len(users[fused[m]]) == 1 else n for m, n in sizes.items())
    for op in reversed(needed):
        later = {stages.get(user, -1) if user and _flows(op.result, user) else -1 for user in users[op.result]}
        if len(later) == 1 and -1 not in later and needed[op] < op.result.dtype.itemsize:
            stages[op] = later.pop()


def groups(ops: Sequence[Operation], users: Mapping[Value, list[Operation | None]]) -> list[list[Operation]]:
    """The groups, in an order in which they can run. Only a group's first operation may be other than pointwise."""
    stages = _stages(ops)
    _postpone(ops, stages, users)
    leaders = {op: op for op in ops}

    def leader(op: Operation) -> Operation:
        while leaders[op] is not op:
            leaders[op] = leaders[leaders[op]]
            op = leaders[op]
        return op

    for op in ops:
        for value in op.operands:
            if value.op in stages and stages[value.op] == stages[op] and _flows(value, op):
                leaders[leader(op)] = leader(value.op)
    found: defaultdict[Operation, list[Operation]] = defaultdict(list)
    for op in ops:
        found[leader(op)].append(op)
    ordered = [sorted(group, key=lambda op: has(op, Trait.POINTWISE)) for group in found.values()]
    return sorted(ordered, key=lambda group: (stages[group[0]], not has(group[0], Trait.VIEW)))
