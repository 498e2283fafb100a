"""The left side of a matrix product: rows that are read in place, or staged in a panel.

A panel holds one tile's rows only. It gathers a convolution's patches, padding included, and converts the elements
to what the target's dot product takes.
"""

import math
from dataclasses import dataclass

import numpy as np

from codegen.kernels import copies
from codegen.kernels.kernel import Kernel, Tensor, in_register, unravel
from codegen.loops.expr import FLAG, Expr, Type, apply, const, load, minimum, recast
from codegen.tasks.views import merged
from midlevel_tosa.ir import I8, I16, I32, DType
from midlevel_tosa.ops.receptive_field import ReceptiveField

_FEW_CHANNELS, _LONG_ROW = 12, 1024


def is_worth_staging(rows: int, channels: int, length: int) -> bool:
    """A lone row is better widened in registers, unless many tiles would each do that, and its panel is small."""
    return rows > 1 or (channels > _FEW_CHANNELS and length <= _LONG_ROW)


@dataclass(frozen=True)
class Run:
    """Part of each row: `length` elements, `stride` apart, over again at each (count, stride) of `repeats`."""

    length: int
    stride: int = 1
    repeats: tuple[tuple[int, int], ...] = ()

    @property
    def times(self) -> int:
        return math.prod(count for count, _ in self.repeats)


@dataclass(frozen=True)
class Panel:
    """Each row has `length` elements, of which the last few may be slack. `offset` is added to each element."""

    pointer: Expr
    length: int
    offset: int
    in_halves: bool = False
    """Whether each four bytes are widened a word at a time, which leaves them in the order 0, 2, 1, 3."""

    def copy(self, k: Kernel, to: Expr, source: Expr, dtype: DType, count: int, stride: int) -> None:
        if self.in_halves:
            for start in k.unrolled(count // 4, "c", 4):
                word = k.let(load(source + start * 4, Type(I32), memory=I32), "word")
                for half, name in enumerate(("even_bytes", "odd_bytes")):
                    k.store(recast(to, I32) + start * 2 + half, apply(name, word))
        elif dtype == to.type.dtype and stride == 1 and not self.offset:
            copies.copy(k, to, source, count)
        elif (dtype, to.type.dtype, stride) == (I8, I16, 1) and (lanes := _halves_at_once(k, count)):
            for start in k.unrolled(-(-count // lanes), "c", 4):  # the last goes back over the one before
                first = minimum(start * lanes, count - lanes) if count % lanes else start * lanes
                k.store(to + first, load(source + first, Type(I16, lanes)))
        else:
            for spans in k.spans(count, "c", 4 if k.target.lanes == 1 else 1, _widest(dtype)):
                for span in spans:
                    value = k.read(source + span.start * stride, dtype, span, stride)
                    k.write(to + span.start, value + self.offset if self.offset else value, span)

    def fill(self, k: Kernel, to: Expr, value: int, count: int) -> None:
        dtype = self.pointer.type.dtype
        if dtype.itemsize == 1 or value + self.offset == 0:
            copies.fill(k, to, value + self.offset, count)
            return
        if self.in_halves:
            to, count, value, dtype = recast(to, I32), count // 2, int(np.full(2, value, dtype).view(I32)[0]), I32
        for spans in k.spans(count, "c", 4 if k.target.lanes == 1 else 1, _widest(dtype)):
            for span in spans:
                k.write(to + span.start, const(value + self.offset, Type(in_register(dtype), span.lanes)), span)


def _halves_at_once(k: Kernel, count: int) -> int:
    """The most of these bytes that one load widens to int16, without a detour through 32 bits."""
    return max(
        (2 * n for n in k.target.widths if 2 * n <= count and f"load_i16x{2 * n}_i8" in k.target.natives), default=0
    )


def _widest(dtype: DType) -> int | None:
    return 1 if dtype.itemsize == 8 else None


@dataclass(frozen=True)
class MatrixRows:
    """The last axis of some tensors, side by side. The other axes count the rows."""

    pieces: list[Tensor]
    can_read_in_place = True

    @property
    def runs(self) -> list[Run]:
        return [Run(x.shape[-1], x.strides[-1] or int(x.shape[-1] == 1)) for x in self.pieces]

    @property
    def line(self) -> int:
        """How many rows at a time are evenly spaced."""
        return min(x.line[0] for x in self.pieces)

    def starts(self, k: Kernel, row: Expr) -> list[tuple[Expr, int]]:
        """For each run: its address in this row, and the stride to the next row of the line."""
        return [(k.let(x.pointer + x.flat(row, 0, -1), "row"), x.line[1]) for x in self.pieces]

    def stage(self, k: Kernel, row: Expr, panel: Panel, to: Expr) -> None:
        for piece, run, (start, _) in zip(self.pieces, self.runs, self.starts(k, row), strict=True):
            panel.copy(k, to, start, piece.dtype, run.length, run.stride)
            to = to + run.length


@dataclass(frozen=True)
class Patches:
    """What each output pixel of a convolution reads: its window's rows, columns and channels, in that order."""

    x: Tensor
    rows: ReceptiveField
    columns: ReceptiveField
    output: tuple[int, ...]
    zero_point: int

    @property
    def can_read_in_place(self) -> bool:
        return not any((self.x.ring, self.rows.before, self.rows.after, self.columns.before, self.columns.after))

    @property
    def runs(self) -> list[Run]:
        _, down, across, channel = self.x.strides
        sizes = (self.rows.kernel, self.columns.kernel, self.x.shape[3])
        *repeats, last = merged(sizes, (down * self.rows.dilation, across * self.columns.dilation, channel)) or [(1, 1)]
        return [Run(*last, tuple(repeats))]

    @property
    def _axis(self) -> int:
        return max((axis for axis in range(3) if self.output[axis] > 1), default=2)

    @property
    def line(self) -> int:
        return self.output[self._axis]

    def _origin(self, k: Kernel, row: Expr) -> tuple[Expr, Expr, Expr]:
        n, y, x = unravel(row, self.output)
        top, left = y * self.rows.stride - self.rows.before, x * self.columns.stride - self.columns.before
        return k.let(n, "n"), k.let(top, "top"), k.let(left, "left")

    def starts(self, k: Kernel, row: Expr) -> list[tuple[Expr, int]]:
        step = (1, self.rows.stride, self.columns.stride)[self._axis]
        return [(k.let(self.x.at(*self._origin(k, row)), "row"), self.x.strides[self._axis] * step)]

    def stage(self, k: Kernel, row: Expr, panel: Panel, to: Expr) -> None:
        x, columns, channels = self.x, self.columns, self.x.shape[3]
        n, top, left = self._origin(k, row)
        joined = merged((columns.kernel, channels), (x.strides[2] * columns.dilation, x.strides[3])) or [(1, 1)]
        is_even = len(joined) == 1 and not (x.ring and x.ring.axis == 2 and columns.kernel > 1)
        whole = inside(columns, left, left + columns.span - 1, x.shape[2]) if is_even else const(0, FLAG)
        for ky in k.range(self.rows.kernel, "ky"):
            y = k.let(top + ky * self.rows.dilation, "y")
            line = k.let(to + ky * (columns.kernel * channels), "line")
            for row_inside in k.branch(inside(self.rows, y, y, x.shape[1])):
                if not row_inside:
                    panel.fill(k, line, self.zero_point, columns.kernel * channels)
                    continue
                for at_once in k.branch(whole):
                    if at_once:
                        panel.copy(k, line, x.at(n, y, left), x.dtype, *joined[0])
                    else:
                        self._stage_pixels(k, panel, line, (n, y, left))

    def _stage_pixels(self, k: Kernel, panel: Panel, line: Expr, origin: tuple[Expr, Expr, Expr]) -> None:
        (n, y, left), x, channels = origin, self.x, self.x.shape[3]
        for kx in k.range(self.columns.kernel, "kx"):
            column = k.let(left + kx * self.columns.dilation, "column")
            for is_inside in k.branch(inside(self.columns, column, column, x.shape[2])):
                if is_inside:
                    panel.copy(k, line + kx * channels, x.at(n, y, column), x.dtype, channels, x.strides[3])
                else:
                    panel.fill(k, line + kx * channels, self.zero_point, channels)


def inside(window: ReceptiveField, first: Expr, last: Expr, length: int) -> Expr:
    tests = [first >= 0] * bool(window.before) + [last < length] * bool(window.after)
    return tests[0] & tests[1] if len(tests) == 2 else tests[0] if tests else const(True, FLAG)
