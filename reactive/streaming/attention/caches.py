"""Exports for one step of a decoder, whose caches grow: `present = concat(past, new)`.

There T is the length of the past. A step is one call, and each cache becomes a ring buffer:

    k = concat(past, new) * scale          new * scale goes into a ring
    softmax(q @ k') @ v                    runs on a tile of those rings
    table[T]                               table[count], where count is the number of frames so far
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.dims import Dim, Length, T, at, replaced, resolve
from midlevel_tosa.errors import Refusal
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import I64, Array, Graph, Operation, Value, ancestors
from midlevel_tosa.model import Model
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.rewrite import copy, with_length
from reactive.lus import NodeBuilder
from reactive.streaming.attention.region import Node, NotStreamed, Region, summed_axis
from reactive.streaming.attention.support import Band, neutral
from reactive.streaming.attention.tile import Tile
from reactive.streaming.delays import Delays
from reactive.streaming.frames import resized
from reactive.streaming.labels import Stream
from reactive.streaming.ticks import Arrival
from reactive.streaming.timeline import Timeline

_REMEDY = "Export the model for whole sequences, without a cache, or give its cache a fixed size."


@dataclass(frozen=True)
class Caches:
    pairs: dict[int, int]
    """Each past input's present output."""
    appends: list[Operation]
    chunk: int
    """How many frames a call adds."""


def growing_caches(model: Model) -> Caches | None:
    """Moves numbered elements through two calls, to see that each cache comes back as it was, with the new part."""
    graph = model.graph
    pasts = {x: i for i, x in enumerate(graph.arguments) if T in x.shape}
    views, appends = set(pasts), []
    for op in graph.ops:
        if has(op, Trait.VIEW) and op.operands[0] in views and T in op.result.shape:
            views.add(op.result)
        elif op.name == "concat" and [x in views for x in op.operands] == [True, False]:
            appends += [op] * (op.operands[1].type.is_static and op.operands[0].shape[op.attrs["axis"]] == T)
    chunks = {op.operands[1].type.static_shape[op.attrs["axis"]] for op in appends}
    if len(chunks) != 1:
        return None
    chunk, news = chunks.pop(), list(dict.fromkeys(op.operands[1] for op in appends))
    made, moves = {*views, *news}, []
    for op in graph.ops:
        if has(op, Trait.MOVES) and made.issuperset(op.operands) and op.result not in news:
            made.add(op.result)
            moves.append(op)
    presents = {x: o for o, x in enumerate(graph.results) if x in made and T + chunk in x.shape}
    ends = [*presents, *(op.result for op in appends), *(op.operands[0] for op in appends)]
    mover, rng = Graph([*pasts, *news], moves, ends), np.random.default_rng(0)

    def call(frames: int, given: list[Array]) -> dict[Value, Array]:
        return dict(zip(ends, run(with_length(mover, frames), given), strict=True))

    given = [rng.integers(1, 1 << 20, resolve(x.shape, 3)).astype(x.dtype) for x in mover.arguments]
    first, fed = call(3, given), dict[Value, Value]()
    for past, array in zip(pasts, given, strict=False):
        axis = past.shape.index(T)
        fitting = (x for x in presents if x.type == past.type.with_dim(axis, T + chunk))
        if not (present := next((x for x in fitting if (first[x].take(range(3), axis) == array).all()), None)):
            return None
        fed[past] = present
    second = call(3 + chunk, [first[fed[x]] for x in pasts] + given[len(pasts) :])
    if not all((second[op.operands[0]] == first[op.result]).all() for op in appends):
        return None
    return Caches({pasts[past]: presents[present] for past, present in fed.items()}, appends, chunk)


class CachedCall:
    """Builds one call. An input that spans the past too, such as a padding mask, is given only its new part."""

    def __init__(self, b: NodeBuilder, caches: Caches, context: int) -> None:
        self.b, self._caches, self._arrival = b, caches, Arrival(chunk=caches.chunk)
        line, self._length = Timeline(b, None), T * caches.chunk
        band = Band(caches.chunk, max(context - caches.chunk, 0), 0)
        self._tile = Tile(Delays(line), band, self._length, [], self._arrival, None)
        self._count = line.index(self._arrival)
        self._values: dict[Value, Value] = {}
        self._streams: dict[Value, Stream] = {}

    def run(self, graph: Graph, arguments: Mapping[Value, Value], results: list[Value]) -> list[Value]:
        for old, new in arguments.items():
            self._define(old, new)
        needed = ancestors(results)
        for op in (op for op in graph.ops if needed.intersection(op.results)):
            with self.b.at(op.location):
                try:
                    self._visit(op)
                except NotStreamed as refusal:
                    raise Refusal(refusal.problem, _REMEDY, refusal.location) from None
        if growing := next((x for x in results if x not in self._values), None):
            where = growing.op.location if growing.op else self.b.location
            raise Refusal("an output that is no cache grows with each call", "Export the model without it.", where)
        return [self._values[x] for x in results]

    def _define(self, old: Value, new: Value) -> None:
        if old.type.is_static:
            self._values[old] = new
        else:
            self._streams[old] = Stream(new, old.shape.index(T + self._caches.chunk), self._length, self._arrival)

    def _visit(self, op: Operation) -> None:
        b, chunk, y = self.b, self._caches.chunk, op.results[0]
        if op in self._caches.appends:
            self._define(y, self._values[op.operands[1]])
        elif op.name == "iota" and y.shape == (T + chunk,):
            self._define(y, b.cast(self._positions, y.dtype))
        elif y.constant is not None and y.constant.dtype == object:
            parts = [b.reshape(self._number(item), (1,)) for item in y.constant.flat]
            self._define(y, b.cast(b.reshape(b.concat(parts, 0), y.shape), y.dtype))
        elif not all(x.type.is_static for x in op.results):
            self._on_new_frames(op)
        elif all(x in self._values for x in op.operands):
            operands = [self._values[x] for x in op.operands]
            results = [self._sliced(op)] if op.name == "slice" else copy(b, op, operands)
            self._values.update(zip(op.results, results, strict=True))
        elif summed_axis(op, 0) is not None and neutral(op) is not None:
            region = Region(Node(y), lambda node: node.value is not y and self._is_leaf(node.value), {op})
            self._define(y, self._tile.build(region, self._leaf))
        else:
            raise NotStreamed(f"this {op.name} needs the cache's elements in their order, or its length")

    def _on_new_frames(self, op: Operation) -> None:
        """What is the same in every call for a cached frame is computed once, before the ring. The rest is put off."""
        streams = {i: self._streams[x] for i, x in enumerate(op.operands) if x in self._streams}
        axes = {definition(op).axis(op, i, x.axis) for i, x in streams.items()}
        others = [self._values.get(x) for x in op.operands if x not in self._streams]
        if len(axes) == 1 and (axis := axes.pop()) is not None and all(x and x.constant is not None for x in others):
            operands = [streams[i].value if i in streams else self._values[x] for i, x in enumerate(op.operands)]
            self._define(op.result, resized(self.b, op, axis, operands, self._caches.chunk))

    def _is_leaf(self, x: Value) -> bool:
        is_table = (op := x.made_by("slice")) and op.operands[0] in self._values
        return x in self._values or x in self._streams or bool(is_table)

    def _leaf(self, node: Node) -> Value:
        if node.value in self._values:
            return self._values[node.value]
        if not node.key or not node.key.is_plain or node.key.length != T + self._caches.chunk:
            raise NotStreamed("it reads the cache in another way than as a whole")
        return self._tile.key(self._streams[node.value]) if node.value in self._streams else self._sliced(node.op)

    @property
    def _positions(self) -> Value:
        return self.b.add(self._count, np.arange(self._caches.chunk))

    def _number(self, dim: Dim) -> Value:
        if not isinstance(dim, Length):
            return self.b.const(dim, I64)
        b, period = self.b, len(dim.table)
        if period == 1:
            return b.add(b.mul(self._count, dim.growth), at(dim, 0))
        phase = b.op("take", b.const(dim.table, I64), b.pointwise("rem", self._count, period), axis=0)
        return b.add(b.mul(b.pointwise("intdiv", self._count, period), dim.growth), phase)

    def _sliced(self, op: Operation) -> Value:
        """A slice of a table may start at the present position, or have an element for each key."""
        b, x = self.b, self._values[op.operands[0]]
        starts, sizes, strides = (op.attrs[key] for key in ("start", "size", "stride"))
        for axis, (start, size, stride) in enumerate(zip(starts, sizes, strides, strict=True)):
            if isinstance(start, Length) or isinstance(size, Length):
                positions = Stream(self._positions, 0, self._length, self._arrival)
                steps = self._tile.key(positions) if isinstance(size, Length) else b.const(np.arange(size), I64)
                x = b.op("take", x, b.add(b.mul(steps, stride), self._number(start)), axis=axis)
                starts, sizes = replaced(starts, axis, 0), replaced(sizes, axis, x.shape[axis])
                strides = replaced(strides, axis, 1)
        return b.op("slice", x, start=starts, size=sizes, stride=strides)
