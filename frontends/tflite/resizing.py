"""Resizing of images, one axis after the other."""

import numpy as np

from frontends.layers import numeric
from frontends.layers.tensors import along, fixed
from frontends.layers.upsampling import upsample, whole_factor
from frontends.tflite.node import TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, I32, Array, Value
from midlevel_tosa.limits import MAX_ELEMENTS


def _sizes(node: TfliteNode) -> list[tuple[int, Dim]]:
    sizes = node.dims(1, "the size")
    positive = all(isinstance(size, Length) or 0 < size <= MAX_ELEMENTS for size in sizes)
    require(node[0].rank == 4 and len(sizes) == 2 and positive, "it takes an image, a height and a width")
    node.without_effect("align_corners", "half_pixel_centers")  # if neither axis changes
    return [(axis, size) for axis, size in enumerate(sizes, 1) if size != node[0].shape[axis]]


def _sources(node: TfliteNode, old: Dim, new: Dim) -> Array:
    """Where each new pixel lies in the old image. Computed in float32, as the runtimes do, to round as they do."""
    old, new = fixed(old, "the size"), fixed(new, "the size")
    ends = int(node.get("align_corners") and new > 1)
    centres = np.arange(new, dtype=F32) + np.float32(0.5 * node.get("half_pixel_centers"))
    return np.asarray(centres * (np.float32(old - ends) / np.float32(new - ends)))


def _picked(b: Builder, x: Value, axis: int, positions: Array) -> Value:
    return b.op("take", x, b.const(np.clip(positions, 0, fixed(x.shape[axis], "the size") - 1), I32), axis=axis)


@lowering("RESIZE_NEAREST_NEIGHBOR", any_type=True)
def _nearest(b: Builder, node: TfliteNode) -> Value:
    x, aligned = node[0], node.get("align_corners")
    for axis, new in _sizes(node):
        old = x.shape[axis]
        if isinstance(old, Length) and isinstance(new, Length) and not aligned:
            x = numeric.repeat(b, x, axis, fixed(new // old, "the scale"))
            continue
        positions = np.floor(_sources(node, old, new).astype(np.float64) + 0.5 * aligned)
        count = len(positions) // fixed(old, "the size")
        repeats = np.array_equal(positions, np.arange(fixed(old, "the size")).repeat(count))
        x = numeric.repeat(b, x, axis, count) if repeats else _picked(b, x, axis, positions)
    return x


@lowering("RESIZE_BILINEAR")
def _bilinear(b: Builder, node: TfliteNode) -> Value:
    x, centred = node[0], node.get("half_pixel_centers")
    require(x.dtype == F32 and not (centred and node.get("align_corners")), "it takes floats, and one alignment")
    for axis, new in _sizes(node):
        if node.context.streaming and not node.get("align_corners") and (factor := whole_factor(x.shape[axis], new)):
            x = upsample(b, x, axis, factor, bool(centred))
            continue
        sources = _sources(node, x.shape[axis], new) - np.float32(0.5 * centred)
        low, high = _picked(b, x, axis, np.floor(sources)), _picked(b, x, axis, np.ceil(sources))
        x = b.add(low, b.mul(b.sub(high, low), along(b, b.const(sources - np.floor(sources), F32), axis, 4)))
    return x
