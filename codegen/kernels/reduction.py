"""Reductions along one axis."""

from collections.abc import Callable
from functools import partial

import numpy as np

from codegen.kernels.kernel import Kernel, Span, in_register
from codegen.kernels.pointwise import operators
from codegen.kernels.pointwise.chain import Chain, joined_axes
from codegen.kernels.rules import kernel
from codegen.kernels.scheduling import is_scheduled, schedule, turns_at_once
from codegen.loops.expr import Const, Expr, Type, apply, const, convert, fence, index, select, shuffle
from codegen.tasks.tree import Task
from midlevel_tosa.ir import BOOL, F32, I32, DType
from midlevel_tosa.ops.pooling import lowest

Combine = Callable[[Expr, Expr], Expr]
# A long float sum is added up in blocks, so that its rounding error does not grow with its length.
_BLOCK = 256
_UNROLLED = 16


def across_lanes(k: Kernel, vector: Expr, combine: Combine) -> Expr:
    """Combines a vector's lanes into a scalar."""
    while (lanes := vector.type.lanes) // 2 in k.target.widths[1:]:
        vector = k.let(vector)
        vector = combine(*(k.let(shuffle(vector, list(range(i, i + lanes // 2)))) for i in (0, lanes // 2)))
    distance = vector.type.lanes
    while distance := distance // 2:
        vector = k.let(vector)
        vector = combine(vector, k.let(shuffle(vector, [lane ^ distance for lane in range(vector.type.lanes)])))
    return shuffle(vector, [0])


def _neutral(name: str, dtype: DType) -> float:
    if name in ("max", "min"):
        return lowest(dtype) if name == "max" else np.inf if dtype == F32 else int(np.iinfo(dtype).max)
    return int(name in ("mul", "and"))


def reduce(name: str, k: Kernel, task: Task) -> None:
    """`name` is the primitive that combines two partial results."""
    assert task.anchor
    axis, view = task.anchor.attrs["axis"], task.sources[0]
    x, chain, length = k.tensor(view, "x"), Chain(k, task), view.shape[axis]
    combine: Combine = partial(operators.extreme if name in ("min", "max") else apply, name)
    neutral, stride = _neutral(name, x.dtype), x.strides[axis]
    widest = 1 if x.dtype == BOOL or x.dtype.itemsize == 8 else k.target.lanes
    others = [other for other in range(len(x.shape)) if other != axis]
    runs = joined_axes(x.shape, others, [view, *(other for _, other in task.reads + task.writes)]) or [(axis, 1)]
    axes, is_unrolled = [run[0] for run in runs], x.dtype == F32 and is_scheduled(k)

    def total(first: Expr, span: Span, inner: int, count: int, step: int) -> Expr:
        """Of `count` spans, `step` elements apart."""
        result = k.variable(const(neutral, Type(in_register(x.dtype), span.lanes)), "total")
        if x.dtype == F32 and name == "add" and count > _BLOCK:
            for start in k.range(count // _BLOCK, "block"):
                k.assign(result, result + fence(total(first + start * (_BLOCK * step), span, inner, _BLOCK, step)))
            first, count = first + count // _BLOCK * _BLOCK * step, count % _BLOCK
        if is_unrolled and count > 4:  # into two totals in turn, so that neither is waited for
            totals = [result, k.variable(const(neutral, result.type), "total")]
            for turn, i in enumerate(k.unrolled(count, "r", turns_at_once(count, 1, _UNROLLED))):
                k.assign(totals[turn % 2], combine(totals[turn % 2], k.let(k.read(first + i * step, F32, span))))
            return k.let(combine(*totals), "total")
        for i in k.range(count, "r", unroll=4):
            k.assign(result, combine(result, k.let(k.read(first + i * step, x.dtype, span, inner))))
        return result

    def along_axis(first: Expr) -> Expr:
        lanes = k.target.lanes_for(length)
        whole, rest = divmod(length, lanes)
        result = total(first, Span(index(0), lanes, lanes), 1, whole, lanes) if whole else None
        if rest:
            tail = k.read(first + whole * lanes, x.dtype, Span(index(0), lanes, rest))
            tail = k.let(select(Const(Type(I32, lanes), tuple(range(lanes))) < rest, tail, neutral), "tail")
            result = combine(result, tail) if result else tail
        assert result
        return across_lanes(k, result, combine)

    is_along = stride == 1 and widest > 1 and length >= 4
    if is_along and task.rows:  # the last run too is then a loop that can stop early
        runs, axes = [*runs, (axis, 1)], [*axes, axis]
    for position in k.positions_in_use(task, [count for _, count in runs[:-1]]):
        for spans in k.spans(runs[-1][1], "j", widest=1 if is_along else min(widest, chain.widest)):
            for span in spans:
                first = k.let(x.on(axes, [*position, span.start]), "first")
                result = along_axis(first) if is_along else total(first, span, x.strides[axes[-1]], length, stride)
                chain.along(
                    axes, position, span, operators.wrapped(result, x.dtype) if name in ("add", "mul") else result
                )
    if is_unrolled:
        schedule(k)


kernel("reduce_sum")(partial(reduce, "add"))
kernel("reduce_product")(partial(reduce, "mul"))
kernel("reduce_all")(partial(reduce, "and"))
kernel("reduce_any")(partial(reduce, "or"))
kernel("reduce_max")(partial(reduce, "max"))
kernel("reduce_min")(partial(reduce, "min"))


@kernel("argmax")
def argmax(k: Kernel, task: Task) -> None:
    """As in NumPy, the first NaN wins."""
    assert task.anchor
    axis, x, chain = task.anchor.attrs["axis"], k.tensor(task.sources[0], "x"), Chain(k, task)
    one = Span(index(0))
    for position in k.positions_in_use(task, task.shape):
        first = k.let(x.at(*position[:axis], 0, *position[axis:]), "first")
        best, winner = k.variable(k.read(first, x.dtype, one), "best"), k.variable(const(0, Type(I32)), "winner")
        for i in k.range(x.shape[axis], "r", start=1):
            value = k.let(k.read(first + i * x.strides[axis], x.dtype, one))
            wins = value > best
            if x.dtype == F32:
                wins = wins | (apply("ne", value, value) & apply("eq", best, best))
            wins = k.let(wins, "wins")
            k.assign(winner, select(wins, convert(i, I32), winner))
            k.assign(best, select(wins, value, best))
        chain.along(range(len(position)), position[:-1], Span(position[-1]) if position else one, winner)
