"""Recognises a scatter that adds at the places of evenly spaced frames, such as 0 1 2 3, 2 3 4 5: it is overlap-add."""

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length, product
from midlevel_tosa.ir import Value
from midlevel_tosa.overlap_add import overlap_add
from midlevel_tosa.progressions import is_zero, keeps_within, progression


def of_rows(b: Builder, x: Value, indices: Value, updates: Value) -> Value | None:
    """As ScatterND, where each index is one coordinate."""
    if not x.rank or indices.shape[-1:] != (1,) or updates.rank != indices.rank + x.rank - 2:
        return None
    return _added(b, x, indices, b.reshape(updates, (product(indices.shape), *x.shape[1:])), 0)


def along(b: Builder, x: Value, indices: Value, updates: Value, axis: int) -> Value | None:
    """As ScatterElements, where the indices vary along `axis` alone."""
    others = [other for other in range(x.rank) if other != axis]
    if not x.rank == indices.rank == updates.rank or indices.shape[axis] != updates.shape[axis]:
        return None
    if any(not x.shape[other] == indices.shape[other] == updates.shape[other] for other in others):
        return None
    rows = progression(indices)
    if rows is None or rows.axis != axis or any(np.diff(rows.first, axis=other).any() for other in others):
        return None
    for other in others:
        indices = b.slice(indices, other, 0, 1)
    return _added(b, x, indices, updates, axis)


def _added(b: Builder, x: Value, indices: Value, updates: Value, axis: int) -> Value | None:
    """Each element along that axis of `updates` has an index."""
    rows = progression(b.reshape(indices, (product(indices.shape),)))
    if rows is None or updates.dtype != x.dtype:
        return None
    size, count, start, hop = rows.period, updates.shape[axis] // rows.period, int(rows.first[0]), rows.step
    dilation = int(rows.first[1]) - start if size > 1 else 1
    if start < 0 or dilation < 1 or (np.diff(rows.first) != dilation).any():
        return None
    end, length = start + (count - 1) * hop + rows.span, x.shape[axis]
    if not (keeps_within(end, length) if Length in (type(end), type(length)) else end <= length):
        return None
    frames = b.reshape(updates, (*x.shape[:axis], count, size, *x.shape[axis + 1 :]))
    if isinstance(count, int) and size > 1 and ((count - 1) * hop + 1) * hop < rows.span * dilation:
        # The frames' first elements come first, then all their second ones.
        frames, hop, dilation = b.move_axis(frames, axis, axis + 1), dilation, hop
    total = overlap_add(b, frames, axis, hop, dilation, start, length)
    return total if is_zero(x) else b.add(x, total)
