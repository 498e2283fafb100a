"""Recognises indices that are evenly spaced, also where they are computed from a range over the unbounded length.

Exporters write `y[1:] = x` as a scatter at `range(T)[1:]`, and `x[::2]` as a look-up at `range((T + 1) // 2) * 2`.
Neither is a constant while T is free, but each has a start, a count and a step, which is all that a slice needs.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.dims import Dim, Length, never_less
from midlevel_tosa.ir import Operation, Value

_MAX_DEPTH = 32


@dataclass(frozen=True)
class Range:
    start: Dim
    count: Dim
    step: int

    @property
    def last(self) -> Dim:
        return self.start + (self.count - 1) * self.step

    @property
    def low(self) -> Dim:
        return self.start if self.step >= 0 else self.last

    @property
    def high(self) -> Dim:
        return self.last if self.step >= 0 else self.start

    def lies_in(self, length: Dim) -> bool:
        """Whether all are indices of an axis of this length, on every stream that is long enough."""
        return never_less(self.low, 0) and never_less(length - 1, self.high)


def range_of(value: Value, depth: int = 0) -> Range | None:
    """The elements of an integer tensor with at most one axis that is longer than 1."""
    long = [dim for dim in value.shape if dim != 1]
    if value.op is None or value.dtype.kind != "i" or len(long) > 1 or 0 in long or depth > _MAX_DEPTH:
        return None
    count = long[0] if long else 1
    if value.constant is not None:
        items = value.constant.ravel().tolist()
        step = items[1] - items[0] if len(items) > 1 else 0
        is_even = isinstance(step, int) and items == [items[0] + i * step for i in range(len(items))]
        return Range(items[0], count, step) if is_even else None
    if value.dtype.itemsize < 4:  # it would wrap
        return None
    if value.op.name == "iota":
        return Range(0, count, 1)
    operands = value.op.operands[1:] if value.op.name == "select" else value.op.operands
    transfer = _TRANSFERS.get(value.op.name)
    parts = [part for operand in operands if (part := range_of(operand, depth + 1))] if transfer else []
    found = transfer(value.op, *parts) if transfer and len(parts) == len(operands) else None
    return found and Range(found.start, count, 0 if count == 1 else found.step)


def _product(op: Operation, a: Range, b: Range) -> Range | None:
    x, factor = (a, b) if a.step else (b, a)
    if factor.step or isinstance(factor.start, Length) or op.attrs["shift"]:
        return None
    return Range(x.start * factor.start, x.count, x.step * factor.start)


def _sliced(op: Operation, x: Range) -> Range | None:
    axis = next((axis for axis, dim in enumerate(op.operands[0].shape) if dim != 1), 0)
    return Range(x.start + op.attrs["start"][axis] * x.step, x.count, x.step * op.attrs["stride"][axis])


def _unwrapped(op: Operation, wrapped: Range, x: Range) -> Range | None:
    """`select(0 > x, x + length, x)`, for indices that may count from the end."""
    test = op.operands[0].made_by("greater")
    if not test or test.operands[1] is not op.operands[2] or not np.all(test.operands[0].constant == 0):
        return None
    return x if never_less(x.low, 0) else wrapped if never_less(-1, x.high) else None


def _greater(op: Operation, a: Range, b: Range) -> Range | None:
    return a if never_less(a.low, b.high) else b if never_less(b.low, a.high) else None


def _lesser(op: Operation, a: Range, b: Range) -> Range | None:
    return b if never_less(a.low, b.high) else a if never_less(b.low, a.high) else None


_TRANSFERS: dict[str, Callable[..., Range | None]] = {
    "reshape": lambda op, x: x,
    "broadcast": lambda op, x: x,
    "cast": lambda op, x: x,
    "negate": lambda op, x: Range(-x.start, x.count, -x.step),
    "reverse": lambda op, x: Range(x.last, x.count, -x.step),
    "add": lambda op, a, b: Range(a.start + b.start, a.count, a.step + b.step),
    "sub": lambda op, a, b: Range(a.start - b.start, a.count, a.step - b.step),
    "mul": _product,
    "slice": _sliced,
    "select": _unwrapped,
    "maximum": _greater,
    "minimum": _lesser,
}
"""What an operator makes of its operands' ranges. The count comes from the result's shape."""
