"""ONNX operators that pick or replace elements."""

import math

import numpy as np

from frontends.layers import indexing, numeric, scatter_add
from frontends.layers.tensors import along, axes_of, convert, fixed, python_slice
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I64, Value

_COMBINATIONS = {"none": None, "add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}


@lowers("Slice")
def _slice(b: Builder, node: OnnxNode) -> Value:
    x, starts, ends = node[0], node.need_dims(1, "starts"), node.need_dims(2, "ends")
    axes = axes_of(node.ints(3, "axes") or range(len(starts)), x.rank)
    steps = node.ints(4, "steps") or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "starts, ends, axes and steps differ in length")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and isinstance(start, int) and isinstance(length := x.shape[axis], int):
            start = max(start, -length)  # unlike Python, ONNX then starts at the first element
        x = python_slice(b, x, axis, start, end, step)
    return x


@lowers("Gather")
def _gather(b: Builder, node: OnnxNode) -> Value:
    return indexing.take(b, node[0], node[1], node.axis(0))


@lowers("GatherElements")
def _gather_elements(b: Builder, node: OnnxNode) -> Value:
    return indexing.take_along(b, node[0], node[1], node.axis(0))


@lowers("GatherND")
def _gather_nd(b: Builder, node: OnnxNode) -> Value:
    return indexing.gather_nd(b, node[0], node[1], node.get("batch_dims", 0))


def _combination(node: OnnxNode) -> str | None:
    return _COMBINATIONS[node.one_of("reduction", *_COMBINATIONS)]


@lowers("ScatterND")
def _scatter_nd(b: Builder, node: OnnxNode) -> Value:
    if _combination(node) == "add" and (summed := scatter_add.of_rows(b, node[0], node[1], node[2])):
        return summed
    return indexing.scatter_nd(b, node[0], node[1], node[2], _combination(node))


@lowers("ScatterElements", "Scatter")
def _scatter_elements(b: Builder, node: OnnxNode) -> Value:
    if _combination(node) == "add" and (summed := scatter_add.along(b, node[0], node[1], node[2], node.axis(0))):
        return summed
    return indexing.put_along(b, node[0], node[1], node[2], node.axis(0), _combination(node))


@lowers("TensorScatter")
def _update_cache(b: Builder, node: OnnxNode) -> Value:
    cache, update, axis = node[0], node[1], node.axis(-2)
    require(axis > 0 and update.rank == cache.rank, "the update does not fit the cache")
    outer, length, count = cache.type.static_shape[:axis], cache.type.static_shape[axis], update.type.static_shape[axis]
    positions = b.add(along(b, node.optional(2) or b.const([0], I64), 0, axis + 1), np.arange(count))
    if node.one_of("mode", "linear", "circular") == "circular":
        positions = numeric.floor_mod(b, positions, b.const(length, I64))
    rows = math.prod(outer)
    positions = b.reshape(b.broadcast(positions, (*outer, count)), (rows, count))
    written = b.op("scatter", b.reshape(cache, (rows, length, -1)), positions, b.reshape(update, (rows, count, -1)))
    return b.reshape(written, cache.shape)


@lowers("Compress")
def _compress(b: Builder, node: OnnxNode) -> Value:
    x = b.reshape(node[0], (-1,)) if node.get("axis", None) is None else node[0]
    kept = np.flatnonzero(node.constant(1, "the condition, which decides the result's shape,"))
    return indexing.take(b, x, b.const(kept, I64), node.axis(0, x.rank))


@lowers("NonZero")
def _non_zero(b: Builder, node: OnnxNode) -> Value:
    return b.const(np.nonzero(np.atleast_1d(node.constant(0, "its input, which decides the result's shape,"))), I64)


@lowers("OneHot")
def _one_hot(b: Builder, node: OnnxNode) -> Value:
    indices, depth = convert(b, node[0], I64), int(fixed(node.scalar(1, "the depth"), "the depth"))
    require(depth > 0 and node[2].shape == (2,), "it takes a positive depth and two values")
    indices = b.pointwise("select", b.pointwise("greater", 0, indices), b.add(indices, depth), indices)
    off, on = (b.index(node[2], 0, i) for i in (0, 1))
    return indexing.one_hot(b, indices, depth, node.axis(-1, indices.rank + 1), off, on)


@lowers("ReverseSequence")
def _reverse_sequence(b: Builder, node: OnnxNode) -> Value:
    x, lengths = node.operands
    time, batch = axes_of([node.get("time_axis", 0), node.get("batch_axis", 1)], x.rank)
    if lengths.constant is not None and all(length == x.shape[time] for length in lengths.constant.flat):
        return b.op("reverse", x, axis=time)
    steps = along(b, b.const(np.arange(fixed(x.shape[time], "a reversed sequence")), I64), time, x.rank)
    ends = along(b, lengths, batch, x.rank)
    sources = b.op("select", b.op("greater", ends, steps), b.sub(b.sub(ends, 1), steps), steps)
    return indexing.take_along(b, x, b.broadcast(sources, x.shape), time)
