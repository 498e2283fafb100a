"""Axes, slices, ranges and conversions. All of them work on symbolic lengths."""

import math
from collections.abc import Sequence

import numpy as np

from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length, Shape, greatest, least
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, DType, Value

# Exporters write "to the end" as some number that no tensor could reach.
NO_LIMIT = limits.MAX_ELEMENTS


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), f"the axes {list(axes)} repeat")
    return found


def fixed(dim: Dim, what: str) -> int:
    if isinstance(dim, Length):
        raise Refusal(f"{what} depends on the unbounded length", "Give the input a fixed length with --input-shape.")
    return dim


def holds_lengths(x: Value) -> bool:
    return x.constant is not None and x.constant.dtype == object


def shape_constant(b: Builder, shape: Shape, dtype: DType) -> Value:
    return b.const(np.array(shape, object), dtype)


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """`vector`, shaped to broadcast along one axis."""
    return b.reshape(vector, [-1 if i == axis else 1 for i in range(rank)])


def convert(b: Builder, x: Value, dtype: DType) -> Value:
    """A cast as in C: floats lose their fraction."""
    if x.dtype == F32 and dtype.kind in "iu" and not holds_lengths(x):
        x = b.op("trunc", x)
    return b.cast(x, dtype)


def _position(index: Dim, length: Dim, low: Dim, high: Dim) -> Dim:
    """An index that may count from the end, held between two limits. A stream is taken to be long enough."""
    if isinstance(index, int) and abs(index) >= NO_LIMIT:
        return high if index > 0 else low
    if isinstance(index, int) and isinstance(length, Length):
        return index + length if index < 0 else index
    from_end = index < 0 if isinstance(index, int) else index.growth < 0
    if isinstance(index, Length) and isinstance(length, Length):
        return least(greatest(index + length if from_end else index, low), high)
    if isinstance(index, Length) and not from_end:
        # A table is taken to be long enough. The step reports an error if the stream outlasts it.
        return index if isinstance(high, int) and index.growth > 0 else min(index, high)
    return min(max(index + length if from_end else index, low), high)


def python_slice(b: Builder, x: Value, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Value:
    """x[start:stop:step] along one axis."""
    require(step != 0, "a slice's step is zero")
    length = x.shape[axis]
    low, high = (0, length) if step > 0 else (-1, length - 1)
    ends = (low, high) if step > 0 else (high, low)
    first, last = (
        end if index is None else _position(index, length, low, high)
        for index, end in zip((start, stop), ends, strict=True)
    )
    stride = abs(step)
    count = ((last - first if step > 0 else first - last) + stride - 1) // stride
    if isinstance(count, Length) and count.growth <= 0:
        fixed(count, "whether this slice is empty")
    if isinstance(count, int) and count <= 0:
        return b.slice(x, axis, 0, 0)
    if step > 0:
        return b.slice(x, axis, first, count, stride)
    return b.op("reverse", b.slice(x, axis, first - (count - 1) * stride, count, stride), axis=axis)


def split(b: Builder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    parts: list[Value] = []
    start: Dim = 0
    for size in sizes:
        parts.append(b.slice(x, axis, start, size))
        start += size
    require(start == x.shape[axis], f"parts of {list(sizes)} do not add up to {x.shape[axis]}")
    return parts


def split_evenly(b: Builder, x: Value, axis: int, count: int) -> list[Value]:
    require(count > 0 and axis < x.rank, f"cannot split axis {axis} of {list(x.shape)} into {count} parts")
    return split(b, x, axis, [x.shape[axis] // count for _ in limits.unrolled(count)])


def reduce(b: Builder, name: str, x: Value, axes: Sequence[int], keep: bool = True) -> Value:
    """One of the `reduce_` operators, over several axes."""
    kept = [dim for axis, dim in enumerate(x.shape) if axis not in axes]
    for axis in sorted(axes, reverse=True):
        if x.shape[axis] != 1:
            x = b.op(name, x, axis=axis)
    return x if keep else b.reshape(x, kept)


def arange(b: Builder, start: Dim | float, stop: Dim | float, step: float, dtype: DType) -> Value:
    require(step != 0, "a range's step is zero")
    if not isinstance(start, Length) and not isinstance(stop, Length):
        require(math.isfinite((stop - start) / step), "a range has no finite length")
        size = max(math.ceil((stop - start) / step), 0)
        limits.check_tensor([size], limits.MAX_GENERATED)
        return b.const(start + step * np.arange(size), dtype)
    if any(isinstance(number, float) and not number.is_integer() for number in (start, stop, step)):
        raise Refusal("a range over the unbounded length has fractions", "Fix the length with --input-shape.")
    first, last = (end if isinstance(end, Length) else int(end) for end in (start, stop))
    count = -((first - last) // int(step))
    if isinstance(count, int):  # it starts at the length, as the positions after a cache do
        return b.const(np.array([first + i * int(step) for i in range(count)], object), dtype)
    return b.add(b.mul(b.op("iota", length=count, dtype=dtype), step), b.const(first, dtype))
