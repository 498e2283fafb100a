"""Tells which axes of a graph's values are one and the same, through layouts, convolutions and loops.

In `lstm(transpose(conv(x)))`, the axis that the LSTM runs along is one of x's, though it has moved and changed its
length. A union-find over (value, axis) records that, so that a clue found deep in the graph counts for an input's axis.
"""

from collections.abc import Iterator
from typing import TypeAlias

from midlevel_tosa.dims import volume
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.progressions import progression

Axis: TypeAlias = tuple[Value, int]


class Axes:
    """Groups the axes of a graph's values that are one and the same."""

    def __init__(self, graph: Graph) -> None:
        self._links: dict[Axis, Axis] = {}
        for op in graph.walk():
            for a, b in _same_axes(op):
                if a[0].constant is None and 1 not in (a[0].shape[a[1]], b[0].shape[b[1]]):
                    a, b = self.group(a), self.group(b)
                    if a != b:
                        self._links[b] = a

    def group(self, axis: Axis) -> Axis:
        while parent := self._links.get(axis):
            self._links[axis] = self._links.get(parent, parent)  # keeps the paths short
            axis = parent
        return axis

    def count(self, value: Value, group: Axis) -> int:
        """How many of the value's axes are in the group. Attention's scores have time twice."""
        return sum(self.group((value, axis)) == group for axis in range(value.rank))

    def among(self, value: Value, groups: set[Axis]) -> int | None:
        """The value's one axis that is in these groups."""
        found = [axis for axis in range(value.rank) if self.group((value, axis)) in groups]
        return found[0] if len(found) == 1 else None


def _same_axes(op: Operation) -> Iterator[tuple[Axis, Axis]]:
    if op.name == "scan":
        yield from _scan_axes(op)
    elif len(op.results) == 1:
        for index, operand in enumerate(op.operands):
            for axis in range(operand.rank):
                if (target := _follow(op, index, axis)) is not None:
                    yield (operand, axis), (op.result, target)


def _follow(op: Operation, index: int, axis: int) -> int | None:
    if (target := definition(op).axis(op, index, axis)) is not None:
        return target
    if has(op, Trait.KEEPS_AXES) or (has(op, Trait.IMAGE) and index == 0 and axis in (1, 2)):
        return axis
    if op.name == "take" and index == 0 and (frames := progression(op.operands[1])):
        return axis + frames.axis
    if op.name == "take" and index == 0 and (indices := op.operands[1].constant) is not None and indices.ndim:
        # Framing and resampling move forward along the axis, where a lookup jumps about.
        return axis if len(indices) > 1 and (indices[1:] >= indices[:-1]).all() else None
    if op.name == "reshape":
        # Cut into frames, or joined from them, time is the outermost part. Flattening for a dense layer ends it.
        old, new = op.operands[0].shape, op.result.shape
        starts = (i for i, dim in enumerate(new[:-1]) if dim != 1 and volume(new[:i]) == volume(old[:axis]))
        return next(starts, None)
    return None


def _scan_axes(op: Operation) -> Iterator[tuple[Axis, Axis]]:
    (body,), count = op.regions, op.attrs["carries"]
    carries, sequences, captures = scan_parts(op, list(zip(op.operands, body.arguments, strict=True)))
    results = list(zip(op.results, body.results, strict=True))
    loops = list(zip(body.arguments[:count], body.results[:count], strict=True))
    for outer, inner in carries + captures + results[:count] + loops:
        yield from (((outer, axis), (inner, axis)) for axis in range(inner.rank))
    stacks = [pair for pair in sequences + results[count:] if pair[0].constant is None]
    for outer, inner in stacks:
        yield (outer, 0), (stacks[0][0], 0)
        yield from (((outer, axis + 1), (inner, axis)) for axis in range(inner.rank))
