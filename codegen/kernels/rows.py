"""The left side of a matrix product: rows that are read in place, or staged in a panel.

A panel holds one tile's rows only. It gathers a convolution's patches, padding included, and converts the elements
to what the target's dot product takes.
"""

import math
from dataclasses import dataclass

from codegen.kernels.kernel import Kernel, Tensor, in_register
from codegen.loops.expr import FLAG, Expr, Type, const, index
from midlevel_tosa.ir import DType
from midlevel_tosa.ops.window import Window


@dataclass(frozen=True)
class Run:
    """Part of a tile's rows: `length` elements of each, `stride` apart, from its own address."""

    starts: list[Expr]
    length: int
    stride: int = 1


@dataclass(frozen=True)
class Panel:
    """Each row has `length` elements, of which the last few may be slack. `offset` is added to each element."""

    pointer: Expr
    length: int
    offset: int

    def copy(self, k: Kernel, to: Expr, source: Expr, dtype: DType, count: int, stride: int) -> None:
        for (span,) in k.spans(count, "c", widest=_widest(dtype)):
            value = k.read(source + span.start * stride, dtype, span, stride)
            k.write(to + span.start, value + self.offset if self.offset else value, span)

    def fill(self, k: Kernel, to: Expr, value: int, count: int) -> None:
        dtype = self.pointer.type.dtype
        for (span,) in k.spans(count, "c", widest=_widest(dtype)):
            k.write(to + span.start, const(value + self.offset, Type(in_register(dtype), span.lanes)), span)


def _widest(dtype: DType) -> int | None:
    return 1 if dtype.itemsize == 8 else None


@dataclass(frozen=True)
class MatrixRows:
    """The last axis of some tensors, side by side. The other axes count the rows."""

    pieces: list[Tensor]
    can_read_in_place = True

    @property
    def length(self) -> int:
        return sum(piece.shape[-1] for piece in self.pieces)

    def runs(self, k: Kernel, rows: list[Expr]) -> list[Run]:
        return [
            Run([k.let(x.pointer + x.flat(row, 0, -1), "row") for row in rows], x.shape[-1], x.strides[-1])
            for x in self.pieces
        ]

    def stage(self, k: Kernel, row: Expr, panel: Panel, to: Expr) -> None:
        for piece, run in zip(self.pieces, self.runs(k, [row]), strict=True):
            panel.copy(k, to, run.starts[0], piece.dtype, run.length, run.stride)
            to = to + run.length


@dataclass(frozen=True)
class Patches:
    """What each output pixel of a convolution reads: its window's rows, columns and channels, in that order."""

    x: Tensor
    rows: Window
    columns: Window
    output: tuple[int, ...]
    zero_point: int

    @property
    def length(self) -> int:
        return self.rows.kernel * self.columns.kernel * self.x.shape[3]

    @property
    def can_read_in_place(self) -> bool:
        padded = any((self.rows.before, self.rows.after, self.columns.before, self.columns.after))
        return not padded and self.rows.kernel * (1 if self._is_joined else self.columns.kernel) <= 3

    @property
    def _is_joined(self) -> bool:
        """Whether one row of the window is evenly spaced in memory."""
        _, _, across, channel = self.x.strides
        return (
            self.columns.kernel == 1
            or self.x.shape[3] == 1
            or across * self.columns.dilation == channel * self.x.shape[3]
        )

    @property
    def _stride(self) -> int:
        return self.x.strides[3] if self.x.shape[3] > 1 else self.x.strides[2] * self.columns.dilation

    def _origin(self, k: Kernel, row: Expr) -> tuple[Expr, Expr, Expr]:
        n, y, x = (
            row // math.prod(self.output[axis + 1 :]) % self.output[axis] if self.output[axis] > 1 else index(0)
            for axis in range(3)
        )
        top, left = y * self.rows.stride - self.rows.before, x * self.columns.stride - self.columns.before
        return k.let(n, "n"), k.let(top, "top"), k.let(left, "left")

    def runs(self, k: Kernel, rows: list[Expr]) -> list[Run]:
        starts = [k.let(self.x.at(*self._origin(k, row)), "row") for row in rows]
        joined = self.columns.kernel if self._is_joined else 1
        down, across = self.x.strides[1] * self.rows.dilation, self.x.strides[2] * self.columns.dilation
        return [
            Run([start + (i * down + j * across) for start in starts], joined * self.x.shape[3], self._stride)
            for i in range(self.rows.kernel)
            for j in range(0, self.columns.kernel, joined)
        ]

    def stage(self, k: Kernel, row: Expr, panel: Panel, to: Expr) -> None:
        x, columns, channels = self.x, self.columns, self.x.shape[3]
        n, top, left = self._origin(k, row)
        for ky in k.range(self.rows.kernel, "ky"):
            y = k.let(top + ky * self.rows.dilation, "y")
            line = k.let(to + ky * (columns.kernel * channels), "line")
            for row_inside in k.branch(_inside(self.rows, y, y, x.shape[1])):
                if not row_inside:
                    panel.fill(k, line, self.zero_point, columns.kernel * channels)
                    continue
                whole = (
                    _inside(columns, left, left + columns.span - 1, x.shape[2]) if self._is_joined else const(0, FLAG)
                )
                for at_once in k.branch(whole):
                    if at_once:
                        panel.copy(k, line, x.at(n, y, left), x.dtype, columns.kernel * channels, self._stride)
                        continue
                    for kx in k.range(columns.kernel, "kx"):
                        column = k.let(left + kx * columns.dilation, "column")
                        for inside in k.branch(_inside(columns, column, column, x.shape[2])):
                            if inside:
                                panel.copy(k, line + kx * channels, x.at(n, y, column), x.dtype, channels, x.strides[3])
                            else:
                                panel.fill(k, line + kx * channels, self.zero_point, channels)


def _inside(window: Window, first: Expr, last: Expr, length: int) -> Expr:
    tests = [first >= 0] * bool(window.before) + [last < length] * bool(window.after)
    return tests[0] & tests[1] if len(tests) == 2 else tests[0] if tests else const(True, FLAG)
