"""Linear upsampling by a whole factor. It has no table of positions, so it suits any length and streams.

On a whole image, a table is faster and needs less memory.
"""

from collections.abc import Callable

import numpy as np

from frontends.layers.padding import pad
from frontends.layers.tensors import along
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, replaced
from midlevel_tosa.ir import F32, Array, Value


def whole_factor(old: Dim, new: Dim) -> int | None:
    if isinstance(old, Length) != isinstance(new, Length) or old == 0:
        return None
    factor = new // old
    return factor if isinstance(factor, int) and old * factor == new else None


def upsample(
    b: Builder,
    x: Value,
    axis: int,
    factor: int,
    centred: bool,
    blend: Callable[[Value, Value, Array], Value] | None = None,
) -> Value:
    """`centred` samples at the centres of elements. `blend` gets two neighbours and the earlier one's weights, which
    lie along a new axis after `axis`."""
    if factor == 1:
        return x
    length, first = x.shape[axis], (factor + 1) // 2 if centred else 1  # the first sample that lies past element 0
    weights = 1 - ((np.arange(first, first + factor) + centred / 2) / factor - centred / 2)
    longer = pad(b, x, replaced(((0, 0),) * x.rank, axis, (1, 1)), "edge")
    low, high = (b.unsqueeze(b.slice(longer, axis, start, length + 1), axis + 1) for start in (0, 1))
    if blend:
        y = blend(low, high, weights)
    else:
        y = b.add(high, b.mul(b.sub(low, high), along(b, b.const(weights, F32), axis + 1, low.rank)))
    y = b.reshape(y, replaced(x.shape, axis, (length + 1) * factor))
    return b.slice(y, axis, factor - first, length * factor)
