"""How far a task's result may lie over an operand that nothing reads afterwards.

A kernel that works row by row has finished with the start of its operands long before it ends. So the result need only
start a few rows before them: a convolution then takes little more memory than the larger of its two images.
"""

from typing import TypeAlias

import numpy as np

from codegen.planning.tasks import Task, accesses
from codegen.planning.views import Buffer, View
from midlevel_tosa.ir import Array
from midlevel_tosa.ops.window import WINDOW_OPS, windows

Leads: TypeAlias = dict[Task, dict[tuple[Buffer, Buffer], int]]


def leads(task: Task, slack: int) -> dict[tuple[Buffer, Buffer], int]:
    """For (operand, result): by how many bytes the result must start before the operand. `slack` is the kernel's."""
    if task.ring_axis is not None or not all(view.is_dense and not view.shifts for _, view in task.writes):
        return {}
    # Without an anchor, each element is a row. What matters is linear in them, so the two at the ends suffice.
    width, size = task.shape[-1] if task.anchor else 1, task.writes[0][1].size
    rows = np.arange(size // width) if task.anchor else np.array([0, size - 1])
    firsts = [(view, rows * width if view.is_dense else None) for _, view in task.reads]
    firsts += [(view, None if i else _first_read(task, view, rows)) for i, view in enumerate(task.sources)]
    barred = {view.buffer for view, first in firsts if first is None or view.shifts}
    barred |= {view.buffer for view, writes in accesses(task) if writes}
    found: dict[tuple[Buffer, Buffer], int] = {}
    for _, out in task.writes:
        written = (out.offset + np.minimum(rows + slack + 1, size // width) * width) * out.dtype.itemsize
        for view, first in firsts:
            if first is not None and view.buffer not in barred:
                lead = int((written - (view.offset + first) * view.dtype.itemsize).max())
                found[view.buffer, out.buffer] = max(lead, found.get((view.buffer, out.buffer), 0))
    return found


def _first_read(task: Task, x: View, rows: Array) -> Array | None:
    """For each row of the result, an element of `x` before which it reads none."""
    assert task.anchor
    if not x.is_dense or task.anchor.name not in ("linear", *WINDOW_OPS):
        return None
    if task.anchor.name == "linear":
        return rows * x.shape[-1]
    n, *at = np.unravel_index(rows, task.shape[:3])
    top, left = (np.maximum(i * w.stride - w.before, 0) for i, w in zip(at, windows(task.anchor), strict=True))
    return np.asarray(((n * x.shape[1] + top) * x.shape[2] + left) * x.shape[3])
