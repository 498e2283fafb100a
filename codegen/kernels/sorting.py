"""`top_k`, by a heap whose root is the worst element kept so far: O(n log k) on any input."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from codegen.kernels.kernel import Kernel, Span, in_register
from codegen.kernels.rules import kernel
from codegen.loops.expr import WORD, Expr, Type, apply, bitcast, const, convert, index, load, minimum, select
from codegen.tasks.tree import Task
from midlevel_tosa.ir import F32, I32

Entry: TypeAlias = tuple[Expr, Expr]
"""An integer key, and the element's position."""


@kernel("top_k", fuses=False)
def top_k(k: Kernel, task: Task) -> None:
    assert task.anchor
    x, out = k.tensor(task.sources[0], "x"), k.tensor(task.writes[0][1], "out", writable=True)
    count, length = out.shape[-1], x.shape[-1]
    type = Type(I32 if x.dtype == F32 else in_register(x.dtype))
    keys = k.workspace(type.dtype, count, "keys")
    for row in k.positions_in_use(task, x.shape[:-1]):
        heap = _Heap(k, keys, out.at(*row), out.strides[-1])
        for i in k.range(count, "i"):
            heap.put(i, (const(np.iinfo(type.dtype).min, type), const(length, WORD)))  # worse than any element
        for i in k.range(length, "i"):
            key = _key(k, k.read(x.at(*row, i), x.dtype, Span(i)))
            entry = k.let(key if task.anchor.attrs["largest"] else key ^ -1, "key"), k.let(convert(i, I32), "position")
            for enters in k.branch(_is_better(entry, heap.get(index(0)))):
                if enters:
                    heap.replace_root(entry, index(count))
        for i in k.range(count - 1, "i"):
            last = k.let(count - 1 - i, "last")
            entry = heap.get(last)
            heap.put(last, heap.get(index(0)))
            heap.replace_root(entry, last)


def _key(k: Kernel, x: Expr) -> Expr:
    """An integer that orders as `x` does. Both zeros give 0, and every NaN gives what follows infinity."""
    if x.type.dtype != F32:
        return x
    bits = k.let(bitcast(x, I32), "bits")
    size = k.let(bits & 0x7FFFFFFF, "size")
    return select(size > 0x7F800000, 0x7F800001, select(bits < 0, 0 - size, size))


def _is_better(a: Entry, b: Entry) -> Expr:
    return (a[0] > b[0]) | (apply("eq", a[0], b[0]) & (a[1] < b[1]))


@dataclass
class _Heap:
    k: Kernel
    keys: Expr
    positions: Expr
    stride: int

    def get(self, i: Expr) -> Entry:
        key = self.k.let(load(self.keys + i, Type(self.keys.type.dtype)), "key")
        return key, self.k.let(load(self.positions + i * self.stride, WORD), "position")

    def put(self, i: Expr, entry: Entry) -> None:
        self.k.store(self.keys + i, entry[0])
        self.k.store(self.positions + i * self.stride, entry[1])

    def replace_root(self, entry: Entry, size: Expr) -> None:
        k = self.k
        hole = k.variable(index(0), "hole")
        with k.repeat() as again:
            left = k.let(minimum(hole * 2 + 1, size - 1), "left")
            right = k.let(minimum(left + 1, size - 1), "right")
            child = k.let(select(_is_better(self.get(left), self.get(right)), right, left), "child")
            worse = self.get(child)
            k.assign(again, (hole * 2 + 1 < size) & _is_better(entry, worse))
            for sinks in k.branch(again):
                if sinks:
                    self.put(hole, worse)
                    k.assign(hole, child)
        self.put(hole, entry)
