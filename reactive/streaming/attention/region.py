"""Follows the queries' and the keys' axes through operations, and rebuilds those for fewer queries and keys.

Time need not have an axis to itself. A product for grouped heads has the rows [heads * T], which is
`Place(axis, length=T, outer=heads)`, and for 2 queries that axis gets 2 * heads elements.
"""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

from midlevel_tosa.dims import Dim, Shape, at
from midlevel_tosa.ir import Attrs, Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.ordering import post_order
from reactive.streaming.frames import axis_from
from reactive.streaming.timeline import NeedsWindow

_MANY_FRAMES = 1_000_003  # so many that no fixed size is taken for a multiple of the length
Counts: TypeAlias = tuple[int, int]
"""Of queries and of keys."""


@dataclass(frozen=True)
class Place:
    """Where time lies in a tensor: `axis` has outer * length * inner elements."""

    axis: int
    length: Dim
    outer: int = 1
    inner: int = 1

    @property
    def is_plain(self) -> bool:
        return self.outer == self.inner == 1

    def reshaped(self, old: Shape, new: Shape) -> "Place | None":
        """None if time is cut into several axes. A reshape keeps the distance in memory from frame to frame."""
        before, after = ([at(dim, _MANY_FRAMES) for dim in shape] for shape in (old, new))
        stride, length = self.inner * math.prod(before[self.axis + 1 :]), at(self.length, _MANY_FRAMES)
        for axis, dim in enumerate(after):
            inner, rest = divmod(stride, math.prod(after[axis + 1 :]) or 1)
            if inner and not rest and dim % (inner * length) == 0:
                return Place(axis, self.length, dim // (inner * length), inner)
        return None


class Node(NamedTuple):
    """A value, and where it has the queries and the keys. One value may serve as both."""

    value: Value
    query: Place | None = None
    key: Place | None = None

    @property
    def places(self) -> tuple[Place | None, Place | None]:
        return self.query, self.key

    @property
    def op(self) -> Operation:
        assert self.value.op
        return self.value.op

    def shape(self, counts: Counts) -> tuple[int, ...]:
        type = self.value.type
        for place, count in zip(self.places, counts, strict=True):
            type = type.with_dim(place.axis, place.outer * count * place.inner) if place else type
        return type.static_shape

    def split(self, counts: Counts) -> tuple[tuple[int, ...], int, int]:
        """A shape of the same elements in which queries and keys each have an axis, and those two axes."""
        dims, axes = [1, 1], [0, 1]  # for a tensor that lacks them
        for axis, dim in enumerate(self.shape(counts)):
            role = next((role for role, place in enumerate(self.places) if place and place.axis == axis), None)
            if role is not None and (place := self.places[role]):
                axes[role] = len(dims) + 1
                dims += [place.outer, counts[role], place.inner]
            else:
                dims.append(dim)
        return tuple(dims), axes[0], axes[1]

    def attrs(self, counts: Counts) -> Attrs:
        op = self.op
        for place in filter(None, self.places):
            op = replace(op, attrs=definition(op).resized(op, place.axis, self.shape(counts)[place.axis]))
        return op.attrs


class NotStreamed(NeedsWindow):
    """A window can still buffer the layer."""


def summed_axis(op: Operation, operand: int) -> int | None:
    """The axis along which a product, a reduction or a softmax combines the elements of this operand."""
    if op.name == "matmul":
        return 2 - operand
    return op.attrs["axis"] if op.name == "softmax" or definition(op).combiner else None


class Region:
    """All that `root` is computed from, back to the leaves, in an order in which it can run.

    `sums` holds the operations that sum over time, and so have operands with keys although their results have none.
    """

    def __init__(self, root: Node, is_leaf: Callable[[Node], bool], sums: Container[Operation] = ()) -> None:
        self.root, self._sums = root, sums
        self.operands: dict[Node, list[Node]] = {}

        def sources(node: Node) -> Sequence[Node]:
            if node not in self.operands and not is_leaf(node):
                self.operands[node] = self._operands(node)
            return self.operands.get(node, ())

        self.nodes: list[Node] = list(post_order([root], sources))

    @property
    def leaves(self) -> list[Node]:
        return [node for node in self.nodes if node not in self.operands]

    def combines_keys(self, node: Node) -> bool:
        op = node.op
        return op in self._sums or (op.name == "softmax" and bool(node.key and node.key.axis == op.attrs["axis"]))

    def _operands(self, node: Node) -> list[Node]:
        op, problem = node.value.op, "it moves elements along time between the attention's scores and its result"
        if op is None or op.regions or len(op.results) > 1 or definition(op).evaluate is None:
            raise NotStreamed("its mask is no function of the frames' positions, so nothing shows how far it reaches")
        found = [Node(x, *(_source(op, i, place) for place in node.places)) for i, x in enumerate(op.operands)]
        if self.combines_keys(node):
            if node.key and op in self._sums:
                raise NotStreamed("it sums over the queries, so each key depends on later frames")
            for i, x in enumerate(op.operands):
                axis = summed_axis(op, i)
                assert axis is not None
                found[i] = found[i]._replace(key=Place(axis, x.shape[axis]))
        for role, place in enumerate(node.places):
            if place and op.name != "broadcast" and not any(x.places[role] for x in found):
                raise NotStreamed(problem, location=op.location)
        if any(x.query and x.key and x.query.axis == x.key.axis for x in found):
            raise NotStreamed(problem, location=op.location)
        return found


def _source(op: Operation, index: int, place: Place | None) -> Place | None:
    x = op.operands[index]
    if place is None:
        return None
    if op.name == "reshape":
        return place.reshaped(op.result.shape, x.shape)
    axis = axis_from(op, index, place.axis)
    return None if axis is None or x.shape[axis] == 1 else replace(place, axis=axis)
