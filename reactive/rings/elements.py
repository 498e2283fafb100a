"""Says where each element of a tensor comes from, by running the operators that only move elements on their numbers."""

from dataclasses import dataclass

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import replaced
from midlevel_tosa.ir import Array, Graph, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, definition, has


def is_move(op: Operation | None) -> bool:
    return op is not None and (op.name == "concat" or (has(op, Trait.VIEW) and not has(op, Trait.REPEATS)))


def moved_from(value: Value) -> list[Value]:
    return value.op.operands if value.op and is_move(value.op) else []


class Elements:
    """Equal numbers mean equal values on every tick. The elements of the `states` have the numbers below `count`."""

    def __init__(self, graph: Graph, states: list[Operation]) -> None:
        self._numbers: dict[Value, Array] = {}
        self._next = 0
        for state in states:
            self.of(state.result)
        self.count = self._next
        self.derived = {state.result for state in states}
        """The values that hold some of the states' elements."""
        for op in graph.ops:
            if is_move(op) and not self.derived.isdisjoint(op.operands):
                self.derived.add(op.result)
        feeds = [state.operands[1] for state in states]
        needed = ancestors([*self.derived, *feeds], moved_from)
        for op in graph.ops:
            if is_move(op) and op.result in needed and (evaluate := definition(op).evaluate):
                self._numbers[op.result] = np.asarray(evaluate(op, *map(self.of, op.operands)))
        self.successors = np.concatenate([self.of(feed).ravel() for feed in feeds])
        """For each element of the states: the one whose value it has on the next tick."""

    def of(self, value: Value) -> Array:
        if value not in self._numbers:
            first, self._next = self._next, self._next + value.type.size
            self._numbers[value] = np.arange(first, self._next).reshape(value.type.static_shape)
        return self._numbers[value]

    def in_states(self, value: Value) -> Array:
        numbers = self.of(value)
        return np.asarray(numbers[numbers < self.count])


@dataclass(frozen=True)
class Cut:
    """A slice, then a transpose, and a reshape that only adds and drops axes of length 1."""

    start: tuple[int, ...]
    size: tuple[int, ...]
    stride: tuple[int, ...]
    axes: dict[int, int]
    """For each axis of the slice that is longer than 1, in the result's order: its axis in the result."""
    shape: tuple[int, ...]

    @staticmethod
    def between(whole: Array, part: Array) -> "Cut | None":
        """The one that gives `part`, if there is any."""

        def place(number: int) -> Array:
            return np.argwhere(whole == number)[:1]

        if not len(origin := place(part.flat[0])):
            return None
        size, stride, axes = [1] * whole.ndim, [1] * whole.ndim, {}
        for axis in (axis for axis, dim in enumerate(part.shape) if dim > 1):
            step = (place(part[replaced((0,) * part.ndim, axis, 1)]) - origin).ravel()
            if np.count_nonzero(step) != 1 or step.max() <= 0 or (source := int(step.argmax())) in axes:
                return None
            size[source], stride[source], axes[source] = part.shape[axis], int(step.max()), axis
        cut = Cut(tuple(origin[0].tolist()), tuple(size), tuple(stride), axes, part.shape)
        found = whole[tuple(slice(at, at + n * by, by) for at, n, by in zip(cut.start, size, stride, strict=True))]
        return cut if np.array_equal(found.transpose(cut.perm).ravel(), part.ravel()) else None

    @property
    def perm(self) -> list[int]:
        return [*self.axes, *(axis for axis in range(len(self.size)) if axis not in self.axes)]

    def of(self, b: Builder, x: Value) -> Value:
        part = b.op("slice", x, start=self.start, size=self.size, stride=self.stride)
        return b.reshape(b.transpose(part, self.perm), self.shape)
