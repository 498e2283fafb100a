"""RESIZE, one axis after the other. Integer results keep the scale's numerators as factors, so they are exact."""

import numpy as np

from frontends.layers.tensors import along, fixed
from frontends.tosa.node import TosaNode, lowering, valid
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I32, Array, Value

_MAX_SIZE = 1 << 14
_MAX_NUMERATOR = 1 << 11
_MAX_SHRINK = 16


@lowering("resize", "asss>b", "i8:i8 i8:i32 i16:i16 i16:i48 f32:f32")
def _resize(b: Builder, node: TosaNode) -> Value:
    node.has_rank(4)
    x, scale, offset, border = node[0], node.sizes(1, 4), node.sizes(2, 2), node.sizes(3, 2)
    blends = node.attrs["mode"] == "BILINEAR"
    valid(x.dtype == F32 or blends == (x.dtype != node.result_dtype), "its output's type does not fit its mode")
    for i, axis in enumerate((1, 2)):
        length, unit = fixed(x.shape[axis], "the size of a resized image"), scale[2 * i]
        before, part = np.divmod(_positions(length, unit, scale[2 * i + 1], offset[i], border[i]), unit)
        if blends:
            low, high = (b.cast(_taken(b, x, axis, before + step), node.result_dtype) for step in (0, 1))
            weights = np.array([unit - part, part]) / (unit if x.dtype == F32 else 1)
            first, second = (along(b, b.const(row, node.result_dtype), axis, 4) for row in weights)
            x = b.add(b.mul(low, first), b.mul(high, second))
        else:
            x = _taken(b, x, axis, before + (2 * part >= unit))
    return x


def _positions(length: int, unit: int, step: int, offset: int, border: int) -> Array:
    """Where each output lies, if the inputs are `unit` apart."""
    valid(0 < unit <= _MAX_NUMERATOR and 0 < step < _MAX_SHRINK * unit, f"the scale {unit}/{step} is out of range")
    valid(-unit <= offset < _MAX_SHRINK * unit, f"the offset {offset} is out of range")
    valid(-_MAX_SHRINK * unit <= border < unit, f"the border {border} is out of range")
    steps, rest = divmod((length - 1) * unit + border - offset, step)
    valid(steps >= 0 and not rest, "its scale, offset and border give no whole number of outputs")
    valid(max(length, steps + 1) < _MAX_SIZE, f"an image has {_MAX_SIZE} rows or columns, or more")
    return offset + step * np.arange(steps + 1)


def _taken(b: Builder, x: Value, axis: int, indices: Array) -> Value:
    last = fixed(x.shape[axis], "the size of a resized image") - 1
    return b.op("take", x, b.const(np.clip(indices, 0, last), I32), axis=axis)
