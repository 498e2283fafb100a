"""Expands a sparse tensor.

Its layout is a tree with one level for each axis, in a stated order. An axis that is cut into blocks has a second
level, for the place within a block. A dense level gives each node every child. A compressed one lists each node's
children, as a row of a CSR matrix does. The stored values are the leaves, in order. For [[0, 5], [0, 0], [6, 7]]:

    Level(0, 3), Level(1, 0, segments=[0, 1, 1, 3], indices=[1, 0, 1])      values [5, 6, 7]
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.ir import Array


@dataclass(frozen=True)
class Level:
    axis: int
    """From the tensor's rank on, it stands for the places within a block."""
    size: int
    segments: Array | None = None
    """Node i's children are indices[segments[i]:segments[i + 1]]. None for a dense level."""
    indices: Array | None = None


def positions(shape: Sequence[int], levels: Sequence[Level], blocked: Sequence[int]) -> Array:
    """Where each stored value lies in the flattened tensor. `blocked` lists the axes that are cut into blocks.

    Raises ValueError if the layout contradicts itself or the shape.
    """
    rank = len(shape)
    _need(sorted(level.axis for level in levels) == list(range(rank + len(blocked))))
    _need(len(set(blocked)) == len(blocked) and all(0 <= axis < rank for axis in blocked))
    sizes, strides = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(rank)]
    inner = sorted((level for level in levels if level.axis >= rank), key=lambda level: level.axis)
    for axis, level in zip(blocked, inner, strict=True):
        _need(level.size > 0 and sizes[axis] % level.size == 0)
        sizes.append(level.size)
        strides.append(strides[axis])
        sizes[axis] //= level.size
        strides[axis] *= level.size
    found: Array = np.zeros(1, np.int64)
    for level in levels:
        found = _children(found, level, sizes[level.axis], strides[level.axis])
    return found


def _children(nodes: Array, level: Level, size: int, stride: int) -> Array:
    if level.segments is None or level.indices is None:
        _need(level.size == size)
        return np.add.outer(nodes, stride * np.arange(size)).ravel()
    counts = np.diff(level.segments)
    _need(len(level.segments) == len(nodes) + 1 and level.segments[0] == 0 and bool((counts >= 0).all()))
    _need(level.segments[-1] == len(level.indices) and bool(((level.indices >= 0) & (level.indices < size)).all()))
    children: Array = nodes.repeat(counts) + stride * level.indices
    # Distinct nodes also keep the levels below within the size of the dense tensor.
    _need(len(np.unique(children)) == len(children))
    return children


def _need(condition: bool) -> None:
    if not condition:
        raise ValueError("the sparse layout is inconsistent")
