"""Builds what attention computes on each tick: its region, for the newest queries and the keys in ring buffers.

The rings are read as they are stored, since a sum does not care about the order of its terms. So nothing is copied, and
only a mask's row has to turn with them. With a ring of 4, when query 5 comes:

    slot        0    1    2    3
    key         k4   k5   k2   k3
    distance    1    0    3    2        the row [3 2 1 0], turned by 2

A ring of ones beside them says which slots hold a key yet, as a key of zeros would still get a weight.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import count

import numpy as np

from midlevel_tosa.dims import Dim, period_of
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import F32, Array, Value
from midlevel_tosa.ops import Trait, has
from reactive.streaming.attention.region import Node, Region
from reactive.streaming.attention.support import Band, neutral
from reactive.streaming.delays import Delays, Reading
from reactive.streaming.frames import static_part
from reactive.streaming.labels import Stream
from reactive.streaming.ticks import Arrival, earliest


class Tile:
    """`keys` is how they all arrive, with no skip. A query sees no key that lies `context` or more behind it."""

    def __init__(
        self, delays: Delays, band: Band, length: Dim, queries: Sequence[Arrival], keys: Arrival, context: int | None
    ) -> None:
        self.delays, self.line, self.b = delays, delays.timeline, delays.timeline.b
        self.length, self._keys, self._context = length, keys, context
        period = math.lcm(period_of(length), keys.period, *(arrival.period for arrival in queries))
        chunk = math.lcm(int(period * keys.rate), band.chunk)

        def ready(query: int) -> int:
            return max([keys.tick(query + band.after), *(arrival.tick(query) for arrival in queries)])

        self.arrival = earliest(int(chunk / keys.rate), chunk, ready, aligned=True)
        self.ticks = self.line.ticks_of(self.arrival, length)
        self._arrived = keys.arrived(self.arrival.offset)
        size = self._arrived + band.before
        self.counts = chunk, size + -size % keys.chunk
        self.offsets = np.arange(self._arrived - self.counts[1], self._arrived)
        """Of the keys in the rings, the oldest first, from the chunk's first query."""
        self._unrepeated: dict[Value, Value] = {}

    @property
    def like(self) -> Stream:
        return Stream(self.b.const(0), 0, self.length, self.arrival)

    def query(self, x: Stream) -> Value:
        return self.delays.retimed(x, self.arrival, self.length).value

    def key(self, x: Stream) -> Value:
        """Heads that are repeated to serve several of the queries' are kept once."""
        b, copies = self.b, _copies(x.value) if x.axis and x.prefix is None else 1
        if copies == 1:
            return self._ring(x)
        groups = x.value.shape[0] // copies
        ring = self._ring(replace(x, value=b.slice(x.value, 0, 0, groups, copies)))
        whole = b.reshape(b.broadcast(b.unsqueeze(ring, 1), (groups, copies, *ring.shape[1:])), (-1, *ring.shape[1:]))
        self._unrepeated[whole] = ring
        return whole

    def _ring(self, x: Stream) -> Value:
        x = self.delays.retimed(x, self._keys, self.length)
        reading = Reading(0, self.counts[1], self.counts[0], fills_start=True, fills_end=True)
        past = self.delays.history(replace(x, value=self.delays.masked(x, 0)), self.counts[1], reading, ordered=False)
        return self.line.sampled(self.b.move_axis(past, 0, x.axis), self.ticks)

    def static(self, node: Node) -> Value:
        """One that varies along the queries or the keys alone, or not at all."""
        if not node.key:
            return static_part(self.line, node.value, node.query.axis if node.query else None, self.like)
        like = Stream(node.value, node.key.axis, self.length, self._keys)
        return self._ring(replace(like, value=static_part(self.line, node.value, like.axis, like)))

    def table(self, node: Node, rows: Array) -> Value:
        """`rows` is [turns, queries, keys, ...], with the keys at `offsets`. The turns repeat."""
        b, (shape, query, key) = self.b, node.split(self.counts)
        rows = np.moveaxis(rows, (1, 2), (query + 1, key + 1))
        for axis in range(rows.ndim):
            first = rows.take([0], axis)
            rows = first if (rows == first).all() else rows
        part = b.const(rows[0])
        if len(rows) > 1:
            part = b.op("take", b.const(rows), self.line.turn(self.ticks, len(rows)), axis=0)
        if part.shape[key] != 1:
            part = b.op("cyclic_slice", part, self._first_slot, axis=key, size=self.counts[1])
        return b.reshape(b.broadcast(part, shape), node.shape(self.counts))

    @cached_property
    def _first_slot(self) -> Value:
        """Which of the `offsets` belongs to slot 0."""
        b, (chunk, size) = self.b, self.counts
        turn = self.line.turn(self.ticks, size // math.gcd(size, chunk))
        return b.sub(size - 1, b.pointwise("rem", b.add(b.mul(turn, chunk), self._arrived - 1), size))

    def _present(self, node: Node) -> Value:
        """Which keys each query has, to broadcast with this node."""
        b, key = self.b, node.key
        assert key
        ones = Stream(b.const(np.ones(self._keys.chunk, F32)), 0, self.length, self._keys)
        shape = [-1 if axis == key.axis else 1 for axis in range(node.value.rank)]
        present = b.pointwise("greater", b.reshape(self._ring(ones), shape), 0)
        near = np.arange(self.counts[0])[:, None] - self.offsets < (self._context or math.inf)
        if near.all():
            return present
        rows = near.reshape(1, *near.shape, *[1] * (len(node.split(self.counts)[0]) - 2))
        return b.pointwise("logical_and", present, self.table(node, rows))

    def build(self, region: Region, leaf: Callable[[Node], Value]) -> Value:
        b, values = self.b, {node: leaf(node) for node in region.leaves}
        finite, weights = set(values), set[Node]()  # where an absent key has some number, and where it has 0
        for node in (node for node in region.nodes if node in region.operands):
            op, sources = node.op, region.operands[node]
            operands = [values[x] for x in sources]
            with b.at(op.location):
                for i in _to_mask(node, sources, finite, weights) if region.combines_keys(node) else ():
                    nothing = b.const(neutral(op, i), operands[i].dtype)
                    operands[i] = b.where(self._present(sources[i]), operands[i], nothing)
                if (op.name == "softmax" and region.combines_keys(node)) or (
                    has(op, Trait.VIEW) and sources[0] in weights
                ):
                    weights.add(node)
                if node in weights or node.value.dtype != F32 or (has(op, Trait.MOVES) and finite.issuperset(sources)):
                    finite.add(node)
                values[node] = (
                    self._product(operands, op.attrs)
                    if op.name == "matmul"
                    else b.op(op.name, *operands, **node.attrs(self.counts))
                )
        return values[region.root]

    def _product(self, operands: list[Value], attrs: dict[str, int]) -> Value:
        """The heads that share their keys become the rows of one product."""
        b, (left, right) = self.b, operands
        shared = self._unrepeated.get(right, right)
        rows = b.reshape(left, (shared.shape[0], -1, left.shape[2]))
        return b.reshape(b.op("matmul", rows, shared, **attrs), (*left.shape[:2], right.shape[2]))


def _to_mask(node: Node, sources: list[Node], finite: set[Node], weights: set[Node]) -> list[int]:
    """The operands from which absent keys have to be removed. One factor will do, unless the other may be infinite."""
    if unbounded := [i for i, x in enumerate(sources) if x not in finite]:
        return unbounded
    if any(x in weights and neutral(node.op, i) == 0 for i, x in enumerate(sources)):
        return []
    return [next((i for i, x in enumerate(sources) if x.query), 0)]


def _copies(value: Value) -> int:
    """How many times in a row each element along axis 0 is repeated. Each is traced to the one that it copies."""
    numbers, starts = dict[Value, Array](), count(1)

    def origins(x: Value, depth: int) -> Array:
        if x not in numbers:
            op, shape = x.op, x.type.static_shape
            varying = [y for y in op.operands if y.constant is None or y.constant.size > 1] if op else []
            if op and depth and has(op, Trait.POINTWISE) and [y.shape for y in varying] == [x.shape]:
                numbers[x] = origins(varying[0], depth - 1)
            elif op and depth and (has(op, Trait.VIEW, Trait.REPEATS) or op.name == "concat"):
                wide = replace(op, results=[Value(replace(x.type, dtype=np.dtype(np.int64)))])
                (numbers[x],) = evaluate(wide, [origins(y, depth - 1) for y in op.operands])
            else:
                numbers[x] = np.arange(math.prod(shape)).reshape(shape) + (next(starts) << 32)
        return numbers[x]

    rows = origins(value, 16).reshape(value.type.static_shape[0], -1)
    run = int(np.logical_and.accumulate((rows == rows[0]).all(1)).sum())
    return run if len(rows) % run == 0 and (rows == rows[::run].repeat(run, 0)).all() else 1
