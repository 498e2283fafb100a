"""Buffers, and strided views of them, as NumPy has. Reshapes, transposes, slices and broadcasts only make new views.

Element (i, j) of a view lies at `offset + i * strides[0] + j * strides[1]` in its buffer. For a 4x6 matrix x:

    x           shape (4, 6)   strides (6, 1)   offset 0
    x.T         shape (6, 4)   strides (1, 6)   offset 0
    x[1:3, ::2] shape (2, 3)   strides (6, 2)   offset 6

A broadcast axis has stride 0. Inside a loop, `x[t]` has the shape (6,) and the *shift* (t, 6): its address moves by 6
on each turn. Kernels are written for the strides that they are given, so a view costs nothing at run time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from midlevel_tosa.ir import Array, DType, TensorType

# Above this many elements, two views whose ranges meet are simply taken to overlap.
MAX_EXACT_OVERLAP = 1 << 20


@dataclass(eq=False)
class Buffer:
    """`home` is "temporary", "constant", "state", "input" or "output"."""

    home: str
    dtype: DType
    size: int
    name: str = ""
    data: Array | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(eq=False)
class Counter:
    """The position of a loop that runs `count` times, or an index below `count` that is chosen at run time."""

    count: int


@dataclass(frozen=True)
class View:
    """Strides and offsets count elements. Each of `shifts` moves the view by a stride per turn of a loop."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    shifts: tuple[tuple[Counter, int], ...] = ()

    @staticmethod
    def whole(buffer: Buffer, shape: Sequence[int]) -> View:
        strides = [0 if dim == 1 else math.prod(shape[axis + 1 :]) for axis, dim in enumerate(shape)]
        return View(buffer, tuple(shape), tuple(strides))

    @staticmethod
    def new(type: TensorType, home: str = "temporary", name: str = "") -> View:
        return View.whole(Buffer(home, type.dtype, type.size, name), type.static_shape)

    @staticmethod
    def of(array: Array) -> View:
        return View.whole(Buffer("constant", array.dtype, array.size, data=array.ravel()), array.shape)

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def constant(self) -> Array | None:
        data = self.buffer.data
        if data is None or self.shifts:
            return None
        strides = [stride * data.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(data[self.offset :], self.shape, strides, writeable=False)

    @property
    def choices(self) -> Array | None:
        """For a view of constants: what it may show, with one leading axis for each of its shifts."""
        counts, strides = [counter.count for counter, _ in self.shifts], [stride for _, stride in self.shifts]
        return View(self.buffer, (*counts, *self.shape), (*strides, *self.strides), self.offset).constant

    @property
    def is_dense(self) -> bool:
        """Whether its elements lie side by side, in order."""
        return [stride for _, stride in merged(self.shape, self.strides)] in ([], [1])

    def _with(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> View:
        strides = [0 if dim == 1 else stride for dim, stride in zip(shape, strides, strict=True)]
        return View(self.buffer, tuple(shape), tuple(strides), offset, self.shifts)

    def transposed(self, perm: Sequence[int]) -> View:
        return self._with([self.shape[i] for i in perm], [self.strides[i] for i in perm], self.offset)

    def sliced(self, axis: int, start: int, size: int, step: int = 1) -> View:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return self._with(shape, strides, self.offset + start * self.strides[axis])

    def reversed(self, axis: int) -> View:
        return self.sliced(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def broadcast(self, shape: Sequence[int]) -> View:
        return self._with(shape, self.strides, self.offset)

    def element(self, counter: Counter) -> View:
        """The element along axis 0 that the loop is at."""
        shifts = (*self.shifts, (counter, self.strides[0])) if self.strides[0] else self.shifts
        return View(self.buffer, self.shape[1:], self.strides[1:], self.offset, shifts)

    def frame(self, axis: int, counter: Counter) -> View:
        """The same along any axis, which stays with a length of 1."""
        return replace(self.sliced(axis, 0, 1), shifts=(*self.shifts, (counter, self.strides[axis])))

    def reshaped(self, shape: Sequence[int]) -> View | None:
        """None if the elements would have to move."""
        runs, strides = merged(self.shape, self.strides), []
        for dim in reversed(shape):
            if dim == 1 or not self.size:
                strides.append(0)
                continue
            count, stride = runs.pop()
            if count % dim:
                return None
            strides.append(stride)
            if count > dim:
                runs.append((count // dim, stride * dim))
        return self._with(shape, strides[::-1], self.offset)

    @cached_property
    def axes(self) -> list[tuple[int, int]]:
        """The count and stride of each way in which the view extends, over all turns of its loops."""
        axes = [
            *((counter.count, stride) for counter, stride in self.shifts),
            *zip(self.shape, self.strides, strict=True),
        ]
        return [(count, stride) for count, stride in axes if count > 1 and stride]

    @property
    def span(self) -> tuple[int, int]:
        """Its lowest and its highest offset."""
        reach = [(count - 1) * stride for count, stride in self.axes]
        return self.offset + sum(r for r in reach if r < 0), self.offset + sum(r for r in reach if r > 0)

    def _offsets(self) -> Array:
        offsets = np.array([self.offset])
        for count, stride in self.axes:
            offsets = np.add.outer(offsets, np.arange(count) * stride).ravel()
        return offsets

    def overlaps(self, other: View) -> bool:
        (low, high), (other_low, other_high) = self.span, other.span
        if self.buffer is not other.buffer or high < other_low or other_high < low:
            return False
        if max(math.prod(count for count, _ in view.axes) for view in (self, other)) > MAX_EXACT_OVERLAP:
            return True
        return bool(np.isin(self._offsets(), other._offsets()).any())


def merged(shape: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The same elements in the same order, as the fewest (count, stride) pairs."""
    runs: list[tuple[int, int]] = []
    for dim, stride in zip(shape, strides, strict=True):
        if dim > 1:
            runs.append((dim * (runs.pop()[0] if runs and runs[-1][1] == stride * dim else 1), stride))
    return runs


class Relocation:
    """Moves a buffer, all of which `old` shows once, so that `old` becomes `new`."""

    def __init__(self, old: View, new: View) -> None:
        order = sorted(range(len(old.shape)), key=lambda axis: -old.strides[axis])
        self.possible = old.size == old.buffer.size and not old.shifts and old.transposed(order).is_dense
        self.new = new.transposed(order)
        self.digits = merged(self.new.shape, self.new.strides)

    @property
    def keeps_rows(self) -> bool:
        """Whether neighbours stay neighbours, so that vectors still load and store whole."""
        return not self.digits or self.digits[-1][1] == 1

    def apply(self, view: View) -> View | None:
        """None if the view would no longer have even strides."""
        counts = [count for count, _ in self.digits]
        units = [math.prod(counts[i + 1 :]) for i in range(len(counts))]
        low = [view.offset // unit % count for unit, count in zip(units, counts, strict=True)]
        offset = self.new.offset + sum(digit * stride for digit, (_, stride) in zip(low, self.digits, strict=True))
        high, moved = list(low), dict[int, int]()
        for count, stride in view.axes:
            place = next(i for i, unit in enumerate(units) if unit <= abs(stride))
            step, rest = divmod(stride, units[place])
            (high if step > 0 else low)[place] += (count - 1) * step
            if rest or low[place] < 0 or high[place] >= counts[place]:
                return None
            moved[stride] = step * self.digits[place][1]
        shifts = (*self.new.shifts, *((counter, moved.get(stride, 0)) for counter, stride in view.shifts))
        strides = tuple(moved.get(stride, 0) for stride in view.strides)
        return replace(view, buffer=self.new.buffer, strides=strides, offset=offset, shifts=shifts)
