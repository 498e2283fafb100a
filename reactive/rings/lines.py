"""Takes the states of a node apart, into the delay lines that they hold and the rest.

A concatenation of old rows and new ones is a delay line if each old row is, on the next tick, the row a chunk further
on. With the elements' numbers, for a state [0 1 2 3] and a new element 9:

    concat(state[1:], new)      [1 2 3 9]
    the next value of [1 2 3]   [2 3 9]         the same, one further on: a line with chunks of 1
    the next value of [0]       [1]             so the line begins one row earlier: [0 1 2 3 9]
"""

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field

import numpy as np

from midlevel_tosa.ir import Array, Graph, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, maker
from reactive.rings.elements import Cut, Elements, moved_from

# Shifting fewer bytes takes no longer than a ring's position and its wrapping do.
MIN_SHIFTED_BYTES = 512


@dataclass(eq=False)
class Part:
    """Some elements of the states. `readers` are the values that show only them, and that the node needs."""

    numbers: Array
    feeds: list[Value]
    readers: dict[Value, Cut] = field(default_factory=dict, kw_only=True)


@dataclass(eq=False)
class Line(Part):
    """Its rows lie along axis 0, oldest first. The last `chunk` of them are the `feeds`, with which `joint` ends."""

    chunk: int
    joint: Operation

    @property
    def old(self) -> Array:
        return self.numbers[: -self.chunk]


@dataclass(eq=False)
class Rest(Part):
    """What is packed with the lines, and stays a state of its own."""

    state: Operation


def shifted_states(graph: Graph) -> list[Operation]:
    """Those that may hold a line. Most nodes have none, and need no numbers."""
    states = [op for op in graph.ops if op.name == "lus.fby" and op.operands[0].constant is not None]
    sources = {state: ancestors(state.operands[1:], moved_from) for state in states}
    shifted = {value for found in sources.values() if any(x.made_by("concat") for x in found) for value in found}
    linked = [state for state in states if state.result in shifted]
    return linked if sum(state.result.type.nbytes for state in linked) >= MIN_SHIFTED_BYTES else []


def lines_in(graph: Graph, elements: Elements) -> list[Line]:
    """The longest first. No two share an element."""
    successors = elements.successors
    predecessors, is_old = np.full(elements.count, -1), successors < elements.count
    predecessors[successors[is_old]] = np.flatnonzero(is_old)
    joints = [op for op in graph.ops if op.name == "concat" and op.result in elements.derived and op.result.type.size]
    found = [line for op in joints if (line := _line(op, elements))]
    lines, is_taken = [], np.zeros(elements.count, bool)
    for line in sorted(found, key=lambda line: -line.old.size):
        if is_taken[line.old].any():
            continue
        is_taken[line.old] = True
        rows = list(line.numbers)
        while (row := predecessors[rows[line.chunk - 1]]).min() >= 0 and not is_taken[row].any():
            is_taken[row] = True
            rows.insert(0, row)
        line.numbers = np.stack(rows)
        if len(line.old) > line.chunk and line.old.size * line.joint.result.dtype.itemsize >= MIN_SHIFTED_BYTES:
            lines.append(line)
    return lines


def _line(joint: Operation, elements: Elements) -> Line | None:
    axis, chunk = joint.attrs["axis"], 0
    rows = np.moveaxis(elements.of(joint.result), axis, 0)
    for first in reversed(range(1, len(joint.operands))):
        chunk += joint.operands[first].type.static_shape[axis]
        old = rows[:-chunk]
        is_state = 0 < chunk <= len(old) and old.max() < elements.count
        if is_state and np.array_equal(elements.successors[old], rows[chunk:]) and len(np.unique(old)) == old.size:
            return Line(rows, joint.operands[first:], chunk, joint)
    return None


class Unpacking:
    """The `parts` that replace the `states` in which these lines lie, unless some of those are `stuck`."""

    def __init__(self, graph: Graph, elements: Elements, candidates: list[Operation], lines: list[Line]) -> None:
        self.elements, self.stuck = elements, set[Operation]()
        self.parts: list[Part] = []
        self._owners = np.full(elements.count, -1)
        for line in lines:
            self._add(line, line.old)
        self.states = [state for state in candidates if self._owners[elements.of(state.result)].max(initial=-1) >= 0]
        rests = [rest for x in self.states for rest in self._rests(x, x.operands[1], elements.of(x.result))]
        for rest in rests:
            self._add(rest, rest.numbers)
        self.users = defaultdict[Value, list[Operation | None]](list)
        """Of each value that is still needed. None stands for a result of the node, or for a part that it feeds."""
        for value in graph.results:
            self.users[value].append(None)
        ancestors(list(self.users), self._sources)

    def _add(self, part: Part, numbers: Array) -> None:
        self._owners[numbers] = len(self.parts)
        self.parts.append(part)
        part.readers.clear()

    def _rests(self, state: Operation, feed: Value, numbers: Array) -> Iterator[Rest]:
        """Follows what the state is fed back through its packing. `numbers` are the elements that `feed` goes to."""
        is_rest = self._owners[numbers] < 0
        if not is_rest.any():
            return
        if is_rest.all():
            yield Rest(numbers, [feed], state)
        elif joint := feed.made_by("concat"):
            ends = np.cumsum([x.shape[joint.attrs["axis"]] for x in joint.operands])
            for x, piece in zip(joint.operands, np.split(numbers, ends[:-1], joint.attrs["axis"]), strict=True):
                yield from self._rests(state, x, piece)
        elif layout := maker(feed, Trait.RELAYOUT):
            numbers = numbers.transpose(np.argsort(layout.attrs["perm"])) if layout.name == "transpose" else numbers
            yield from self._rests(state, layout.operands[0], numbers.reshape(layout.operands[0].type.static_shape))
        else:
            self.stuck.add(state)

    def _sources(self, value: Value) -> list[Value]:
        """A value that shows one part becomes its reader. Any other is still computed from its operands."""
        op, first = value.op, self.elements.in_states(value)[:1].tolist() if value in self.elements.derived else []
        part = next((self.parts[owner] for owner in self._owners[first] if owner >= 0), None)
        if part and (cut := Cut.between(part.numbers, self.elements.of(value))):
            part.readers[value], op, sources = cut, None, part.feeds
        elif op and op in self.states:
            self.stuck.add(op)
            sources = []
        else:
            sources = op.operands if op else []
        for source in dict.fromkeys(sources):
            self.users[source].append(op)
        return list(dict.fromkeys(sources))

    def without(self, states: Set[Operation]) -> list[Line]:
        """The lines that lie outside these states."""
        numbers = np.concatenate([self.elements.of(state.result).ravel() for state in states])
        lost = set(self._owners[numbers].tolist())
        return [part for index, part in enumerate(self.parts) if isinstance(part, Line) and index not in lost]
