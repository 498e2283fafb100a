"""TFLite operators that make tensors or rearrange their elements, whatever their type."""

import numpy as np

from frontends.layers import indexing, padding
from frontends.layers.tensors import arange, axes_of, axis_of, shape_constant, split, split_evenly
from frontends.tflite.inlining import COPY
from frontends.tflite.node import TfliteNode, lowering
from frontends.tflite.patterns import MARGINS
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, I32, Value
from midlevel_tosa.ops.pointwise import broadcast_shape


@lowering("SHAPE", any_type=True)
def _shape(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("out_type")  # the output tensor says the same
    return shape_constant(b, node[0].shape, node.output().dtype)


@lowering(COPY, "DENSIFY", any_type=True)
def _copy(b: Builder, node: TfliteNode) -> Value:
    return node[0]


@lowering("RANK", any_type=True)
def _rank(b: Builder, node: TfliteNode) -> Value:
    return b.const(node[0].rank, I32)


@lowering("BROADCAST_ARGS")
def _common_shape(b: Builder, node: TfliteNode) -> Value:
    shapes = [node.dims(i, "a shape") for i in (0, 1)]
    rank = max(map(len, shapes))
    return shape_constant(b, broadcast_shape([(*[1] * (rank - len(x)), *x) for x in shapes]), node[0].dtype)


@lowering("RANGE")
def _range(b: Builder, node: TfliteNode) -> Value:
    start, stop, step = (node.scalar(i, "a range") for i in range(3))
    if node[0].dtype != F32 or not step or any(isinstance(x, Length) for x in (start, stop, step)):
        return arange(b, start, stop, step, node[0].dtype)
    # TFLite counts in float32, where 0.3 / 0.1 is 3, and adds the step again and again.
    with np.errstate(all="ignore"):
        count = float((np.float32(stop) - np.float32(start)) / np.float32(step))
    terms = np.full(arange(b, 0, count, 1, I32).type.size, step, F32)
    terms[:1] = start
    return b.const(np.cumsum(terms, dtype=F32))


@lowering("FILL", any_type=True)
def _fill(b: Builder, node: TfliteNode) -> Value:
    return b.broadcast(b.reshape(node[1], ()), node.dims(0, "the shape"))


@lowering("ZEROS_LIKE", any_type=True)
def _zeros(b: Builder, node: TfliteNode) -> Value:
    return b.zeros(node[0].type)


@lowering("ONE_HOT", any_type=True)
def _one_hot(b: Builder, node: TfliteNode) -> Value:
    axis = axis_of(node.get("axis"), node[0].rank + 1)
    return indexing.one_hot(b, node[0], node.integer(1, "the depth"), axis, node[3], node[2])


@lowering("BROADCAST_TO", any_type=True)
def _broadcast(b: Builder, node: TfliteNode) -> Value:
    return b.broadcast(node[0], node.dims(1, "the shape"))


@lowering("TILE", any_type=True)
def _tile(b: Builder, node: TfliteNode) -> Value:
    x, repeats = node[0], node.dims(1, "the repeats")
    if len(repeats) == x.rank and all(1 in pair for pair in zip(x.shape, repeats, strict=True)):
        return b.broadcast(x, [dim * count for dim, count in zip(x.shape, repeats, strict=True)])
    return b.op("tile", x, multiples=repeats)


@lowering("RESHAPE", any_type=True)
def _reshape(b: Builder, node: TfliteNode) -> Value:
    """The shape is the second input, or else an option, in which [0] is a scalar's, or else only the output's."""
    option, given = node.get("new_shape", []), node.optional(1)
    if given and given.rank == 1:
        return b.reshape(node[0], node.dims(1, "the shape"))
    return b.reshape(node[0], () if option == [0] else option or node.output().shape)


@lowering("EXPAND_DIMS", any_type=True)
def _expand(b: Builder, node: TfliteNode) -> Value:
    return b.unsqueeze(node[0], node.axis(1, node[0].rank + 1))


@lowering("SQUEEZE", any_type=True)
def _squeeze(b: Builder, node: TfliteNode) -> Value:
    x = node[0]
    axes = {axis_of(axis, x.rank) for axis in node.get("squeeze_dims", [])}
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if (axis not in axes if axes else dim != 1)])


@lowering("TRANSPOSE", any_type=True)
def _transpose(b: Builder, node: TfliteNode) -> Value:
    return b.transpose(node[0], axes_of(node.ints(1, "the order of the axes"), node[0].rank))


@lowering("REVERSE_V2", any_type=True)
def _reverse(b: Builder, node: TfliteNode) -> Value:
    x = node[0]
    for axis in axes_of(node.ints(1, "the axes"), x.rank):
        x = b.op("reverse", x, axis=axis)
    return x


@lowering("CONCATENATION", any_type=True)
def _concatenate(b: Builder, node: TfliteNode) -> Value:
    parts = [b.with_rank(part, 1) for part in (node[0], *node.operands[1:])]
    return b.concat(parts, axis_of(node.get("axis"), parts[0].rank))


@lowering("PACK", any_type=True)
def _pack(b: Builder, node: TfliteNode) -> Value:
    require(node.get("values_count") == len(node.inputs), "values_count does not fit the inputs")
    axis = axis_of(node.get("axis"), node[0].rank + 1)
    return b.concat([b.unsqueeze(part, axis) for part in node.operands], axis)


@lowering("UNPACK", any_type=True)
def _unpack(b: Builder, node: TfliteNode) -> list[Value]:
    x, axis, count = node[0], axis_of(node.get("axis"), node[0].rank), node.get("num")
    require(x.shape[axis] == count, f"the shape {list(x.shape)} does not hold {count} parts")
    return [b.index(x, axis, i) for i in limits.unrolled(count)]


@lowering("SPLIT", any_type=True)
def _split(b: Builder, node: TfliteNode) -> list[Value]:
    require(node.get("num_splits") == len(node.used) > 0, "num_splits does not fit the outputs")
    return split_evenly(b, node[1], node.axis(0, node[1].rank), len(node.used))


@lowering("SPLIT_V", any_type=True)
def _split_unevenly(b: Builder, node: TfliteNode) -> list[Value]:
    x, axis, sizes = node[0], node.axis(2, node[0].rank), node.dims(1, "the sizes")
    require(node.get("num_splits") == len(sizes), "num_splits does not fit the sizes")
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return split(b, x, axis, [rest if size == -1 else size for size in sizes])


def _pairs(node: TfliteNode, index: int, what: str) -> list[tuple[Dim, Dim]]:
    amounts = node.dims(index, what)
    require(len(amounts) % 2 == 0 and all(n >= 0 for n in amounts if isinstance(n, int)), f"{amounts} cannot be {what}")
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def _zero(b: Builder, node: TfliteNode) -> Value:
    """What stands for a real 0 in the output."""
    return b.const(np.array(node.output().zero_point), node[0].dtype)


@lowering("PAD", "PADV2", any_type=True)
def _pad(b: Builder, node: TfliteNode) -> Value:
    fill = b.reshape(node.optional(2) or _zero(b, node), ())
    return padding.pad(b, node[0], _pairs(node, 1, "the padding"), fill=fill)


@lowering("MIRROR_PAD", any_type=True)
def _mirror(b: Builder, node: TfliteNode) -> Value:
    return padding.pad(b, node[0], _pairs(node, 1, "the padding"), node.one_of("mode", "REFLECT", "SYMMETRIC").lower())


@lowering("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", any_type=True)
def _blocks(b: Builder, node: TfliteNode) -> Value:
    x, size = node[0], node.get("block_size")
    require(x.rank == 4 and size > 0, "it takes an image and a positive block size")
    n, h, w, c = x.shape
    if node.kind == "SPACE_TO_DEPTH":
        blocks, shape = (n, h // size, size, w // size, size, c), (n, h // size, w // size, -1)
    else:
        blocks, shape = (n, h, w, size, size, -1), (n, h * size, w * size, -1)
    return b.reshape(b.transpose(b.reshape(x, blocks), (0, 1, 3, 2, 4, 5)), shape)


def _block_shape(node: TfliteNode) -> tuple[list[int], list[tuple[Dim, Dim]]]:
    block, margins = node.ints(1, "the block"), _pairs(node, 2, "the margins")
    require(0 < len(block) == len(margins) < node[0].rank and min(block) > 0, "the block does not fit the input")
    return block, margins


@lowering("SPACE_TO_BATCH_ND", any_type=True)
def _space_to_batch(b: Builder, node: TfliteNode) -> Value:
    block, margins = _block_shape(node)
    end = len(block) + 1
    x = padding.pad(b, node[0], [(0, 0), *margins, *[(0, 0)] * (node[0].rank - end)], fill=_zero(b, node))
    sizes = [length // size for length, size in zip(x.shape[1:], block, strict=False)]
    x = b.reshape(x, (x.shape[0], *(n for pair in zip(sizes, block, strict=True) for n in pair), *x.shape[end:]))
    order = [*range(2, 2 * end, 2), 0, *range(1, 2 * end - 1, 2), *range(2 * end - 1, x.rank)]
    return b.reshape(b.transpose(x, order), (-1, *sizes, *node[0].shape[end:]))


@lowering(MARGINS, any_type=True)
def _margins(b: Builder, node: TfliteNode) -> Value:
    pads, crops = _pairs(node, 1, "the padding"), _pairs(node, 2, "the crops")
    require(len(pads) == len(crops), "the crops do not fit the padding")
    amounts = [(pad[0] - crop[0], pad[1] - crop[1]) for pad, crop in zip(pads, crops, strict=True)]
    return padding.pad(b, node[0], [(0, 0), *amounts, (0, 0)], fill=_zero(b, node))


@lowering("BATCH_TO_SPACE_ND", any_type=True)
def _batch_to_space(b: Builder, node: TfliteNode) -> Value:
    (block, margins), shape = _block_shape(node), node[0].shape
    count, x = len(block), b.reshape(node[0], (*block, -1, *shape[1:]))
    order = [count, *(axis for i in range(count) for axis in (count + 1 + i, i)), *range(2 * count + 1, x.rank)]
    sizes = [length * size for length, size in zip(shape[1:], block, strict=False)]
    x = b.reshape(b.transpose(x, order), (x.shape[count], *sizes, *shape[count + 1 :]))
    for axis, (before, after) in enumerate(margins, 1):
        x = b.slice(x, axis, before, x.shape[axis] - before - after)
    return x
