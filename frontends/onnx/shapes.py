"""ONNX operators that make constants, compute shapes or rearrange elements."""

import numpy as np

from frontends.layers import padding, tensors
from frontends.layers.masks import diagonals
from frontends.layers.tensors import axes_of, fixed
from frontends.onnx import precision
from frontends.onnx.constants import constant
from frontends.onnx.element_types import DOUBLE, FLOAT, carrier_of
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, product
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I64, Value
from midlevel_tosa.ops.pointwise import broadcast_shape


@lowers("Constant")
def _constant(b: Builder, node: OnnxNode) -> Value:
    for name, dtype in (("value_float", F32), ("value_floats", F32), ("value_int", I64), ("value_ints", I64)):
        if (value := node.get(name, None)) is not None:
            return b.const(value, dtype)
    if (tensor := node.get("value", None) or node.get("sparse_value", None)) is None:
        raise Refusal("string constants are not supported", "Export the model with numeric tensors.")
    return constant(b, tensor)


@lowers("ConstantOfShape")
def _constant_of_shape(b: Builder, node: OnnxNode) -> Value:
    tensor = node.get("value", None)
    fill, shape = b.const(0, F32) if tensor is None else constant(b, tensor), node.need_dims(0, "shape")
    return precision.moved(b, [fill], lambda inner, xs: inner.broadcast(inner.reshape(xs[0], ()), shape))


@lowers("EyeLike")
def _eye(b: Builder, node: OnnxNode) -> Value:
    require(node[0].rank == 2, "it takes a matrix")
    (rows, columns), code = node[0].type.static_shape, node.get("dtype", None)
    return b.const(np.eye(rows, columns, node.get("k", 0)), node[0].dtype if code is None else carrier_of(code))


@lowers("Range")
def _range(b: Builder, node: OnnxNode) -> Value:
    if node[0].dtype == F32:  # 16-bit floats are counted in this type
        node.one_of("stash_type", FLOAT, DOUBLE)
    node.without_effect("stash_type")
    start, stop, step = (node.scalar(i, "a range") for i in range(3))
    return tensors.arange(b, start, stop, fixed(step, "a range's step"), node[0].dtype)


@lowers("Shape")
def _shape(b: Builder, node: OnnxNode) -> Value:
    return tensors.shape_constant(b, node[0].shape[node.get("start", 0) : node.get("end", None)], I64)


@lowers("Size")
def _size(b: Builder, node: OnnxNode) -> Value:
    return b.const(product(node[0].shape), I64)


@lowers("Reshape")
def _reshape(b: Builder, node: OnnxNode) -> Value:
    x, shape = node[0], node.need_dims(1, "shape")
    if not node.get("allowzero", 0):
        require(0 not in shape[x.rank :], f"cannot reshape {list(x.shape)} to {shape}")
        shape = [x.shape[axis] if dim == 0 else dim for axis, dim in enumerate(shape)]
    return b.reshape(x, shape)


@lowers("Flatten")
def _flatten(b: Builder, node: OnnxNode) -> Value:
    x, axis = node[0], node.get("axis", 1)
    require(abs(axis) <= x.rank, f"there is no axis {axis} among {x.rank}")
    return b.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@lowers("Squeeze")
def _squeeze(b: Builder, node: OnnxNode) -> Value:
    x, given = node[0], node.ints(1, "axes")
    axes = axes_of(given, x.rank) if given else [axis for axis, dim in enumerate(x.shape) if dim == 1]
    require(all(x.shape[axis] == 1 for axis in axes), f"cannot drop the axes {axes} of {list(x.shape)}")
    return b.reshape(x, [dim for axis, dim in enumerate(x.shape) if axis not in axes])


@lowers("Unsqueeze")
def _unsqueeze(b: Builder, node: OnnxNode) -> Value:
    shape, axes = list(node[0].shape), node.ints(1, "axes") or []
    for axis in sorted(axes_of(axes, len(shape) + len(axes))):
        shape.insert(axis, 1)
    return b.reshape(node[0], shape)


@lowers("Transpose")
def _transpose(b: Builder, node: OnnxNode) -> Value:
    return b.transpose(node[0], node.get("perm", range(node[0].rank)[::-1]))


@lowers("Concat")
def _concat(b: Builder, node: OnnxNode) -> Value:
    parts = [part for part in node.operands if 0 not in part.shape] or node.operands
    return b.concat(parts, node.axis(0, parts[0].rank))


@lowers("Split")
def _split(b: Builder, node: OnnxNode) -> list[Value]:
    x, axis, count, sizes = node[0], node.axis(0), len(node.used), node.dims(1, "split")
    if node.get("num_outputs", None) is not None:
        require(node.need("num_outputs") == count, "num_outputs is not the number of outputs")
        size = (x.shape[axis] + count - 1) // count
        sizes = [*[size] * (count - 1), x.shape[axis] - size * (count - 1)]
    return tensors.split(b, x, axis, sizes) if sizes else tensors.split_evenly(b, x, axis, count)


@lowers("Expand")
def _expand(b: Builder, node: OnnxNode) -> Value:
    shape = node.need_dims(1, "shape")
    x = b.with_rank(node[0], len(shape))
    return b.broadcast(x, broadcast_shape([x.shape, (*[1] * (x.rank - len(shape)), *shape)]))


@lowers("Tile")
def _tile(b: Builder, node: OnnxNode) -> Value:
    x, repeats = node[0], node.need_dims(1, "repeats")
    if len(repeats) == x.rank and all(1 in pair for pair in zip(x.shape, repeats, strict=True)):
        return b.broadcast(x, [dim * count for dim, count in zip(x.shape, repeats, strict=True)])
    return b.op("tile", x, multiples=repeats)


@lowers("Pad")
def _pad(b: Builder, node: OnnxNode) -> Value:
    x, pads, given = node[0], node.need_dims(1, "pads"), node.ints(3, "axes")
    axes = range(x.rank) if given is None else axes_of(given, x.rank)
    require(len(pads) == 2 * len(axes), f"the pads {pads} do not fit the shape {list(x.shape)}")
    amounts: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for i, axis in enumerate(axes):
        amounts[axis] = pads[i], pads[i + len(axes)]
    fill = b.const(node.get("value", 0), x.dtype) if node.opset < 11 else node.optional(2)
    fill = fill if fill and 0 not in fill.shape else None
    return padding.pad(b, x, amounts, node.one_of("mode", "constant", "reflect", "edge", "wrap"), fill)


@lowers("Trilu")
def _triangle(b: Builder, node: OnnxNode) -> Value:
    x, offset = node[0], b.reshape(node.optional(1) or b.const(0, I64), ())
    require(x.rank >= 2, "it takes matrices")
    diagonal = diagonals(b, x.shape[-2], x.shape[-1], I64)
    kept = b.pointwise("greater_equal", *((diagonal, offset) if node.get("upper", 1) else (offset, diagonal)))
    return b.pointwise("select", kept, x, 0)


@lowers("DepthToSpace", "SpaceToDepth")
def _blocks(b: Builder, node: OnnxNode) -> Value:
    x, size = node[0], node.need("blocksize")
    require(x.rank == 4 and size > 0, "it takes an image and a positive block size")
    (n, c, h, w), depth_first = x.shape, node.one_of("mode", "DCR", "CRD") == "DCR"
    if node.kind == "SpaceToDepth":
        blocks = b.reshape(x, (n, c, h // size, size, w // size, size))
        order = (0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4)
        return b.reshape(b.transpose(blocks, order), (n, -1, h // size, w // size))
    blocks = b.reshape(x, (n, size, size, -1, h, w) if depth_first else (n, -1, size, size, h, w))
    order = (0, 3, 4, 1, 5, 2) if depth_first else (0, 1, 4, 2, 5, 3)
    return b.reshape(b.transpose(blocks, order), (n, -1, h * size, w * size))
