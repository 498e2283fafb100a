"""Estimates the instructions of a task from its strides alone. Writing its kernel for every layout would take too long.

Only the differences between layouts matter. A vector of neighbouring elements is one load or store, and a strided one
takes as many as it has lanes.
"""

import math

from codegen.kernels.kernel import line_of
from codegen.kernels.pointwise.chain import joined_axes
from codegen.tasks.tree import Task
from codegen.tasks.views import Relocation, View
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.ir import F32
from midlevel_tosa.ops import Trait, has

_STRIDED_STORE, _OPERATION, _LOOP, _ACROSS_LANES = 1.5, 2, 2, 6
_TILE_ROWS = 4  # a product uses each vector of its right side for about so many rows
_LIKELY_COALESCED = 1 / 4
_RING_ACCESSES = ("dynamic_update", "cyclic_slice")


def movable_views(task: Task) -> list[View]:
    """Those whose layout is priced here. Any other stays as its kernel is used to having it."""
    op, own = task.anchor, [view for _, view in task.reads + task.writes]
    if op is None:
        shifts = task.is_copy and own[0].overlaps(own[1])  # which relies on the order of its accesses
        return [] if shifts else own
    if op.name == "matmul":
        return task.sources + own
    if op.name == "linear":
        return task.sources[:-2] + own
    return task.sources[:1] + own if has(op, Trait.SLIDING, Trait.REDUCTION) or op.name in _RING_ACCESSES else []


def estimate(task: Task, lanes: int) -> float:
    op, reads, writes = task.anchor, [view for _, view in task.reads], [view for _, view in task.writes]
    if op is None:
        cost = _loop(reads, writes, len(task.chain), lanes)
        return cost * _LIKELY_COALESCED if task.is_copy and _could_go(reads[0], writes[0]) else cost
    x = task.sources[0]
    if op.name == "dynamic_update":
        return _loop([x], [writes[0].sliced(op.attrs["axis"], 0, x.shape[op.attrs["axis"]])], 0, lanes)
    if op.name == "cyclic_slice":
        sources, results = ([view.sliced(op.attrs["axis"], 0, 1) for view in views] for views in ([x, *reads], writes))
        return int(op.attrs["size"]) * _loop(sources, results, len(task.chain), lanes)
    if has(op, Trait.REDUCTION):
        return _reduction(x, op.attrs["axis"], lanes)
    work = max(at(op_macs(op), 0), x.size) / lanes
    cost = sum(view.size for view in reads if _is_strided(view)) + sum(
        view.size * _STRIDED_STORE for view in writes if _is_strided(view)
    )
    rows = task.sources[:-2] if op.name == "linear" else [x]
    if has(op, Trait.SLIDING) and (op.name != "conv2d" or op.operands[1].shape[1:3] != (1, 1)):
        # Windows take their channels in vectors, and their pixels in runs.
        return cost + work * (lanes * _is_strided(x) + sum(map(_is_shuffled, (x, *writes))) / _TILE_ROWS)
    if op.name == "matmul" and lanes > 1 and _is_strided(right := task.sources[1]):
        cost += right.size * math.ceil(x.shape[1] / _TILE_ROWS)
    # A float is broadcast from wherever it lies. Integers come several to a word, and would be gathered first.
    cost += sum(view.size / lanes if x.dtype == F32 else view.size + work for view in rows if _is_strided(view))
    line = min(line_of(view.shape, view.strides)[0] for view in (*rows, *reads, *writes))
    return cost + work / min(line, _TILE_ROWS)


def _is_strided(view: View) -> bool:
    return bool(view.shape) and view.strides[-1] not in (0, 1)


def _is_shuffled(view: View) -> bool:
    strides = [abs(stride) for stride in view.strides if stride]
    return strides != sorted(strides, reverse=True)


def _loop(reads: list[View], writes: list[View], operations: int, lanes: int) -> float:
    """It goes through its first result in memory order."""
    shape, size = writes[0].shape, writes[0].size
    order = sorted(range(len(shape)), key=lambda axis: -abs(writes[0].strides[axis]))
    if not size or not (runs := joined_axes(shape, order, reads + writes)):
        return 0
    axis, length = runs[-1]
    vectors = size // length * math.ceil(length / lanes)
    cost: float = vectors * operations * _OPERATION + size // length * _LOOP
    cost += sum(vectors if view.strides[axis] in (0, 1) else size for view in reads)
    return cost + sum(vectors if view.strides[axis] == 1 or lanes == 1 else size * _STRIDED_STORE for view in writes)


def _could_go(source: View, destination: View) -> bool:
    """Whether the copy moves a whole temporary, and its rows stay rows."""
    relocation = Relocation(source, destination)
    return source.buffer.home == "temporary" and relocation.possible and relocation.keeps_rows


def _reduction(x: View, axis: int, lanes: int) -> float:
    length = max(x.shape[axis], 1)
    if x.strides[axis] == 1 and lanes > 1 and length >= 4:
        return x.size // length * (math.ceil(length / lanes) + _ACROSS_LANES)
    runs = joined_axes(x.shape, [other for other in range(len(x.shape)) if other != axis], [x])
    return x.size / min(runs[-1][1], lanes) if runs and x.strides[runs[-1][0]] == 1 else x.size
