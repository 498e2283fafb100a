"""Reads and writes at positions known only at run time. Every index is clamped first."""

from codegen.kernels import copies
from codegen.kernels.kernel import Kernel, Span, Tensor
from codegen.kernels.pointwise.chain import Chain, joined_axes
from codegen.kernels.rules import kernel
from codegen.loops.expr import FLAG, Expr, clamp, const, index
from codegen.tasks.tree import Task
from codegen.tasks.views import View
from midlevel_tosa.ir import DType


def _position(k: Kernel, indices: Tensor, at: list[Expr], last: int) -> Expr:
    return k.let(index(clamp(k.read(indices.at(*at), indices.dtype, Span(index(0))), 0, last)), "position")


def _largest_source(task: Task) -> int:
    return max(view.size for view in task.sources)


@kernel("take", "gather", "dynamic_slice", most_touched=lambda task: task.writes[0][1].size)
def gather(k: Kernel, task: Task) -> None:
    op = task.anchor
    assert op
    x, indices, chain = k.tensor(task.sources[0], "x"), k.tensor(task.sources[1], "indices"), Chain(k, task)
    axis, rank = op.attrs.get("axis", 1), len(indices.shape)
    shape, is_indexed = task.shape or (1,), op.name != "dynamic_slice" and axis == len(x.shape) - 1
    widest = 1 if is_indexed or x.dtype.itemsize == 8 else chain.widest

    for outer in k.positions_in_use(task, shape[:-1]):
        for spans in k.spans(shape[-1], "j", widest=widest):
            for span in spans:
                at = [*outer, span.start][: len(task.shape)]
                if op.name == "take":
                    at[axis : axis + rank] = [_position(k, indices, at[axis : axis + rank], x.shape[axis] - 1)]
                elif op.name == "gather":
                    at[1] = _position(k, indices, at[:2], x.shape[1] - 1)
                else:
                    at[axis] = at[axis] + _position(k, indices, [], x.shape[axis] - op.attrs["size"])
                chain.along(range(len(task.shape)), outer, span, k.read(x.at(*at), x.dtype, span, x.strides[-1]))


def _in_memory_order(views: list[View], without: int | None = None) -> list[tuple[int, int]]:
    """The fewest loops over the first view, as `joined_axes` gives them."""
    shape, strides = views[0].shape, views[0].strides
    order = sorted((axis for axis in range(len(shape)) if axis != without), key=lambda axis: -abs(strides[axis]))
    return joined_axes(shape, order, views)


@kernel("cyclic_slice", most_touched=lambda task: task.writes[0][1].size)
def cyclic_slice(k: Kernel, task: Task) -> None:
    """Goes round the ring in its outermost loop."""
    assert task.anchor
    axis, (source, start), chain = task.anchor.attrs["axis"], task.sources, Chain(k, task)
    x, ring, out = k.tensor(source, "x"), k.ring(source, axis, start), chain.writes[0][1]
    runs = _in_memory_order([*(view for _, view in task.writes + task.reads), source], without=axis)
    axes, counts = [axis, *(run[0] for run in runs)], [task.shape[axis], *(run[1] for run in runs)]
    for row, *outer in k.positions(counts[: max(len(runs), 1)]):
        first = k.let(x.on(axes, [ring.place(row), *outer]), "first")
        if not runs:
            chain.along(axes, [], Span(row), k.read(first, x.dtype, Span(row)))
        elif not task.chain and x.dtype.itemsize < 4 and x.strides[axes[-1]] == out.strides[axes[-1]] == 1:
            copies.copy(k, out.on(axes, [row, *outer]), first, counts[-1])
        else:
            for spans in k.spans(counts[-1], "j", widest=1 if x.dtype.itemsize == 8 else chain.widest):
                for span in spans:
                    value = k.read(first + span.start * x.strides[axes[-1]], x.dtype, span, x.strides[axes[-1]])
                    chain.along(axes, [row, *outer], span, value)


def _copy_run(k: Kernel, to: Expr, to_stride: int, source: Expr, stride: int, count: int, dtype: DType) -> None:
    if dtype.itemsize < 4 and stride == to_stride == 1:
        copies.copy(k, to, source, count)
        return
    for spans in k.spans(count, "j", widest=1 if dtype.itemsize == 8 else None):
        for span in spans:
            value = k.read(source + span.start * stride, dtype, span, stride)
            k.write(to + span.start * to_stride, value, span, to_stride)


@kernel("dynamic_update", fuses=False, most_touched=_largest_source)
def dynamic_update(k: Kernel, task: Task) -> None:
    """The result already holds the old values."""
    assert task.anchor
    axis, whole, new = task.anchor.attrs["axis"], task.writes[0][1], task.sources[0]
    out, updates, indices = k.tensor(whole, "out", True), k.tensor(new, "updates"), k.tensor(task.sources[1], "indices")
    start = _position(k, indices, [], whole.shape[axis] - new.shape[axis]) * whole.strides[axis]
    *outer, (last, count) = _in_memory_order([whole.sliced(axis, 0, new.shape[axis]), new]) or [(axis, 1)]
    for at in k.positions([count for _, count in outer]) if new.size else ():
        to, source = (tensor.on([axis for axis, _ in outer], at) for tensor in (out, updates))
        _copy_run(k, to + start, out.strides[last], source, updates.strides[last], count, out.dtype)


@kernel("scatter", fuses=False, most_touched=_largest_source)
def scatter(k: Kernel, task: Task) -> None:
    """The result already holds the old values."""
    out = k.tensor(task.writes[0][1], "out", writable=True)
    updates, indices = k.tensor(task.sources[1], "updates"), k.tensor(task.sources[0], "indices")
    for batch, row in k.positions(updates.shape[:-1]):
        to = out.at(batch, _position(k, indices, [batch, row], out.shape[1] - 1))
        _copy_run(k, to, out.strides[-1], updates.at(batch, row), updates.strides[-1], updates.shape[-1], out.dtype)


@kernel("step.output", fuses=False, most_touched=_largest_source, label="append")
def append(k: Kernel, task: Task) -> None:
    """Adds the frames that exist to those that an output already holds, and counts them."""
    assert task.anchor
    axis, one = task.anchor.attrs["axis"], Span(index(0))
    order = [axis, *(other for other in range(len(task.shape)) if other != axis)]
    x, out = (
        k.tensor(task.sources[0].transposed(order), "x"),
        k.tensor(task.writes[0][1].transposed(order), "out", True),
    )
    count, mask = (
        k.tensor(task.writes[1][1], "count", True),
        k.tensor(task.sources[1], "mask") if task.sources[1:] else None,
    )
    frame = x.shape[1:] or (1,)
    for i in k.range(x.shape[0], "frame"):
        for exists in k.branch(k.read(mask.at(i), mask.dtype, one) if mask else const(True, FLAG)):
            if not exists:
                continue
            place = k.let(k.read(count.pointer, count.dtype, one), "place")
            for outer in k.positions(frame[:-1]):
                for (span,) in k.spans(frame[-1], "j", widest=1 if x.dtype.itemsize == 8 else None):
                    value = k.read(x.at(i, *outer, span.start), x.dtype, span, x.strides[-1])
                    k.write(out.at(place, *outer, span.start), value, span, out.strides[-1])
            k.write(count.pointer, place + 1, one)
