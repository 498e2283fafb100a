"""Recognises cumulative sums and products, and finds the elements that they accumulate."""

from typing import NamedTuple

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import replaced
from midlevel_tosa.ir import F32, Operation, Value
from midlevel_tosa.ops import Trait, definition, has

NEUTRAL = {"add": 0, "mul": 1}


class Cumulative(NamedTuple):
    combiner: str
    is_exclusive: bool


def cumulative(op: Operation) -> Cumulative | None:
    """What a scan is, if it only adds or multiplies floats from their start. Its operands are the neutral element and
    the sequence."""
    if op.name != "scan" or op.attrs["reverse"] or (op.attrs["carries"], len(op.operands)) != (1, 2):
        return None
    (body,) = op.regions
    step = body.results[0].made_by(*NEUTRAL)
    if not step or len(op.results) != 2 or not op.attrs["sequences"] or set(step.operands) != set(body.arguments):
        return None
    fits = body.arguments[0].type == body.arguments[1].type and step.result.dtype == F32
    if not fits or body.results[1] not in (step.result, body.arguments[0]):
        return None
    is_neutral = is_filled(op.operands[0], NEUTRAL[step.name])
    return Cumulative(step.name, body.results[1] is not step.result) if is_neutral else None


def is_filled(x: Value, number: float) -> bool:
    while op := x.made_by("broadcast", "reshape"):
        x = op.operands[0]
    return x.constant is not None and bool(np.all(x.constant == number))


def left_padding(x: Value, axis: int, fill: float) -> tuple[Value, int] | None:
    """The value that `x` is with some elements of `fill` in front, and their number."""
    if (op := x.made_by("pad")) and op.attrs["value"] == fill:
        before = op.attrs["padding"][axis][0]
        if isinstance(before, int) and op.attrs["padding"] == replaced(((0, 0),) * x.rank, axis, (before, 0)):
            return op.operands[0], before
    if (op := x.made_by("concat")) and op.attrs["axis"] == axis and len(op.operands) == 2:
        head, rest = op.operands
        if isinstance(count := head.shape[axis], int) and is_filled(head, fill):
            return rest, count
    return None


def padded(b: Builder, x: Value, axis: int, count: int, fill: float = 0) -> Value:
    return b.op("pad", x, padding=replaced(((0, 0),) * x.rank, axis, (count, 0)), value=fill)


def delayed(b: Builder, x: Value, axis: int, count: int, fill: float = 0) -> Value:
    return b.slice(padded(b, x, axis, count, fill), axis, 0, x.shape[axis])


def increments(b: Builder, x: Value, axis: int, combiner: str = "add", exact: bool = False) -> Value | None:
    """The u for which x[t] = x[t - 1] + u[t], or x[t - 1] * u[t], if `x` was made so. With `exact`, u[0] = x[0]."""
    op, neutral = x.op, NEUTRAL[combiner]
    if op is None or x.shape[axis] == 1:
        return None
    if (found := cumulative(op)) and (x, axis, found.combiner) == (op.results[1], 0, combiner):
        return delayed(b, op.operands[1], 0, 1, neutral) if found.is_exclusive else op.operands[1]
    if padding := left_padding(x, axis, neutral):
        steps = increments(b, padding[0], axis, combiner, exact=True)
        return steps and padded(b, steps, axis, padding[1], neutral)
    if has(op, Trait.RELAYOUT) or op.name in ("slice", "broadcast"):
        if op.name == "slice" and op.attrs["stride"][axis] == 1 and (not exact or op.attrs["start"][axis] == 0):
            source: int | None = axis
        else:
            source = next((i for i in range(op.operands[0].rank) if definition(op).axis(op, 0, i) == axis), None)
        steps = None if source is None else increments(b, op.operands[0], source, combiner, exact)
        return steps and b.op(op.name, steps, **op.attrs)
    step = None if exact or combiner != "add" else stride_of(x)
    return None if step is None else b.broadcast(b.const(step, F32), x.shape)


def stride_of(x: Value) -> float | None:
    """The step of a range over the unbounded length."""
    op = x.op
    if op is None or op.name == "iota":
        return 1 if op else None
    if op.name == "reshape" and sum(dim != 1 for dim in x.shape) == 1:
        return stride_of(op.operands[0])
    if op.name == "cast" and op.operands[0].dtype != F32 and x.dtype.itemsize >= 4:
        return stride_of(op.operands[0])
    if op.name in NEUTRAL and x.dtype != F32 and not op.attrs.get("shift"):
        number, step = op.operands[1].constant, stride_of(op.operands[0])
        if step is not None and number is not None and number.size == 1 and number.dtype != object:
            return step * float(number.item()) if op.name == "mul" else step
    return None
