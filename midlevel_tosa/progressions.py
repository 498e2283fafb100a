"""Works out indices that no input affects, and that move along an axis at an even pace, as those of framing do.

`range(n)[:, None] * 160 + range(400)` is no constant while n depends on T. But its row n is `[0 ... 399] + n * 160`,
which this works out by evaluating the operations on such progressions. Flattened, it is still one: each 400 elements
are the 400 before them plus 160. With a fixed length, the indices are evaluated and then searched for that pattern.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from midlevel_tosa import limits
from midlevel_tosa.dims import Dim, Length, product
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import Array, Operation, Value
from midlevel_tosa.ops import Trait, definition, has

# Indices take few operations. Where there are more, the search has strayed into the model's layers.
_MAX_DEPTH = 24


@dataclass(frozen=True)
class Progression:
    """Along `axis`, a tensor is `first`, then `first + step`, then `first + 2 * step` and so on."""

    first: Array
    step: int
    axis: int

    @property
    def period(self) -> int:
        return int(self.first.shape[self.axis])

    @property
    def span(self) -> int:
        return int(np.ptp(self.first)) + 1


def computed(value: Value) -> Array | None:
    """The array of a value that depends on constants alone, also if it was too large for the builder to fold."""
    found: dict[Value, Array | None] = {}

    def visit(x: Value, depth: int) -> Array | None:
        if x.constant is not None:
            return None if x.constant.dtype == object else x.constant
        op = x.op
        if op is None or op.regions or not definition(op).evaluate or depth > _MAX_DEPTH:
            return None
        if x not in found and x.type.is_static and x.type.size <= limits.MAX_GENERATED and not _has_length(op):
            arrays = [array for operand in op.operands if (array := visit(operand, depth + 1)) is not None]
            found[x] = evaluate(op, arrays)[op.results.index(x)] if len(arrays) == len(op.operands) else None
        return found.get(x)

    return visit(value, 0)


def is_zero(x: Value) -> bool:
    """Whether it is known to hold only zeros, whatever its length."""
    while x.op and has(x.op, Trait.VIEW):
        x = x.op.operands[0]
    return x.constant is not None and x.constant.dtype != object and not x.constant.any()


def keeps_within(length: Dim, limit: Dim) -> bool:
    """Whether two unbounded lengths grow alike, and the first is never the greater."""
    if not isinstance(length, Length) or not isinstance(limit, Length) or length.rate != limit.rate:
        return False
    gap = limit - length
    return min(gap.table if isinstance(gap, Length) else [gap]) >= 0


def _has_length(op: Operation) -> bool:
    return any(isinstance(start, Length) for start in op.attrs.get("start", ()))


def progression(indices: Value) -> Progression | None:
    """One that rises, and holds a whole number of periods. It has at least two, or an unbounded number."""
    if indices.type.is_static:
        array = computed(indices) if indices.dtype.kind in "iu" else None
        return None if array is None or not array.size else _found_in(array.astype(np.int64))
    found = _followed(indices, 0)
    return found if found and found.step > 0 and indices.shape[found.axis] % found.period == 0 else None


def _found_in(array: Array) -> Progression | None:
    """Frames rise along both of their axes. Time is the one along which they overlap least."""
    options = [found for axis in range(array.ndim) if (found := _along(array, axis))]
    return min(options, key=lambda option: Fraction(option.span, option.step), default=None)


def _along(array: Array, axis: int) -> Progression | None:
    rows = np.moveaxis(array, axis, 0)
    for period in (period for period in range(1, len(rows) // 2 + 1) if len(rows) % period == 0):
        step = int(rows[period].flat[0] - rows[0].flat[0])
        if step > 0 and (rows[period:] - rows[:-period] == step).all():
            return Progression(np.moveaxis(rows[:period], 0, axis), step, axis)
    return None


def _followed(value: Value, depth: int) -> Progression | None:
    """Of a tensor with one unbounded axis."""
    op, free = value.op, [axis for axis, dim in enumerate(value.shape) if isinstance(dim, Length)]
    if op is None or value.dtype.kind != "i" or value.dtype.itemsize < 4 or len(free) != 1 or depth > _MAX_DEPTH:
        return None
    axis = free[0]
    if op.name == "iota":
        return Progression(np.zeros(1, np.int64), 1, 0)
    if op.name == "select" and is_zero(op.operands[0]):
        return _followed(op.operands[2], depth + 1) if op.operands[2].shape == value.shape else None
    if op.name == "select":  # a negative index would count from the end
        test = op.operands[0].made_by("greater")
        if not test or test.operands[1] is not op.operands[2] or not np.all(test.operands[0].constant == 0):
            return None
        kept = _followed(op.operands[2], depth + 1)
        return kept if kept and kept.step >= 0 and kept.first.min() >= 0 else None
    if op.name not in _TRANSFERS:
        return None
    parts = []
    for operand in op.operands:
        array = computed(operand) if operand.type.is_static and op.name != "take" else None
        part = _followed(operand, depth + 1) if array is None else Progression(array.astype(np.int64), 0, axis)
        if part is None:
            return None
        parts.append(part)
    found = _TRANSFERS[op.name](op, axis, *parts)
    if found is None:
        return None
    return replace(found, first=np.broadcast_to(found.first, value.type.with_dim(axis, found.period).static_shape))


def _reshaped(op: Operation, axis: int, x: Progression) -> Progression | None:
    shape = op.result.type.with_dim(axis, 1).static_shape
    if product(op.operands[0].shape[: x.axis]) != math.prod(shape[:axis]) or x.first.size % math.prod(shape):
        return None
    return Progression(x.first.reshape(*shape[:axis], -1, *shape[axis + 1 :]), x.step, axis)


def _sliced(op: Operation, axis: int, x: Progression) -> Progression | None:
    starts, strides = op.attrs["start"], op.attrs["stride"]
    if x.period > 1 or x.axis != axis or _has_length(op):
        return None
    sizes = op.result.type.with_dim(axis, 1).static_shape
    ranges = [slice(start, start + size * step, step) for start, size, step in zip(starts, sizes, strides, strict=True)]
    ranges[axis] = slice(None)
    return Progression(x.first[tuple(ranges)] + starts[axis] * x.step, x.step * strides[axis], axis)


def _sum(op: Operation, axis: int, a: Progression, b: Progression) -> Progression | None:
    if a.period != b.period and not any(x.period == 1 and not x.step for x in (a, b)):
        return None
    sign = 1 if op.name == "add" else -1
    return Progression(a.first + sign * b.first, a.step + sign * b.step, axis)


def _product(op: Operation, axis: int, a: Progression, b: Progression) -> Progression | None:
    x, factor = (a, b) if a.step else (b, a)
    if factor.step or factor.first.size > 1 or op.attrs["shift"]:
        return None
    return Progression(x.first * factor.first, x.step * factor.first.item(), axis)


def _looked_up(op: Operation, axis: int, table: Progression, at: Progression) -> Progression | None:
    """As in `range(n).unfold(...)`. An index outside the table would be clamped."""
    if table.first.shape != (1,) or at.step < 0 or at.first.min() < 0:
        return None
    end = (-(-op.result.shape[axis] // at.period) - 1) * at.step + int(at.first.max()) + 1
    if not keeps_within(end, op.operands[0].shape[0]):
        return None
    return Progression(table.first.item() + at.first * table.step, at.step * table.step, axis)


_TRANSFERS: dict[str, Callable[..., Progression | None]] = {
    "reshape": _reshaped,
    "transpose": lambda op, axis, x: Progression(x.first.transpose(op.attrs["perm"]), x.step, axis),
    "slice": _sliced,
    "broadcast": lambda op, axis, x: x,
    "cast": lambda op, axis, x: x,
    "add": _sum,
    "sub": _sum,
    "mul": _product,
    "take": _looked_up,
}
"""What an operator makes of its operands' progressions. It also gets the result's unbounded axis."""
