"""Builds a node anew, with a delay line for each line that its states hold.

A ring with one reader is made to suit it. It holds the frames in that reader's order of axes. What the reader does to
each frame alone, such as a change of scale or padding at the sides, is done once, as the frame goes in.
"""

from dataclasses import dataclass, replace
from graphlib import CycleError

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import replaced
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import Array, Graph, Operation, TensorType, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ops.receptive_field import receptive_fields
from reactive.lus import NodeBuilder
from reactive.lus.substitution import substituted
from reactive.rings.elements import Cut, Elements
from reactive.rings.lines import Line, Part, Rest, Unpacking, lines_in, shifted_states


@dataclass(frozen=True)
class Room:
    """How much larger the state may become."""

    pads: bool = False
    """Whether a line may hold the padding of the layer that reads it."""
    growth: float = 1
    """A ring holds the new rows too. A line that would grow by more than this share is still shifted."""


def with_rings(graph: Graph, room: Room) -> Graph:
    """The same graph if it has no line. A state that cannot be taken apart stays as it is."""
    if not (states := shifted_states(graph)):
        return graph
    elements = Elements(graph, states)
    lines = lines_in(graph, elements)
    while lines:
        unpacking = Unpacking(graph, elements, states, lines)
        if unpacking.stuck:
            lines = unpacking.without(unpacking.stuck)
            continue
        rewriter = _Rewriter(states, unpacking, room)
        if copied := [line for line in lines if rewriter.is_copied_out(line)]:
            lines = [line for line in lines if line not in copied]
            continue
        try:
            return substituted(graph, rewriter.b.graph.ops, rewriter.new)
        except CycleError as error:  # a line's new rows are computed from its old ones
            looped = {rewriter.rings.get(op) for op in error.args[1]}
            assert looped != {None}
            lines = [line for line in lines if line not in looped]
    return graph


class _Rewriter:
    """Adds equations that use the old graph's values. `new` says which of those they replace."""

    def __init__(self, states: list[Operation], unpacking: Unpacking, room: Room) -> None:
        self.room, self.b = room, NodeBuilder()
        self.elements, self.users = unpacking.elements, unpacking.users
        self.initials = {state: np.asarray(state.operands[0].constant) for state in states}
        self.new: dict[Value, Value] = {}
        self.rings: dict[Operation | None, Line] = {}
        for part in (part for part in unpacking.parts if part.readers):
            if isinstance(part, Line):
                with self.b.at(part.joint.location):
                    self.line(part)
            elif isinstance(part, Rest):
                state, initial = self.start_of(part.numbers)
                self.show(part, self.b.fby(self.b.const(initial), part.feeds[0], state.result.name))

    def start_of(self, numbers: Array) -> tuple[Operation, Array]:
        """The state that has the first of these elements, and the values with which they start."""
        firsts = {state: self.elements.of(state.result).flat[0] for state in self.initials if state.result.type.size}
        owner = [state for state, first in firsts.items() if first <= numbers.flat[0]][-1]
        values = np.zeros(numbers.shape, owner.result.dtype)
        for state, first in firsts.items():
            if (is_own := (first <= numbers) & (numbers < first + state.result.type.size)).any():
                values[is_own] = self.initials[state].ravel()[numbers[is_own] - first]
        return owner, values

    def show(self, part: Part, whole: Value, dropped: int = 0) -> None:
        """`whole` lacks the part's first `dropped` rows."""
        for reader, cut in part.readers.items():
            start = replaced(cut.start, 0, cut.start[0] - dropped) if dropped else cut.start
            self.new[reader] = replace(cut, start=start).of(self.b, whole)

    def line(self, line: Line) -> None:
        b, count, (state, past) = self.b, line.chunk, self.start_of(line.old)
        axis, name = line.joint.attrs["axis"], state.result.name
        chunk, cuts = b.move_axis(b.concat(line.feeds, axis), axis, 0), line.readers.values()
        if max(cut.start[0] + (cut.size[0] - 1) * cut.stride[0] for cut in cuts) < len(past):
            # No reader waits for the new rows, which may then be computed from what it reads.
            chunk, past = b.fby(b.const(past[-count:]), chunk, name), past[:-count]
        end = len(past) + count
        past = past[min(len(past), *(cut.start[0] for cut in cuts)) :]
        (reader, cut), *others = line.readers.items()
        if others or 0 not in cut.axes or not len(past):
            ring = self.ring(line, chunk, past, name)
            self.show(line, ring, end - ring.type.static_shape[0])
            return
        work, times = self.work_on_frames(reader, cut.axes[0])

        def prepared(b: Builder, rows: Value) -> Value:
            length = rows.type.static_shape[0]
            start, size, stride = (0, *cut.start[1:]), (length, *cut.size[1:]), (1, *cut.stride[1:])
            x = Cut(start, size, stride, cut.axes, replaced(cut.shape, times[0], length)).of(b, rows)
            for op, time in zip(work, times[1:], strict=True):
                x = _on_frames(b, op, x, time)
            return b.move_axis(x, times[-1], 0)

        scratch, time = Builder(), times[-1]
        (past,) = run(scratch.finish([prepared(scratch, scratch.argument(TensorType(past.dtype, past.shape)))]), [past])
        ring = self.ring(line, prepared(b, chunk), past, name)
        start = cut.start[0] - (end - ring.type.static_shape[0])
        window = b.slice(b.move_axis(ring, 0, time), time, start, cut.size[0], cut.stride[0])
        if work and has(layer := work[-1], Trait.SLIDING):
            pad = (*layer.attrs["pad"][:2], 0, 0) if time == 1 else (0, 0, *layer.attrs["pad"][2:])
            with b.at(layer.location):
                window = b.op(layer.name, window, *layer.operands[1:], **layer.attrs | {"pad": pad})
        self.new[work[-1].result if work else reader] = window

    def ring(self, line: Line, chunk: Value, past: Array, name: str) -> Value:
        """It holds whole chunks, so it may begin with rows that nothing reads. If that is no gain, it still shifts."""
        if not len(past):
            return chunk
        b, spare = self.b, line.chunk + -len(past) % line.chunk
        gathered = sum(self.gathered(reader, cut.axes[0]) for reader, cut in line.readers.items() if 0 in cut.axes)
        if spare > self.room.growth * len(past) or gathered > 2 * line.old.size:  # a shift moves each element twice
            old = b.fby(b.const(past), name=name)
            ring = b.concat([old, chunk], 0)
            b.feed(old, b.slice(ring, 0, line.chunk, len(past)))
        else:
            ring = b.history(chunk, np.concatenate([past[:1].repeat(spare, 0), past]))
            ring.name = name
        self.rings[ring.op] = line
        return ring

    def is_copied_out(self, line: Line) -> bool:
        """Only a sliding layer reads a ring in place. For others, most of it put in order costs more than a shift."""
        copied = 0
        for reader, cut in line.readers.items():
            x, layers, _ = self.sliding_over(reader, cut.axes[0]) if 0 in cut.axes else (reader, [], 0)
            copied += reader.type.size * (cut.size[0] > line.chunk and len(layers) < len(self.users[x]))
        return 2 * copied > line.old.size

    def sliding_over(self, reader: Value, time: int) -> tuple[Value, list[Operation], int]:
        """What the reader is after the work on its frames, the layers that slide over that, and its axis of time."""
        work, times = self.work_on_frames(reader, time)
        x = next((op.result for op in reversed(work) if not has(op, Trait.SLIDING)), reader)
        return x, [op for op in self.users[x] if op and has(op, Trait.SLIDING) and times[-1] in (1, 2)], times[-1]

    def gathered(self, reader: Value, time: int) -> int:
        """How many elements a sliding layer would fetch round the ring: each window anew, where it has several."""
        (x, layers, time), total = self.sliding_over(reader, time), 0
        for op in layers:
            fields, (batch, height, width, _) = receptive_fields(op), op.result.type.static_shape
            # Only a full convolution copies its windows. The others find each row once.
            taps = fields[0].kernel * fields[1].kernel if op.name == "conv2d" else fields[time - 1].kernel
            total += batch * height * width * taps * x.type.static_shape[3]
        return total

    def work_on_frames(self, x: Value, time: int) -> tuple[list[Operation], list[int]]:
        """The operations that alone read x in turn, each frame on its own, and the axis of time before and after each.

        They end in elements no wider than x's. The last may be a sliding one, of which only the padding is such work.
        """
        work, times, size, kept = list[Operation](), [time], x.dtype.itemsize, 0
        while len(self.users[x]) == 1 and (op := self.users[x][0]):
            if definition(op).pad_value and op.operands[0] is x and time in (1, 2):
                if self.room.pads and kept == len(work) and any(op.attrs["pad"][4 - 2 * time :][:2]):
                    return [*work, op], [*times, time]
                break
            is_even = all(y is x or (y.constant is not None and y.shape[time : time + 1] == (1,)) for y in op.operands)
            if has(op, Trait.RELAYOUT) and (moved := definition(op).axis(op, 0, time)) is not None:
                time = moved
            elif not (has(op, Trait.POINTWISE) and op.result.shape == x.shape and is_even):
                break
            work, times, x = [*work, op], [*times, time], op.result
            kept = len(work) if x.dtype.itemsize <= size else kept
        return work[:kept], times[: kept + 1]


def _on_frames(b: Builder, op: Operation, x: Value, time: int) -> Value:
    """One of `work_on_frames`, for any number of frames. `time` is the result's axis."""
    if has(op, Trait.RELAYOUT):
        length = x.type.size * op.result.type.static_shape[time] // op.result.type.size
        return b.op(op.name, x, **definition(op).resized(op, time, length))
    if fill := definition(op).pad_value:
        sides = [(0, 0), op.attrs["pad"][2:]] if time == 1 else [op.attrs["pad"][:2], (0, 0)]
        return b.op("pad", x, padding=((0, 0), *sides, (0, 0)), value=fill(op))
    return b.op(op.name, *(x if y.constant is None else b.const(y.constant) for y in op.operands), **op.attrs)
