"""Bilinear resizing of integer images, with positions that have 10 fraction bits."""

from functools import partial

import numpy as np

from frontends.layers.tensors import along, fixed
from frontends.layers.upsampling import upsample
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I16, I32, I64, Array, Value
from midlevel_tosa.quantization.formats import shift_right

_UNIT = 1 << 10


def _blend(b: Builder, axis: int, low: Value, high: Value, weights: Array) -> Value:
    scaled = along(b, b.const(np.rint(weights * _UNIT), low.dtype), axis, low.rank)
    return b.add(b.mul(high, _UNIT), b.mul(b.sub(low, high), scaled))


def resize_bilinear(
    b: Builder, x: Value, sizes: list[int], align_corners: bool, half_pixel: bool, streaming: bool
) -> Value:
    """x is [N, H, W, C]. Halves round away from zero."""
    require(x.rank == 4 and len(sizes) == 2 and min(sizes) > 0, f"cannot resize {list(x.shape)} to {sizes}")
    wide, image = I64 if x.dtype == I16 else I32, x
    for axis, size in enumerate(sizes, 1):
        length = fixed(x.shape[axis], "the size of an image")
        source, target = (length - 1, size - 1) if align_corners and size > 1 else (length, size)
        step = (_UNIT * source + target // 2) // target
        if streaming and size == length:
            image = b.mul(b.cast(image, wide), _UNIT)
            continue
        repeats = size % length == 0 and _UNIT // 2 % (size // length) == 0  # or else the positions drift
        if streaming and repeats and not align_corners:
            image = upsample(b, b.cast(image, wide), axis, size // length, half_pixel, partial(_blend, b, axis + 1))
            continue
        positions = np.arange(size) * step + (step // 2 - _UNIT // 2 if half_pixel else 0)
        lower, fractions = np.divmod(np.clip(positions, 0, (length - 1) * _UNIT), _UNIT)
        terms = []
        for indices, weights in ((lower, _UNIT - fractions), (np.minimum(lower + 1, length - 1), fractions)):
            taken = b.cast(b.op("take", image, b.const(indices, I32), axis=axis), wide)
            terms.append(b.mul(taken, along(b, b.const(weights, wide), axis, 4)))
        image = b.add(*terms)
    sign = shift_right(b, image, 8 * wide.itemsize - 1, rounds=False)
    return b.cast(shift_right(b, b.add(b.add(image, sign), _UNIT**2 // 2), 20, rounds=False), x.dtype)
