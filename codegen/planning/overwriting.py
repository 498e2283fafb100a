"""How far a task's result may lie over an operand that nothing reads afterwards.

A kernel that works row by row has finished with the start of its operand long before it ends. A 3x3 convolution with
padding reads the image's rows r - 1 to r + 1 for row r of its result. So if the result starts a little over one row
before the operand, each write lands on bytes that will not be read again:

    operand        | 0 | 1 | 2 | 3 |
    result   | 0 | 1 | 2 | 3 |

That distance is the *lead*. The layer then takes little more memory than the larger of its images, not their sum.
In the code, a row is a run along the last axis: for an image, one pixel's channels.
"""

from typing import TypeAlias

import numpy as np

from codegen.kernels.rules import KernelRule, rule_for
from codegen.tasks.tree import Task, accesses
from codegen.tasks.views import Buffer

Leads: TypeAlias = dict[Task, dict[tuple[Buffer, Buffer], int]]


def leads(task: Task, slack: int) -> dict[tuple[Buffer, Buffer], int]:
    """For (operand, result): by how many bytes the result must start before the operand. `slack` is the kernel's."""
    if task.ring_axis is not None or not all(view.is_dense and not view.shifts for _, view in task.writes):
        return {}
    # Without an anchor, each element is a row. What matters is linear in them, so the two at the ends suffice.
    width, size = task.shape[-1] if task.anchor else 1, task.writes[0][1].size
    rows = np.arange(size // width) if task.anchor else np.array([0, size - 1])
    firsts = [(view, rows * width if view.is_dense else None) for _, view in task.reads]
    first_read = kernel.first_read if (kernel := rule_for(task.anchor, KernelRule)) else None
    for i, view in enumerate(task.sources):
        firsts.append((view, first_read(task, view, rows) if first_read and i == 0 and view.is_dense else None))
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
