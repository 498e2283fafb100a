"""Groups a straight run of operations into the tasks that will compute them.

Each operation gets a stage. One that needs whole operands starts a new stage. A pointwise one joins the stage of its
latest operand if it can take that operand from registers, and otherwise comes just after it. Connected operations of
one stage form a group, so no group can depend on itself.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import definition

VIEW_OPS = ("reshape", "transpose", "slice", "reverse", "broadcast")
ANCHOR_OPS = (
    *("linear", "matmul", "conv2d", "depthwise_conv2d", "max_pool2d", "avg_pool2d", "argmax", "take", "gather"),
    *(
        "reduce_sum",
        "reduce_product",
        "reduce_max",
        "reduce_min",
        "reduce_all",
        "reduce_any",
        "dynamic_slice",
        "cyclic_slice",
    ),
)


def is_view(op: Operation) -> bool:
    """One element of a constant is read where it lies too, and so are evenly spaced ones, such as frames."""
    if op.name != "take":
        return op.name in VIEW_OPS
    return (op.operands[0].constant is not None and op.operands[1].rank == 0) or even_steps(op) is not None


def even_steps(take: Operation) -> list[int] | None:
    """By how much constant indices grow along each of their axes, if they do so evenly."""
    indices, length = take.operands[1].constant, take.operands[0].shape[take.attrs["axis"]]
    if indices is None or not indices.size or indices.min() < 0 or indices.max() >= length:
        return None
    steps = [np.unique(np.diff(indices.astype(np.int64), axis=axis)) for axis in range(indices.ndim)]
    return None if any(len(step) > 1 for step in steps) else [int(step.sum()) for step in steps]


def _flows(value: Value, user: Operation) -> bool:
    """Whether `user` could take `value` from registers."""
    maker = value.op
    computed = maker is not None and (definition(maker).pointwise or (maker.name in ANCHOR_OPS and not is_view(maker)))
    return computed and definition(user).pointwise and value.shape == user.result.shape


def _stages(ops: Sequence[Operation]) -> dict[Operation, int]:
    stages: dict[Operation, int] = {}
    stored: dict[Value, int] = {}  # the first stage that can read each value from memory
    latest = 0
    for op in ops:
        if definition(op).pointwise:
            ready = [stages[v.op] if v.op in stages and _flows(v, op) else stored.get(v, 0) for v in op.operands]
            stages[op] = max(ready)
        elif op.name in VIEW_OPS:
            stages[op] = stored.get(op.operands[0], 0)
        else:
            # The gap leaves stages for the pointwise operations that follow this one.
            stages[op] = latest = latest + len(ops) + 1
        stored |= dict.fromkeys(op.results, stages[op] + (op.name not in VIEW_OPS))
    return stages


def _postpone(
    ops: Sequence[Operation], stages: dict[Operation, int], users: Mapping[Value, list[Operation | None]]
) -> None:
    """Moves a pointwise operation to its users' stage, where that leaves less to store."""
    # For each operation: the fewest bytes for each element from which a later stage could compute it.
    needed: dict[Operation, int] = {}
    for op in (op for op in ops if definition(op).pointwise):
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
    ordered = [sorted(group, key=lambda op: definition(op).pointwise) for group in found.values()]
    return sorted(ordered, key=lambda group: (stages[group[0]], group[0].name not in VIEW_OPS))
