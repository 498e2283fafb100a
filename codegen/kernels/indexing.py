"""Reads and writes at positions known only at run time. Every index is clamped first."""

from dataclasses import replace

from codegen.kernels import copies
from codegen.kernels.kernel import Kernel, Span, Tensor
from codegen.kernels.pointwise.chain import Chain
from codegen.kernels.rules import kernel
from codegen.loops.expr import FLAG, Expr, clamp, const, index
from codegen.tasks.tree import Task


def _position(k: Kernel, indices: Tensor, at: list[Expr], last: int) -> Expr:
    return k.let(index(clamp(k.read(indices.at(*at), indices.dtype, Span(index(0))), 0, last)), "position")


def _largest_source(task: Task) -> int:
    return max(view.size for view in task.sources)


@kernel("take", "gather", "dynamic_slice", "cyclic_slice", most_touched=lambda task: task.writes[0][1].size)
def gather(k: Kernel, task: Task) -> None:
    op = task.anchor
    assert op
    x, indices, chain = k.tensor(task.sources[0], "x"), k.tensor(task.sources[1], "indices"), Chain(k, task)
    if op.name == "cyclic_slice":
        x = replace(x, ring=k.ring(task.sources[0], op.attrs["axis"], task.sources[1]))
    axis, rank = op.attrs.get("axis", 1), len(indices.shape)
    shape, is_indexed = task.shape or (1,), op.name != "dynamic_slice" and axis == len(x.shape) - 1
    widest = 1 if is_indexed or x.dtype.itemsize == 8 else chain.widest

    for outer in k.positions(shape[:-1]):
        for spans in k.spans(shape[-1], "j", widest=widest):
            for span in spans:
                at = [*outer, span.start][: len(task.shape)]
                if op.name == "take":
                    at[axis : axis + rank] = [_position(k, indices, at[axis : axis + rank], x.shape[axis] - 1)]
                elif op.name == "gather":
                    at[1] = _position(k, indices, at[:2], x.shape[1] - 1)
                elif op.name == "dynamic_slice":
                    at[axis] = at[axis] + _position(k, indices, [], x.shape[axis] - op.attrs["size"])
                chain.along(range(len(task.shape)), outer, span, k.read(x.at(*at), x.dtype, span, x.strides[-1]))


@kernel("scatter", "dynamic_update", fuses=False, most_touched=_largest_source)
def scatter(k: Kernel, task: Task) -> None:
    """The result already holds the old values."""
    op = task.anchor
    assert op
    is_scatter, out = op.name == "scatter", k.tensor(task.writes[0][1], "out", writable=True)
    updates, indices = k.tensor(task.sources[is_scatter], "updates"), k.tensor(task.sources[not is_scatter], "indices")
    axis = op.attrs.get("axis", 1)
    start = index(0) if is_scatter else _position(k, indices, [], out.shape[axis] - updates.shape[axis])
    for outer in k.positions(updates.shape[:-1]):
        row = _position(k, indices, outer, out.shape[1] - 1) if is_scatter else None
        if updates.dtype.itemsize < 4 and updates.strides[-1] == out.strides[-1] == 1 and axis < len(outer):
            at = [*outer[:axis], row or outer[axis] + start, *outer[axis + 1 :]]
            copies.copy(k, out.at(*at), updates.at(*outer), updates.shape[-1])
            continue
        for spans in k.spans(updates.shape[-1], "j", widest=1 if out.dtype.itemsize == 8 else None):
            for span in spans:
                at = [*outer, span.start]
                value = k.read(updates.at(*at), updates.dtype, span, updates.strides[-1])
                at[axis] = row or at[axis] + start
                k.write(out.at(*at), value, span, out.strides[-1])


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
