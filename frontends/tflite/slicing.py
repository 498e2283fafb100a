"""TFLite operators that read or write parts of a tensor, at positions that may be known only at run time."""

from collections.abc import Sequence
from typing import TypeAlias

from frontends.counting import whole_number
from frontends.layers import indexing
from frontends.layers.tensors import axis_of, fixed, python_slice
from frontends.tflite.node import TfliteNode, lowering
from frontends.tflite.patterns import SPLICE
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, product
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import Value

Position: TypeAlias = Dim | Value
"""A number if it is known when converting, or else a scalar."""


def _positions(b: Builder, vector: Value, count: int | None = None) -> list[Position]:
    """Takes a vector apart, so that one position that depends on the data does not hide the others."""
    require(vector.rank == 1 and vector.dtype.kind == "i", f"{vector.type} is no list of positions")
    require(count in (None, vector.shape[0]), f"it needs {count} positions, not {vector.shape[0]}")
    scalars = [b.index(vector, 0, i) for i in limits.unrolled(vector.type.size)]
    return [x if (number := whole_number(x)) is None else number for x in scalars]


def _known(position: Position) -> Dim:
    if isinstance(position, Value):
        raise Refusal("the size of a slice depends on the data", "Slice a fixed number of elements.")
    return position


def _distance(start: Position, stop: Position) -> Position:
    """stop - start if that is known, as it is from i to i + 1; or else one that is not."""
    if not isinstance(stop, Value):
        return start if isinstance(start, Value) else stop - start
    if op := stop.made_by("add"):
        for base, step in (op.operands, op.operands[::-1]):
            if base is start and (number := whole_number(step)) is not None:
                return number
    return stop


def _window(b: Builder, x: Value, axis: int, start: Position, size: Dim) -> Value:
    if isinstance(start, Value):
        return b.op("dynamic_slice", x, start, axis=axis, size=fixed(size, "the size of a slice"))
    return b.slice(x, axis, start, size)


def _sliced(b: Builder, x: Value, starts: Sequence[Position], sizes: Sequence[Position]) -> Value:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        x = _window(b, x, axis, start, x.shape[axis] - _known(start) if size == -1 else _known(size))
    return x


@lowering("SLICE", any_type=True)
def _slice(b: Builder, node: TfliteNode) -> Value:
    starts, sizes = (_positions(b, node[i], node[0].rank) for i in (1, 2))
    return _sliced(b, node[0], starts, sizes)


@lowering(SPLICE, any_type=True)
def _splice(b: Builder, node: TfliteNode) -> Value:
    x, part, axis = node[0], node[1], axis_of(node.get("axis"), node[0].rank)
    head_starts, head_sizes, tail_starts, tail_sizes = (_positions(b, node[i], x.rank) for i in range(2, 6))
    start, stop = head_sizes[axis], tail_starts[axis]
    others = [i for i in range(x.rank) if i != axis]
    from_zero = all(n == 0 for n in (*head_starts, *(tail_starts[i] for i in others)))
    to_end = all(sizes[i] in (-1, x.shape[i]) for sizes in (head_sizes, tail_sizes) for i in others)
    replaces = part.rank == x.rank and _distance(start, stop) == part.shape[axis] and tail_sizes[axis] == -1
    if isinstance(start, Value) and from_zero and to_end and replaces:
        return b.op("dynamic_update", x, part, start, axis=axis)
    return b.concat([_sliced(b, x, head_starts, head_sizes), part, _sliced(b, x, tail_starts, tail_sizes)], axis)


@lowering("DYNAMIC_UPDATE_SLICE", any_type=True)
def _update(b: Builder, node: TfliteNode) -> Value:
    """Cuts out the block axis by axis, and writes it back in the opposite order."""
    x, update = node[0], node[1]
    require(x.rank == update.rank, f"{update.type} does not fit in {x.type}")
    cuts = []
    for axis, position in enumerate(_positions(b, node[2], x.rank)):
        if x.shape[axis] != update.shape[axis]:
            start = position if isinstance(position, Value) else b.const(position, node[2].dtype)
            cuts.append((x, start, axis))
            x = _window(b, x, axis, start, update.shape[axis])
    for whole, start, axis in reversed(cuts):
        update = b.op("dynamic_update", whole, update, start, axis=axis)
    return update


@lowering("STRIDED_SLICE", any_type=True)
def _strided_slice(b: Builder, node: TfliteNode) -> Value:
    """Python's indexing. Each entry is a range, unless a mask makes it an index, a new axis or an ellipsis."""
    x, steps, relative = node[0], node.ints(3, "the strides"), node.get("offset")
    starts, stops = (_positions(b, node[i], len(steps)) for i in (1, 2))
    open_start, open_stop, ellipsis, new, single = (
        [bool(node.get(f"{name}_mask") >> i & 1) for i in range(len(steps))]
        for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    node.without_effect("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
    skipped = x.rank - sum(not (dots or added) for dots, added in zip(ellipsis, new, strict=True))
    require(skipped >= 0 and sum(ellipsis) <= 1, f"the slice does not fit the shape {list(x.shape)}")
    axis = 0
    for i, step in enumerate(steps):
        if ellipsis[i]:
            axis += skipped
        elif new[i]:
            x, axis = b.unsqueeze(x, axis), axis + 1
        elif single[i]:
            x = _element(b, x, axis, 0 if open_start[i] else starts[i])
        else:
            start, stop = None if open_start[i] else starts[i], None if open_stop[i] else stops[i]
            x, axis = _range(b, x, axis, start, stop, step, relative), axis + 1
    return x


def _element(b: Builder, x: Value, axis: int, position: Position) -> Value:
    if isinstance(position, Value):
        return indexing.take(b, x, position, axis)
    return b.index(x, axis, position + x.shape[axis] if isinstance(position, int) and position < 0 else position)


def _range(
    b: Builder, x: Value, axis: int, start: Position | None, stop: Position | None, step: int, relative: bool
) -> Value:
    """If `relative`, `stop` counts from the start."""
    if isinstance(start, Value):
        size = _known(start if stop is None or step < 1 else stop if relative else _distance(start, stop))
        window = _window(b, x, axis, indexing.from_start(b, start, x.shape[axis]), size)
        return python_slice(b, window, axis, None, None, step)
    if relative and stop is not None:
        return python_slice(b, python_slice(b, x, axis, start, None, step), axis, None, -(-_known(stop) // step))
    return python_slice(b, x, axis, start, None if stop is None else _known(stop), step)


@lowering("GATHER", any_type=True)
def _gather(b: Builder, node: TfliteNode) -> Value:
    x, indices, axis, shared = node[0], node[1], axis_of(node.get("axis"), node[0].rank), node.get("batch_dims")
    shared += indices.rank if shared < 0 else 0
    require(0 <= shared <= axis and x.shape[:shared] == indices.shape[:shared], "batch_dims does not fit the shapes")
    batch, outer, inner = product(x.shape[:shared]), product(x.shape[shared:axis]), product(x.shape[axis + 1 :])
    if batch == 1:
        return b.op("take", x, b.reshape(indices, indices.shape[shared:]), axis=axis)
    table = b.reshape(b.move_axis(x, axis, shared), (batch, x.shape[axis], outer * inner))
    picked = b.reshape(b.op("gather", table, b.reshape(indices, (batch, -1))), (batch, -1, outer, inner))
    return b.reshape(b.move_axis(picked, 1, 2), (*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]))


@lowering("GATHER_ND", any_type=True)
def _gather_nd(b: Builder, node: TfliteNode) -> Value:
    """A negative index does not count from the end here. It is out of range, and so is clamped."""
    return indexing.gather_nd(b, node[0], b.pointwise("maximum", node[1], 0))
