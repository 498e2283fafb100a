"""A tick as a tree. Its leaves are tasks, each of which becomes one call of a kernel. Loops and branches are controls.

`relu(conv2d(x, w, b) + skip)` is one task. Its *anchor* is the convolution, with the `sources` x, w and b. Its *chain*
is the addition and the relu, which are applied to each sum while it is still in a register. It `reads` skip and
`writes` the result. A task without an anchor is a pointwise loop, and one with no chain either is a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from codegen.tasks.views import Buffer, Counter, View
from midlevel_tosa.errors import NOWHERE, Location
from midlevel_tosa.ir import Operation, Value
from reactive.machine import Guard


@dataclass(frozen=True)
class Rows:
    """In a block of frames, a tensor has room for `most` rows, of which the first `count` are in use."""

    count: View
    most: int


@dataclass(eq=False)
class Task:
    """An optional `anchor`, such as a convolution, then a `chain` of pointwise operations on each of its results.

    `reads` and `writes` all have the task's shape. `sources` are the anchor's operands, in shapes of their own.
    """

    reads: list[tuple[Value, View]]
    writes: list[tuple[Value, View]]
    chain: list[Operation] = field(default_factory=list)
    anchor: Operation | None = None
    sources: list[View] = field(default_factory=list)
    location: Location = NOWHERE
    ring_axis: int | None = None
    """If set, the first source is a ring along this axis, and the last source holds the place of its first element."""
    saves_workspace: bool = False
    """Whether its kernel must do with little workspace, whatever the policy allows the others."""
    stripes: int = 1
    """How many tasks of its size make up its layer."""
    rows: Rows | None = None
    """If set, the task's elements in order are `most` rows of one size. A kernel may skip those that are not in use."""

    @staticmethod
    def copy(source: View, destination: View, location: Location = NOWHERE) -> Task:
        value = Value(source.type)
        return Task([(value, source)], [(value, destination)], location=location)

    @property
    def is_copy(self) -> bool:
        return not self.chain and not self.anchor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.writes[0][1].shape

    def move(self, relocate: Callable[[View], View]) -> None:
        self.sources = [relocate(view) for view in self.sources]
        self.reads = [(value, relocate(view)) for value, view in self.reads]
        self.writes = [(value, relocate(view)) for value, view in self.writes]
        self.rows = self.rows and replace(self.rows, count=relocate(self.rows.count))


@dataclass(eq=False)
class Control:
    """Runs `blocks`, as `kind` says:

    - "if": the first or the second, by the one boolean in `sources`;
    - "for": its one block, `counter.count` times, or as often as `limit` says. What is in `sources` lasts through all;
    - "while": the first, then as long as the boolean in `sources` is true the second and the first again;
    - "choose": nothing, but sets `counter` to the integer in `sources`, clamped to its range;
    - "output": nothing, but marks output `index` as written;
    - "again": nothing, but asks for another tick if the boolean in `sources` is true.
    """

    kind: str
    blocks: list[list[Item]] = field(default_factory=list)
    sources: list[View] = field(default_factory=list)
    counter: Counter | None = None
    index: int = 0
    guards: tuple[Guard, ...] = ()
    """For a branch on a clock: when each of its blocks runs."""
    turns: frozenset[int] | None = None
    """For a branch that is known beforehand: the turns of the loop around it on which its first block runs."""
    is_striped: bool = False
    """For a loop: whether its tasks take turns on stripes of rows."""
    leads: Mapping[tuple[Buffer, Buffer], int] = field(default_factory=dict)
    """For such a loop's (input, result): by how many bytes the result must start before the input, to lie over it."""
    limit: View | None = None

    def move(self, relocate: Callable[[View], View]) -> None:
        self.sources = [relocate(view) for view in self.sources]
        self.limit = self.limit and relocate(self.limit)


Item: TypeAlias = Task | Control


def accesses(item: Item) -> list[tuple[View, bool]]:
    """The views that the item itself touches, and whether it writes each."""
    found = [(view, False) for view in item.sources]
    if isinstance(item, Task):
        found += [(item.rows.count, False)] if item.rows else []
        found += [(view, False) for _, view in item.reads] + [(view, True) for _, view in item.writes]
    elif item.limit:
        found.append((item.limit, False))
    return found


def walk(block: list[Item]) -> Iterator[Item]:
    for item in block:
        yield item
        for inner in item.blocks if isinstance(item, Control) else []:
            yield from walk(inner)


def copied(ops: Iterable[Operation], new: dict[Value, Value], shape: tuple[int, ...]) -> list[Operation]:
    """The operations on the operands that `new` stands in for, with results of this shape, which it gains."""
    copies = []
    for op in ops:
        copies.append(copy := replace(op, operands=[new.get(value, value) for value in op.operands]))
        new[op.result] = Value(replace(op.result.type, shape=shape), copy, op.result.name)
        copy.results = [new[op.result]]
    return copies
