"""Local identities that the builder applies to each new operation. All are exact, and none adds work."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from midlevel_tosa.composer import Composer
from midlevel_tosa.dims import Dim, replaced
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.length_fractions import ROUNDINGS, rounded
from midlevel_tosa.ops import Rules, Trait, definition, maker
from midlevel_tosa.ranges import range_of

_Rule: TypeAlias = Callable[[Composer, Operation], Value | None]
_RULES = Rules[_Rule]()


def simplify(b: Composer, op: Operation) -> list[Value] | None:
    """Simpler values that equal the operation's results, if there are any."""
    for rule in _RULES.of(op):
        if result := rule(b, op):
            return [result]
    return None


@_RULES.register("reshape", "slice", "pad", "tile", "broadcast", "cast")
def _same_type(b: Composer, op: Operation) -> Value | None:
    return op.operands[0] if op.result.type == op.operands[0].type else None


@_RULES.register(Trait.RELAYOUT, "slice")
def _into_ring(b: Composer, op: Operation) -> Value | None:
    """Layouts go before a `cyclic_slice`, where they are views, so that a kernel can read the ring in place."""
    read = op.operands[0].made_by("cyclic_slice")
    if not read:
        return None
    (ring, start), axis, attrs = read.operands, read.attrs["axis"], op.attrs
    if op.name == "slice" and attrs["stride"][axis] == 1:
        start, moved = b.add(start, attrs["start"][axis]), axis
        attrs = attrs | {"start": replaced(attrs["start"], axis, 0)}
    elif (found := definition(op).axis(op, 0, axis)) is not None:
        moved = found
    else:
        return None
    (ring,) = b.build(op.name, [ring], definition(op).resized(replace(op, attrs=attrs), moved, ring.shape[axis]))
    return b.op("cyclic_slice", ring, start, axis=moved, size=op.result.shape[moved])


@_RULES.register("cyclic_slice")
def _cyclic_slice(b: Composer, op: Operation) -> Value | None:
    (ring, start), axis, size = op.operands, op.attrs["axis"], op.attrs["size"]
    first = None if start.constant is None else int(start.constant) % ring.type.static_shape[axis]
    return b.slice(ring, axis, first, size) if first is not None and first + size <= ring.shape[axis] else None


@_RULES.register("reshape")
def _reshape(b: Composer, op: Operation) -> Value | None:
    inner = op.operands[0].made_by("reshape")
    return b.reshape(inner.operands[0], op.result.shape) if inner else None


@_RULES.register("transpose")
def _transpose(b: Composer, op: Operation) -> Value | None:
    (x,), perm = op.operands, op.attrs["perm"]
    if inner := x.made_by("transpose"):
        return b.transpose(inner.operands[0], [inner.attrs["perm"][axis] for axis in perm])
    moved = [axis for axis in perm if x.shape[axis] != 1]
    if moved == sorted(moved):
        return b.reshape(x, op.result.shape)
    reshape = x.made_by("reshape")
    if reshape and (inner := reshape.operands[0].made_by("transpose")):
        # Two transposes with only axes of length 1 added or dropped between them are one.
        old = [axis for axis, dim in zip(inner.attrs["perm"], inner.result.shape, strict=True) if dim != 1]
        new, source = [axis for axis, dim in enumerate(x.shape) if dim != 1], inner.operands[0]
        if [source.shape[axis] for axis in old] == [x.shape[axis] for axis in new]:
            units = [axis for axis, dim in enumerate(source.shape) if dim == 1]
            return b.reshape(b.transpose(source, units + [old[new.index(axis)] for axis in moved]), op.result.shape)
    return None


@_RULES.register("slice")
def _slice(b: Composer, op: Operation) -> Value | None:
    (x,), start, size, stride = op.operands, op.attrs["start"], op.attrs["size"], op.attrs["stride"]
    if inner := x.made_by("slice"):
        first, step = inner.attrs["start"], inner.attrs["stride"]
        start = [origin + offset * scale for origin, offset, scale in zip(first, start, step, strict=True)]
        stride = [outer * scale for outer, scale in zip(stride, step, strict=True)]
        return b.op("slice", inner.operands[0], start=start, size=size, stride=stride)
    if inner := x.made_by("broadcast"):
        source = inner.operands[0]
        start = [0 if dim == 1 else offset for dim, offset in zip(source.shape, start, strict=True)]
        kept = [1 if dim == 1 else count for dim, count in zip(source.shape, size, strict=True)]
        return b.broadcast(b.op("slice", source, start=start, size=kept, stride=stride), size)
    if (inner := x.made_by("concat")) and isinstance(x.shape[inner.attrs["axis"]], int):
        axis = inner.attrs["axis"]
        offset: Dim = start[axis]
        for part in inner.operands:
            if offset >= 0 and offset + (size[axis] - 1) * stride[axis] < part.shape[axis]:
                return b.op("slice", part, start=replaced(start, axis, offset), size=size, stride=stride)
            offset -= part.shape[axis]
    return None


@_RULES.register("slice")
def _piece_under_layout(b: Composer, op: Operation) -> Value | None:
    """One piece of an assignment to a slice, from behind a transpose. A stack of many steps is left for rolling."""
    layout = maker(op.operands[0], Trait.RELAYOUT)
    joined = layout and layout.operands[0].made_by("concat")
    if not layout or not joined or len(joined.operands) > 3:
        return None
    source, axis = joined.result, joined.attrs["axis"]
    moved = definition(layout).axis(layout, 0, axis)
    if moved is None or not isinstance(source.shape[axis], int):
        return None
    start, size, stride = (op.attrs[key][moved] for key in ("start", "size", "stride"))
    for part in joined.operands:
        if start >= 0 and start + (size - 1) * stride < part.shape[axis]:
            (piece,) = b.build(layout.name, [part], definition(layout).resized(layout, moved, part.shape[axis]))
            return b.op("slice", piece, **op.attrs | {"start": replaced(op.attrs["start"], moved, start)})
        start -= part.shape[axis]
    return None


@_RULES.register("concat")
def _concat(b: Composer, op: Operation) -> Value | None:
    axis = op.attrs["axis"]
    parts = [part for part in op.operands if part.shape[axis] != 0] or op.operands[:1]
    if len(parts) == 1:
        return parts[0]
    return b.concat(parts, axis) if len(parts) < len(op.operands) else None


@_RULES.register("reverse")
def _reverse(b: Composer, op: Operation) -> Value | None:
    (x,), axis = op.operands, op.attrs["axis"]
    if (inner := x.made_by("reverse")) and inner.attrs["axis"] == axis:
        return inner.operands[0]
    return x if x.shape[axis] == 1 else None


@_RULES.register("take")
def _take(b: Composer, op: Operation) -> Value | None:
    """Constant, evenly spaced indices are a slice."""
    (x, indices), axis = op.operands, op.attrs["axis"]
    if indices.constant is None:
        return None
    positions, length = indices.constant.ravel().tolist(), x.shape[axis]
    if not positions or (indices.constant.dtype == object and (len(positions) > 1 or isinstance(length, int))):
        return None
    if isinstance(length, int):
        positions = [min(max(position, 0), length - 1) for position in positions]
    stride = positions[1] - positions[0] if len(positions) > 1 else 1
    if stride < 1 or positions != [positions[0] + i * stride for i in range(len(positions))]:
        return None
    return b.reshape(b.slice(x, axis, positions[0], len(positions), stride), op.result.shape)


@_RULES.register("take")
def _take_range(b: Composer, op: Operation) -> Value | None:
    """So are those of a range over the unbounded length, as long as none is clamped."""
    (x, indices), axis = op.operands, op.attrs["axis"]
    found = None if indices.type.is_static else range_of(indices)
    if not found or not found.step or isinstance(x.shape[axis], int) or not found.lies_in(x.shape[axis]):
        return None
    part = b.slice(x, axis, found.low, found.count, abs(found.step))
    return b.reshape(part if found.step > 0 else b.op("reverse", part, axis=axis), op.result.shape)


@_RULES.register("gather")
def _gather_range(b: Composer, op: Operation) -> Value | None:
    """Every row has the same range for its indices."""
    x, indices = op.operands
    while source := indices.made_by("broadcast"):
        indices = source.operands[0]
    if indices.shape != (1, op.result.shape[1]) or indices.type.is_static or not range_of(indices):
        return None
    return b.op("take", x, b.squeeze(indices, 0), axis=1)


@_RULES.register(*ROUNDINGS)
def _rounded_length(b: Composer, op: Operation) -> Value | None:
    length = rounded(op.operands[0], op.name)
    return None if length is None else b.const(np.full(op.result.type.static_shape, length, object), op.result.dtype)


@_RULES.register("select")
def _select(b: Composer, op: Operation) -> Value | None:
    condition, chosen, other = op.operands
    if condition.constant is not None and (condition.constant.all() or not condition.constant.any()):
        return b.broadcast(chosen if condition.constant.all() else other, op.result.shape)
    return None


def _neutral(number: int, *positions: int) -> _Rule:
    def rule(b: Composer, op: Operation) -> Value | None:
        for position in positions:
            constant, other = op.operands[position].constant, op.operands[1 - position]
            fits = other.type == op.result.type and not op.attrs.get("shift")
            if fits and constant is not None and (constant == number).all():
                return other
        return None

    return rule


_RULES.register("add", "logical_or")(_neutral(0, 0, 1))
_RULES.register("mul", "logical_and")(_neutral(1, 0, 1))
_RULES.register("sub")(_neutral(0, 1))
_RULES.register("div")(_neutral(1, 1))
