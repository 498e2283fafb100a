"""Recognises indices that are computed from a range over the unbounded length, as framing makes them.

`range(n)[:, None] * 160 + range(400)` is no constant while n depends on T. But its row n is `[0 ... 399] + n * 160`,
which this works out by evaluating the operations on such progressions.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from midlevel_tosa.dims import Length
from midlevel_tosa.ir import Array, Operation, Value


@dataclass(frozen=True)
class Progression:
    """Row n of a tensor is `first + n * step`."""

    first: Array
    step: int


def progression(value: Value) -> Progression | None:
    """A constant counts as one if it is a single row."""
    op, known = value.op, value.constant
    if op is None or value.dtype.kind != "i" or value.dtype.itemsize < 4 or not value.rank:
        return None
    if known is not None:
        return Progression(known[0].astype(np.int64), 0) if len(known) == 1 and known.dtype != object else None
    row = [dim for dim in value.shape[1:] if isinstance(dim, int)]
    if not isinstance(value.shape[0], Length) or len(row) < value.rank - 1:
        return None
    if op.name == "iota":
        return Progression(np.zeros((), np.int64), 1)
    if op.name == "select":  # a negative index would count from the end
        test = op.operands[0].made_by("greater")
        if not test or test.operands[1] is not op.operands[2] or not np.all(test.operands[0].constant == 0):
            return None
        kept = progression(op.operands[2])
        return kept if kept and kept.step >= 0 and kept.first.min() >= 0 else None
    transfer = _TRANSFERS.get(op.name)
    parts = [part for operand in op.operands if (part := progression(operand))] if transfer else []
    found = transfer(op, *parts) if transfer and len(parts) == len(op.operands) else None
    return found and Progression(np.broadcast_to(found.first, row), found.step)


def _reshaped(op: Operation, x: Progression) -> Progression | None:
    if op.operands[0].shape[0] != op.result.shape[0]:
        return None
    return Progression(x.first.reshape(op.result.type.with_dim(0, 1).static_shape[1:]), x.step)


def _product(op: Operation, a: Progression, b: Progression) -> Progression | None:
    x, factor = (a, b) if a.step else (b, a)
    if factor.step or factor.first.size > 1 or op.attrs["shift"]:
        return None
    return Progression(x.first * factor.first, x.step * factor.first.item())


_TRANSFERS: dict[str, Callable[..., Progression | None]] = {
    "reshape": _reshaped,
    "broadcast": lambda op, x: x,
    "cast": lambda op, x: x,
    "add": lambda op, a, b: Progression(a.first + b.first, a.step + b.step),
    "mul": _product,
}
"""What an operator makes of its operands' progressions."""
