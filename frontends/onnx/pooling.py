"""ONNX's pooling layers, and the operators that put windows back into an image."""

import math
from collections.abc import Sequence

import numpy as np

from frontends.layers import activations, convolution, indexing
from frontends.layers.convolution import Geometry, channels_first, channels_last
from frontends.layers.tensors import fixed
from frontends.onnx.network import sliding
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, common, product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, I32, I64, Array, TensorType, Value
from midlevel_tosa.ops.receptive_field import ReceptiveField
from midlevel_tosa.overlap_add import overlap_add


def _places(windows: Sequence[ReceptiveField], sizes: Sequence[int], counts: Sequence[int], order: str = "C") -> Array:
    """[window, tap]: the position in the flattened image, or -1 in the padding."""
    kernel = [window.kernel for window in windows]
    limits.check_tensor([*counts, *kernel], limits.MAX_GENERATED)
    grid = np.indices([*counts, *kernel]).reshape(2, len(windows), math.prod(counts), -1)
    at = [grid[0, i] * w.stride + grid[1, i] * w.dilation - w.before for i, w in enumerate(windows)]
    inside = np.all([(position >= 0) & (position < size) for position, size in zip(at, sizes, strict=True)], 0)
    return np.where(inside, np.ravel_multi_index(at, sizes, "clip", "F" if order == "F" else "C"), -1)


def _winners(b: Builder, x: Value, geometry: Geometry, pooled: Value, order: str) -> Value:
    """The position of each maximum in all of `x`. The first of equal ones wins."""
    (batch, channels, *sizes), counts = x.type.static_shape, pooled.type.static_shape[2:]

    def places(order: str) -> Array:
        table = _places(geometry.windows, sizes, counts, order)
        first = np.take_along_axis(table, (table >= 0).argmax(1)[:, None], 1)
        return np.where(table >= 0, table, first)

    read = places("C")
    windows = b.op("take", b.reshape(x, (batch * channels, -1)), b.const(read, I32), axis=1)
    tap = b.add(b.op("argmax", windows, axis=2), np.arange(len(read)) * read.shape[1])
    found = b.cast(b.op("take", b.const(places(order).ravel(), I32), tap, axis=0), I64)
    return b.reshape(b.add(found, np.arange(batch * channels)[:, None] * math.prod(sizes)), pooled.shape)


def _rounds_up(node: OnnxNode) -> bool:
    return bool(node.get("ceil_mode", 0)) and not node.get("auto_pad", "").startswith("SAME")


@lowers("MaxPool")
def _max_pool(b: Builder, node: OnnxNode) -> list[Value]:
    geometry, round_up = sliding(node, node.need("kernel_shape")), _rounds_up(node)
    order = "CF"[node.one_of("storage_order", 0, 1)]
    pooled = channels_first(b, convolution.max_pool(b, channels_last(b, node[0]), geometry, round_up))
    return [pooled, _winners(b, node[0], geometry, pooled, order)] if any(node.used[1:]) else [pooled]


@lowers("AveragePool")
def _average_pool(b: Builder, node: OnnxNode) -> Value:
    geometry, options = sliding(node, node.need("kernel_shape")), (_rounds_up(node), node.get("count_include_pad", 0))
    return channels_first(b, convolution.average_pool(b, channels_last(b, node[0]), geometry, *options))


@lowers("LpPool", "GlobalLpPool")
def _norm_pool(b: Builder, node: OnnxNode) -> Value:
    p = node.get("p", 2)
    require(p > 0, "p is positive")
    x = activations.power(b, b.op("abs", node[0]), b.const(p, F32))
    if node.kind == "GlobalLpPool":
        for axis in range(2, x.rank):
            x = b.op("reduce_sum", x, axis=axis)
    else:
        geometry = sliding(node, node.need("kernel_shape"))
        geometry = convolution.rounded_up(geometry) if _rounds_up(node) else geometry
        x = channels_first(b, convolution.average_pool(b, channels_last(b, x), geometry, count_padding=True))
        x = b.mul(x, math.prod(window.kernel for window in geometry.windows))
    return activations.power(b, x, b.const(1 / p, F32))


@lowers("MaxUnpool")
def _max_unpool(b: Builder, node: OnnxNode) -> Value:
    x, windows = node[0], sliding(node, node.need("kernel_shape")).windows
    sizes = [(n - 1) * w.stride + w.span - w.before - w.after for n, w in zip(x.shape[2:], windows, strict=True)]
    shape: list[Dim] = node.dims(2, "output shape") or [*x.shape[:2], *sizes]
    require(node[1].shape == x.shape, "the indices do not fit the values")
    zeros = b.zeros(TensorType(x.dtype, (fixed(product(shape), "an unpooled image"),)))
    return b.reshape(indexing.scatter_nd(b, zeros, b.reshape(node[1], (-1, 1)), b.reshape(x, (-1,))), shape)


@lowers("Col2Im")
def _columns_to_image(b: Builder, node: OnnxNode) -> Value:
    x, sizes, kernel = node[0], node.dims(1, "image shape") or [], node.ints(2, "block shape") or []
    windows = sliding(node, kernel, sizes).windows
    require(len(sizes) == len(kernel), "the image and the blocks differ in rank")
    counts = [window.outputs(size) for window, size in zip(windows, sizes, strict=True)]
    fits = x.rank == 3 and common(x.shape[2], product(counts)) is not None
    require(fits and all(isinstance(n, Length) or n > 0 for n in counts), "the blocks do not fit the image")
    limits.check_tensor([*kernel, *sizes], limits.MAX_GENERATED)
    if x.shape[2] != product(counts):  # the source model takes only the lengths at which they agree
        counts = [
            x.shape[2] // product(n for n in counts if isinstance(n, int)) if isinstance(n, Length) else n
            for n in counts
        ]
    x = b.reshape(x, (x.shape[0], x.shape[1] // math.prod(kernel), *kernel, *counts))
    x = b.transpose(x, [0, 1, *(axis for i in range(len(kernel)) for axis in (2 + len(kernel) + i, 2 + i))])
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True), 2):
        x = overlap_add(b, x, axis, window.stride, window.dilation, -window.before, size)
    return x
