"""The operators that need no code: each result is its operand's memory, read with other strides."""

from dataclasses import replace

import numpy as np

from codegen.kernels.rules import view
from codegen.tasks.tree import Control, Item, Task
from codegen.tasks.views import Counter, View
from midlevel_tosa.ir import Operation


@view("reshape")
def _reshape(op: Operation, operands: list[View], block: list[Item]) -> View:
    """Axes that are not adjacent in memory cannot merge, so those are copied first."""
    (x,), shape = operands, op.result.type.static_shape
    if reshaped := x.reshaped(shape):
        return reshaped
    dense = View.new(x.type)
    block.append(Task.copy(x, dense, op.location))
    return View.whole(dense.buffer, shape)


@view("transpose")
def _transpose(op: Operation, operands: list[View], block: list[Item]) -> View:
    return operands[0].transposed(op.attrs["perm"])


@view("slice")
def _slice(op: Operation, operands: list[View], block: list[Item]) -> View:
    (x,) = operands
    for axis, size in enumerate(op.result.type.static_shape):
        x = x.sliced(axis, op.attrs["start"][axis], size, op.attrs["stride"][axis])
    return x


@view("reverse")
def _reverse(op: Operation, operands: list[View], block: list[Item]) -> View:
    return operands[0].reversed(op.attrs["axis"])


@view("broadcast")
def _broadcast(op: Operation, operands: list[View], block: list[Item]) -> View:
    return operands[0].broadcast(op.result.type.static_shape)


def _takes_in_place(take: Operation) -> bool:
    """One element of a constant is read where it lies, and so are evenly spaced ones, such as frames."""
    return (take.operands[0].constant is not None and take.operands[1].rank == 0) or _even_steps(take) is not None


@view("take", applies=_takes_in_place)
def _take(op: Operation, operands: list[View], block: list[Item]) -> View:
    (x, chosen), axis = operands, op.attrs["axis"]
    if (steps := _even_steps(op)) is not None:
        x, stride = x.sliced(axis, int(np.asarray(op.operands[1].constant).flat[0]), 1), x.strides[axis]
        strides = (*x.strides[:axis], *(step * stride for step in steps), *x.strides[axis + 1 :])
        return replace(x, shape=op.result.type.static_shape, strides=strides)
    counter = Counter(x.shape[axis])
    block.append(Control("choose", sources=[chosen], counter=counter))
    return x.transposed([axis, *(other for other in range(len(x.shape)) if other != axis)]).element(counter)


def _even_steps(take: Operation) -> list[int] | None:
    """By how much constant indices grow along each of their axes, if they do so evenly."""
    indices, length = take.operands[1].constant, take.operands[0].shape[take.attrs["axis"]]
    if indices is None or not indices.size or indices.min() < 0 or indices.max() >= length:
        return None
    steps = [np.unique(np.diff(indices.astype(np.int64), axis=axis)) for axis in range(indices.ndim)]
    return None if any(len(step) > 1 for step in steps) else [int(step.sum()) for step in steps]
