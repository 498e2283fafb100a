"""Recognises a product that differs from an earlier one only in its weights and buffers, and so needs no new code.

The library would merge the two kernels anyway, but only after writing both. In a ResNet, whose blocks repeat, that
writing would take much of the conversion's time.
"""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from codegen.kernels.kernel import Kernel
from codegen.tasks.tree import Task
from codegen.tasks.views import View
from midlevel_tosa.ir import Value


def signature(k: Kernel, task: Task) -> Hashable:
    """All that the code depends on, once `k` holds the packed weights. Its parameters show how they were packed."""
    assert task.anchor
    numbers: dict[Value, int] = {}

    def value(x: Value) -> Hashable:
        return numbers.setdefault(x, len(numbers)), x.type, x.constant is None

    def layout(view: View) -> Hashable:
        return view.dtype, view.shape, view.strides, bool(view.shifts), view.buffer.home, view.buffer.size > 1

    def contents(view: View) -> Hashable:
        return view.offset, _frozen(view.buffer.data)

    reads, ops = [view for _, view in task.reads], (task.anchor, *task.chain)
    return (
        repr(
            (
                k.parameters,
                k.block,
                task.ring_axis,
                task.rows and task.rows.most,
                k.policy.spends_workspace,
                k.policy.calls,
            )
        ),
        tuple((op.name, _frozen(op.attrs), *map(value, (*op.operands, *op.results))) for op in ops),
        tuple((value(x), layout(view)) for x, view in task.reads),
        tuple((value(x), layout(view)) for x, view in task.writes),
        tuple(contents(view) for view in reads if view.buffer.data is not None),
        tuple(map(reads.index, reads)),
        tuple(map(layout, task.sources)),
    )


def complete(k: Kernel, task: Task, earlier: Kernel, its_task: Task) -> None:
    """Gives `k` the rest of its arguments, in the places that they had in the earlier call."""
    reads = {old: new for (_, old), (_, new) in zip(its_task.reads, task.reads, strict=True)}
    workspaces = {buffer: replace(buffer) for buffer in earlier.workspaces}
    for view in earlier.arguments[len(k.arguments) :]:
        if view.buffer in workspaces:
            k.arguments.append(replace(view, buffer=workspaces[view.buffer]))
        else:
            assert view in reads or view.constant is not None, "an argument belongs to the earlier task"
            k.arguments.append(reads.get(view, view))
    k.parameters, k.workspaces = earlier.parameters, list(workspaces.values())
    k.overread, k.slack = earlier.overread, earlier.slack


def _frozen(item: Any) -> Hashable:
    if isinstance(item, dict):
        return tuple((key, _frozen(part)) for key, part in item.items())
    return (item.dtype, item.shape, item.tobytes()) if isinstance(item, np.ndarray) else repr(item)
