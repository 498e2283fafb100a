"""What every kernel is written with: its parameters, and loops over vectors.

A kernel runs at convert time. Its Python `for` over `k.range` or `k.spans` takes one turn, and writes a loop:

    x, out = k.tensor(task.sources[0], "x"), k.tensor(task.writes[0][1], "out", writable=True)
    for (span,) in k.spans(100, "i"):
        k.write(out.at(span.start), k.read(x.at(span.start), F32, span) * 2.0, span)

With 8 lanes that gives a loop over 12 whole vectors, and takes a second turn to write the last 4 elements. With no
vectors it gives a scalar loop. Shapes and strides are constants in the code, and only addresses are parameters.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeVar

import numpy as np

from codegen.loops.expr import (
    INDEX,
    Expr,
    Operand,
    Type,
    Var,
    apply,
    clamp,
    const,
    convert,
    index,
    load,
    minimum,
    number,
    pointer_to,
    recast,
    select,
    splat,
)
from codegen.loops.function import FunctionBuilder, Let
from codegen.policy import Policy
from codegen.targets.description import Target
from codegen.tasks.tree import Rows, Task
from codegen.tasks.views import Buffer, Counter, View, merged
from midlevel_tosa.ir import BOOL, I32, I64, U8, Array, DType

_Choice = TypeVar("_Choice")
CYCLES_PER_BYTE = 16
"""On a microcontroller: what a byte of flash must save on each step, to be spent."""


def in_register(dtype: DType) -> DType:
    """Narrow integers are computed on as int32. Wide unsigned ones keep their bits in a signed register."""
    return (I32 if dtype.itemsize <= 4 else I64) if dtype.kind in "iu" else dtype


def register_constant(value: float, dtype: DType, lanes: int) -> Expr:
    """An element of a tensor, as its register holds it."""
    if dtype.kind == "u" and value > np.iinfo(in_register(dtype)).max:
        value -= 1 << 8 * dtype.itemsize
    return const(value, Type(in_register(dtype), lanes))


def in_memory(dtype: DType) -> DType:
    return U8 if dtype == BOOL else dtype


@dataclass(frozen=True)
class Span:
    """`count` neighbouring positions from `start`, held in the first lanes of a vector."""

    start: Expr
    lanes: int = 1
    count: int = 1


@dataclass(frozen=True)
class Ring:
    """An axis of `size` places, on which element 0 lies at `start`."""

    axis: int
    start: Expr
    size: int

    def place(self, element: Expr) -> Expr:
        place = self.start + element
        return select(place < self.size, place, place - self.size) if number(element) != 0 else place


@dataclass(frozen=True)
class Tensor:
    """A view, as a kernel sees it."""

    pointer: Expr
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    ring: Ring | None = None

    def at(self, *position: Operand) -> Expr:
        """The address of an element. Trailing axes may be left out."""
        return self.pointer + self.offset(*position)

    def offset(self, *position: Operand) -> Expr:
        offset = index(0)
        for axis, (coordinate, stride) in enumerate(zip(map(index, position), self.strides, strict=False)):
            offset += (self.ring.place(coordinate) if self.ring and self.ring.axis == axis else coordinate) * stride
        return offset

    def on(self, axes: Sequence[int], position: Sequence[Expr]) -> Expr:
        """The address at `position` on these axes, and at 0 on the others."""
        return self.pointer + sum((i * self.strides[axis] for axis, i in zip(axes, position, strict=False)), index(0))

    @property
    def line(self) -> tuple[int, int]:
        return line_of(self.shape, self.strides)

    def flat(self, element: Operand, first: int = 0, last: int | None = None) -> Expr:
        """The offset of an element, counted in row-major order over the axes from `first` to before `last`."""
        runs = merged(self.shape[first:last], self.strides[first:last])
        position = unravel(index(element), [count for count, _ in runs])
        return sum((i * stride for i, (_, stride) in zip(position, runs, strict=True)), index(0))


def line_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """How many rows at a time are evenly spaced, and their stride. A row runs along the last axis."""
    return (merged(shape[:-1], strides[:-1]) or [(1, 0)])[-1]


def unravel(rest: Expr, counts: Sequence[int]) -> list[Expr]:
    """The position of the element with this number, in row-major order."""
    position = []
    for axis in reversed(range(len(counts))):
        is_first = math.prod(counts[:axis]) == 1
        position.append(rest if is_first and counts[axis] > 1 else rest % counts[axis])
        rest = rest // counts[axis]
    return position[::-1]


class Kernel(FunctionBuilder):
    """`arguments` holds what the caller passes for each parameter."""

    def __init__(self, target: Target, policy: Policy) -> None:
        super().__init__()
        self.target, self.policy = target, policy
        self.arguments: list[View] = []
        self.workspaces: list[Buffer] = []
        self.overread = 0
        """How many bytes past the end of a temporary buffer it may read, and ignore."""
        self.slack: int | None = None
        """If set, it writes its result's rows in order, and never reads for a row once it wrote this many more."""
        self.candidates: dict[str, list[str]] = {}
        """The names of what `choose` was offered, by key."""
        self._top, self._counts = self.block, dict[Rows, Expr]()

    def choose(self, key: str, candidates: Sequence[_Choice]) -> _Choice:
        """The first, unless the policy's choices name another of them. Each must give correct code."""
        names, wanted = list(map(str, candidates)), self.policy.choices.get(key)
        if len(names) > 1:
            self.candidates[key] = names
        return candidates[names.index(wanted) if wanted in names else 0]

    def is_worth(self, cycles: float, nbytes: int) -> bool:
        """Whether to spend this much flash, to save so many cycles on each call."""
        return cycles * self.policy.calls > nbytes * CYCLES_PER_BYTE

    def tensor(self, view: View, name: str, writable: bool = False) -> Tensor:
        self.arguments.append(view)
        pointer = self.parameter(name, pointer_to(in_memory(view.dtype), writable))
        return Tensor(pointer, view.dtype, view.shape, view.strides)

    def in_use(self, task: Task, parts: int) -> Expr:
        """If the task's elements in order were cut into so many equal parts: how many of them hold a row in use."""
        rows = task.rows
        if rows is None or parts == 1:
            return index(parts)
        if rows not in self._counts:
            if (known := rows.count.constant) is not None:
                self._counts[rows] = clamp(index(known.item()), 0, rows.most)
            else:
                count = load(self.tensor(rows.count, "rows").pointer, Type(in_register(rows.count.dtype)))
                self._counts[rows] = declared = self.fresh("used", INDEX)
                self._top.insert(0, Let(declared, clamp(index(count), 0, rows.most)))
        common = math.gcd(parts, rows.most)
        return (self._counts[rows] * (parts // common) + (rows.most // common - 1)) // (rows.most // common)

    def positions_in_use(self, task: Task, counts: Sequence[int]) -> Iterator[list[Expr]]:
        """A nest of loops over the task's elements in order, which stops after the rows in use."""
        first = next((axis for axis, count in enumerate(counts) if count > 1), 0)
        return self.positions([self.in_use(task, n) if axis == first else n for axis, n in enumerate(counts)])

    def ring(self, view: View, axis: int, start: View) -> Ring:
        first = index(load(self.tensor(start, "start").pointer, Type(I32))) % view.shape[axis]
        return Ring(axis, self.let(first, "oldest"), view.shape[axis])

    def operands(self, task: Task) -> tuple[Tensor, list[View]]:
        """An anchor's first operand, which may lie in a ring, and its other sources."""
        x = self.tensor(task.sources[0], "x")
        if task.ring_axis is None or not task.anchor:
            return x, task.sources[1:]
        ring = self.ring(task.sources[0], task.ring_axis, task.sources[-1])
        return replace(x, shape=task.anchor.operands[0].type.static_shape, ring=ring), task.sources[1:-1]

    def constant(self, array: Array, name: str, choices: Sequence[Counter] = ()) -> Expr:
        """Each of `choices` picks along a leading axis."""
        return self.tensor(reduce(View.element, choices, View.of(array)), name).pointer

    def workspace(self, dtype: DType, size: int, name: str) -> Expr:
        """Scratch memory that lasts for this call."""
        self.workspaces.append(Buffer("temporary", dtype, size))
        return self.tensor(View.whole(self.workspaces[-1], [size]), name, writable=True).pointer

    def spans(
        self, size: int, name: str, vectors: int = 1, widest: int | None = None, part: tuple[Expr, Expr] | None = None
    ) -> Iterator[list[Span]]:
        """Covers `size` positions: a loop over blocks of `vectors` whole vectors, then one block for the rest.

        `part` limits that to the blocks from one position to before another.
        """
        first, stop = part or (index(0), index(size))
        lanes = min(widest or self.target.lanes, self.target.lanes)
        whole = size - size % (lanes * vectors)
        for start in self.range(minimum(stop, whole), name, first, lanes * vectors) if whole else ():
            yield [Span(start + i * lanes, lanes, lanes) for i in range(vectors)]
        counts = [min(lanes, size - start) for start in range(whole, size, lanes)]
        for is_last in self.branch(stop > whole) if counts else ():
            if is_last:
                yield [Span(index(whole + i * lanes), self.target.lanes_for(n), n) for i, n in enumerate(counts)]

    def unrolled(self, count: int, name: str, times: int) -> Iterator[Expr]:
        """A loop that does `times` turns at once, and then the turns left over."""
        times = times if self.policy.unrolls else 1
        for start in self.range(count - count % times, name, step=times):
            yield from (start + turn for turn in range(times))
        yield from map(index, range(count - count % times, count))

    def positions(self, counts: Sequence[Operand]) -> Iterator[list[Expr]]:
        """A nest of loops."""
        if not counts:
            yield []
            return
        for first in self.range(counts[0], "i"):
            for rest in self.positions(counts[1:]):
                yield [first, *rest]

    def accumulate(self, total: Var, a: Expr, b: Expr) -> None:
        self.assign(total, apply("fma_now" if self.target.has("fma_now", total.type) else "fma", a, b, total))

    def two_words(self, pointer: Expr, name: str) -> list[Expr]:
        """With one load, from an address aligned for it."""
        pair = self.let(load(recast(pointer, I64), Type(I64)), "pair")
        return [self.let(convert(word, I32), name) for word in (pair, pair >> 32)]

    def read(self, pointer: Expr, dtype: DType, span: Span, stride: int = 1) -> Expr:
        """The span's elements, in their register type. `pointer` is the address of the first."""
        type = Type(in_register(in_memory(dtype)), span.lanes)
        if stride == 0 or span.count == 1:
            value = splat(load(pointer, Type(type.dtype)), span.lanes)
        else:
            value = load(pointer, type, span.count, stride)
        return apply("ne", value, 0) if dtype == BOOL else value

    def write(self, pointer: Expr, value: Expr, span: Span, stride: int = 1) -> None:
        if value.type.dtype == BOOL:
            value = select(value, const(1, value.type.of(I32)), 0)
        self.store(pointer, value, span.count, stride)
