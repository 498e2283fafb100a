"""Keeps time an axis of its own in the outer products and the queries of linear attention and selective scans.

A `matmul` has one batch axis, so a product for each head and frame merges the two: [H, T, ...] becomes [H * T, ...],
which cannot stream. Where one side is a vector, a multiplication and a sum do the same on any number of axes.
"""

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length, Shape, volume
from midlevel_tosa.ir import F32, Graph, Operation, Value
from midlevel_tosa.rewrite import rebuild


def split_batches(graph: Graph) -> Graph:
    return rebuild(graph, _split) if any(op.name == "matmul" for op in graph.ops) else graph


def _split(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    if op.name != "matmul" or any(x.dtype != F32 for x in operands):
        return None
    sizes = (*op.operands[0].shape[1:], op.result.shape[2])
    batch = max(map(_batch_axes, operands), key=len)
    if 1 not in sizes or any(isinstance(size, Length) for size in sizes):
        return None
    if len(batch) < 2 or isinstance(batch[0], Length):
        return None
    (rows, terms, columns), axis = sizes, len(batch) + 1
    left, right = b.reshape(operands[0], (*batch, rows, terms, 1)), b.reshape(operands[1], (*batch, 1, terms, columns))
    products = b.mul(left, right)
    return b.reshape(products if terms == 1 else b.op("reduce_sum", products, axis=axis), op.result.shape)


def _batch_axes(x: Value) -> Shape:
    """The axes that were merged into the first."""
    op = x.made_by("reshape")
    shape = tuple(dim for dim in op.operands[0].shape if dim != 1) if op else ()
    return next((shape[:count] for count in range(len(shape) + 1) if volume(shape[:count]) == x.shape[0]), ())
