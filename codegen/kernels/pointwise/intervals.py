"""The least and the greatest that each integer of a chain can be, whatever its inputs.

Fixed-point code guards against much that cannot happen. A table's result has 23 bits, so after a shift by 7 its cast to
int16 need not wrap, and the product of two such numbers needs no second word. Only the chain's own operations and
constants count, so that a kernel does not depend on what lies outside its task.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from codegen.tasks.tree import Task
from midlevel_tosa.ir import I8, Array, DType, Operation, Value


@dataclass(frozen=True)
class Interval:
    low: int
    high: int

    @staticmethod
    def of_type(dtype: DType) -> Interval:
        return Interval(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

    @staticmethod
    def of_array(array: Array) -> Interval:
        return Interval(int(array.min()), int(array.max()))

    @property
    def bits(self) -> int:
        """With the sign."""
        return max(self.high, ~self.low).bit_length() + 1

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high

    def clamped(self, to: Interval) -> Interval:
        return _corners(lambda x: min(max(x, to.low), to.high), self)

    def __add__(self, amount: int) -> Interval:
        return Interval(self.low + amount, self.high + amount)


class Intervals:
    def __init__(self, task: Task) -> None:
        self._known = {
            value: Interval.of_array(value.constant)
            for value, _ in task.reads
            if value.constant is not None and value.constant.size and _is_followed(value)
        }
        self._unlimited: dict[Operation, Interval] = {}
        for op in task.chain:
            if all(map(_is_followed, (*op.operands, op.result))) and (found := self._compute(op)):
                self._unlimited[op], limits = found, Interval.of_type(op.result.dtype)
                if op.name == "rescale" or found.within(limits):
                    self._known[op.result] = found.clamped(limits)

    def __getitem__(self, value: Value) -> Interval:
        return self._known.get(value) or Interval.of_type(value.dtype)

    def unlimited(self, op: Operation) -> Interval | None:
        """That of its result, before it wraps or saturates."""
        return self._unlimited.get(op)

    def changes_nothing(self, op: Operation) -> bool:
        """Whether it is a cast or a clamp of numbers that are already in range."""
        if op.name not in ("cast", "clamp") or op.result not in self._known:
            return False
        return op.name == "cast" or self[op.operands[0]].within(_limits(op))

    def product(self, op: Operation) -> Interval:
        return _corners(lambda a, b: a * b, *(self[value] for value in op.operands))

    def _compute(self, op: Operation) -> Interval | None:
        x, *rest = operands = [self[value] for value in op.operands]
        are_counts = all(count.within(Interval(0, 8 * op.result.dtype.itemsize - 1)) for count in rest)
        match op.name:
            case "cast":
                return x
            case "clamp":
                return x.clamped(_limits(op))
            case "add" | "sub" | "maximum" | "minimum":
                return _corners(_MONOTONIC[op.name], *operands)
            case "mul":
                return _corners(lambda a: _rounded(a, op.attrs["shift"]), self.product(op))
            case "logical_left_shift" if are_counts:
                return _corners(lambda a, count: a << count, *operands)
            case "arithmetic_right_shift" if are_counts:
                return _corners(_rounded if op.attrs["round"] else lambda a, count: a >> count, *operands)
            case "table" if op.attrs["table"].dtype.kind == "i":
                factor = 1 if op.operands[0].dtype == I8 else 128
                return _corners(lambda entry: entry * factor, Interval.of_array(op.attrs["table"]))
            case "rescale" if rest[1].within(Interval(1, 62)):
                scaled = _corners(lambda a, b, count: _rounded(a * b, count), x + -op.attrs["input_zp"], *rest)
                slack = int(op.attrs["double_round"])
                return Interval(scaled.low - slack, scaled.high + slack) + int(op.attrs["output_zp"])
        return None


_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "maximum": max,
    "minimum": min,
}


def _is_followed(value: Value) -> bool:
    """The integers that an int32 register holds as they are."""
    return value.dtype.kind in "iu" and np.can_cast(value.dtype, np.int32)


def _limits(clamp: Operation) -> Interval:
    whole = Interval.of_type(clamp.result.dtype)
    return Interval(int(max(clamp.attrs["min"], whole.low)), int(min(clamp.attrs["max"], whole.high)))


def _rounded(a: int, count: int) -> int:
    return (a + (1 << count >> 1)) >> count


def _corners(function: Callable[..., int], *operands: Interval) -> Interval:
    """For a function that only rises or only falls with each operand, while the others stay."""
    values = [function(*corner) for corner in product(*((x.low, x.high) for x in operands))]
    return Interval(int(min(values)), int(max(values)))
