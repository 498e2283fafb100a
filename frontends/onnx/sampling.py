"""ONNX operators that read an image at positions that are computed at run time."""

import math

import numpy as np

from frontends.layers import resampling
from frontends.layers.convolution import channels_first, channels_last
from frontends.layers.matmul import matmul
from frontends.layers.tensors import along, fixed
from frontends.onnx.network import sliding
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Value


@lowers("GridSample")
def _grid_sample(b: Builder, node: OnnxNode) -> Value:
    x, grid, count = node[0], node[1], node[0].rank - 2
    require(grid.rank == x.rank and grid.shape[-1] == count, "the grid does not fit the image")
    names = ("linear", "nearest", "cubic") if node.opset >= 20 else ("bilinear", "nearest", "bicubic")
    mode, padding = node.one_of("mode", *names), node.one_of("padding_mode", "zeros", "border", "reflection")
    margin = 0 if node.get("align_corners", 0) else 0.5
    points, axes = b.reshape(grid, (grid.shape[0], product(grid.shape[1:-1]), count)), []
    for i, dim in enumerate(x.shape[2:]):
        last = fixed(dim, "the size of a sampled image") - 1
        position = b.sub(b.mul(b.add(b.index(points, 2, count - 1 - i), 1), last / 2 + margin), margin)
        if padding == "reflection" and mode == "nearest":
            position = b.op("round", position)
        taps = resampling.taps(b, position, mode.removeprefix("bi"))
        if padding == "reflection":
            taps = [(resampling.reflected(b, at, -margin, last + margin), weight) for at, weight in taps]
        axes.append(taps)
    result = resampling.sample(b, channels_last(b, x), axes, padding == "zeros")
    return channels_first(b, b.reshape(result, (*grid.shape[:-1], x.shape[1])))


@lowers("DeformConv")
def _deformable_conv(b: Builder, node: OnnxNode) -> Value:
    (batch, channels, *sizes), (filters, _, *kernel) = node[0].type.static_shape, node[1].type.static_shape
    windows, groups, sets = sliding(node, kernel).windows, node.get("group", 1), node.get("offset_group", 1)
    outputs = [fixed(window.outputs(size), "the output") for window, size in zip(windows, sizes, strict=True)]
    area, points = math.prod(kernel), math.prod(outputs)
    require(min(groups, sets) > 0 and node[2].shape == (batch, sets * area * len(kernel), *outputs), "wrong offsets")
    offsets, axes = b.reshape(node[2], (batch * sets, area, len(kernel), points)), []
    for i, window in enumerate(windows):
        within, starts = np.indices(kernel)[i].reshape(-1, 1), np.indices(outputs)[i].ravel()
        position = b.add(b.index(offsets, 2, i), within * window.dilation + starts * window.stride - window.before)
        axes.append(resampling.taps(b, b.reshape(position, (batch * sets, -1)), "linear"))
    image = channels_last(b, b.reshape(node[0], (batch * sets, channels // sets, *sizes)))
    columns = resampling.sample(b, image, axes, zero_outside=True)
    if mask := node.optional(4):
        columns = b.mul(columns, b.reshape(mask, (batch * sets, area * points, 1)))
    columns = b.reshape(channels_first(b, columns), (batch, groups, -1, points))
    y = b.reshape(matmul(b, b.reshape(node[1], (groups, filters // groups, -1)), columns), (batch, filters, *outputs))
    return b.add(y, along(b, bias, 1, y.rank)) if (bias := node.optional(3)) else y
