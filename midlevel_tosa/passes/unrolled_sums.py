"""Finds overlap-add that was written as a loop, such as `y[i * hop :][:size] += frames[i]`, and then unrolled.

Exporters turn that into slices, concatenations, padding and sums in many orders. All of those only move and add
elements, so they are run on frames of large random integers, which is exact. Two different sums of such numbers are as
good as never equal: a result that equals the overlap-add of those frames is the overlap-add of any frames.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Shape
from midlevel_tosa.ir import Array, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.overlap_add import overlap_add
from midlevel_tosa.progressions import is_zero

_LEAST_FRAMES = 4
_MAX_PROBED = 1 << 30
"""Elements computed for one tensor of frames, which takes a few seconds."""


@dataclass(frozen=True)
class UnrolledSum:
    frames: Value
    axes: tuple[int, int]
    """Of the frames, and of their elements."""
    hop: int
    start: int
    shape: Shape
    axis: int
    """Of the result's samples. Its other axes hold the frames' other axes, in their order."""

    def build(self, b: Builder, frames: Value) -> Value:
        x = b.transpose(frames, [*(axis for axis in range(frames.rank) if axis not in self.axes), *self.axes])
        length, others = self.shape[self.axis], self.shape[: self.axis] + self.shape[self.axis + 1 :]
        total = overlap_add(b, x, x.rank - 2, self.hop, start=self.start, length=length)
        return b.move_axis(b.reshape(total, (*others, length)), len(others), self.axis)


def unrolled_sums(graph: Graph) -> dict[Operation, UnrolledSum]:
    """By each operation that gives the whole sum."""
    picks: defaultdict[tuple[Value, int], dict[Operation, int]] = defaultdict(dict)
    for op in graph.ops:
        if op.name == "slice" and (x := op.operands[0]).type.is_static:
            cut = [axis for axis, size in enumerate(op.result.shape) if size != x.shape[axis]]
            if len(cut) == 1 and op.result.shape[cut[0]] == 1 < op.result.type.size:
                picks[x, cut[0]][op] = op.attrs["start"][cut[0]]
    users, found = graph.users() if picks else {}, dict[Operation, UnrolledSum]()
    for (x, axis), places in picks.items():
        is_unpacked = len(set(places.values())) == x.shape[axis] >= _LEAST_FRAMES
        if is_unpacked and all(any(user and _is_linear(user) for user in users[op.result]) for op in places):
            found |= _probed(graph, x, axis, places)
    return found


def _is_linear(op: Operation) -> bool:
    moves = has(op, Trait.VIEW) or op.name in ("concat", "add") or (op.name == "pad" and not op.attrs["value"])
    return moves and op.result.type.is_static and all(x.type.is_static for x in op.operands)


def _probed(graph: Graph, frames: Value, axis: int, places: dict[Operation, int]) -> dict[Operation, UnrolledSum]:
    probe = np.random.default_rng(0).integers(1, 1 << 40, frames.type.static_shape)
    arrays, work = {frames: probe}, 0
    reads: dict[Value, frozenset[int]] = {}
    sums: dict[Operation, UnrolledSum] = {}
    last_use = {x: op for op in graph.ops for x in op.operands}
    for op in graph.ops:
        follows = any(x in reads for x in op.operands) and all(x in reads or is_zero(x) for x in op.operands)
        if op not in places and not (follows and _is_linear(op)):
            continue
        if (work := work + op.result.type.size) > _MAX_PROBED:
            break
        meaning = definition(op).evaluate
        assert meaning
        y = arrays[op.result] = meaning(
            op, *(arrays.get(x, np.broadcast_to(0, x.type.static_shape)) for x in op.operands)
        )
        reads[op.result] = frozenset([places[op]] if op in places else ()).union(
            *(reads.get(x, ()) for x in op.operands)
        )
        if len(reads[op.result]) == probe.shape[axis] and (found := _matched(frames, axis, probe, y)):
            sums[op] = found
        for x in op.operands:
            if last_use[x] is op:
                arrays.pop(x, None)
    return sums


def _matched(frames: Value, axis: int, probe: Array, y: Array) -> UnrolledSum | None:
    """The first frame shows where the sum starts, and the second one where the two first differ."""
    for within, along in np.ndindex(probe.ndim, y.ndim):
        count, size, length = probe.shape[axis], probe.shape[within], y.shape[along]
        if within == axis or length <= size or y.size // length != probe.size // (count * size):
            continue
        rows = np.moveaxis(probe, (axis, within), (-2, -1)).reshape(-1, count, size)
        sums = np.moveaxis(y, along, -1).reshape(-1, length)
        start = min(int((sums[0] != 0).argmax()), length - size)
        hop = int((sums[0, start : start + size] != rows[0, 0]).argmax())
        if hop and start + (count - 1) * hop + size <= length:
            expected = np.zeros_like(sums)
            for i in range(count):
                expected[:, start + i * hop :][:, :size] += rows[:, i]
            if (expected == sums).all():
                return UnrolledSum(frames, (axis, within), hop, start, y.shape, along)
    return None
