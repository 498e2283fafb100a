"""The clocks of a streamed model, and the ways to move a tensor from one to another."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from midlevel_tosa.dims import Dim, T
from midlevel_tosa.errors import Location
from midlevel_tosa.ir import Operation, TensorType, Value
from midlevel_tosa.ops import definition
from reactive.lus import NodeBuilder
from reactive.streaming.labels import Final, Label, Stream
from reactive.words import Word

# How far back a static tensor is computed frame by frame, before it is computed whole and indexed.
MAX_FRAME_DEPTH = 32


class Timeline:
    """`window` is the number of ticks after which all starts again, or None for an endless stream."""

    def __init__(self, b: NodeBuilder, window: int | None) -> None:
        self.b, self.window = b, window
        self._clocks: dict[Word, Value] = {}
        self._buffers: dict[Value, Value] = {}
        self._frames: dict[tuple[Value, int], Value] = {}
        self._names = {"main"}

    def clock(self, word: Word, name: str) -> Value:
        if word not in self._clocks:
            with self.b.at(Location()):
                self._clocks[word] = self.b.periodic(word)
            self._clocks[word].name = name
        return self._clocks[word]

    @property
    def first_tick(self) -> Value | None:
        return self.clock(Word.every(self.window), f"first_of_{self.window}") if self.window else None

    @property
    def last_tick(self) -> Value | None:
        return self.clock(Word.every(self.window, self.window - 1), f"true_each_{self.window}") if self.window else None

    @cached_property
    def position(self) -> Value:
        """The tick's place in the window. An endless stream has no tensor that it could index."""
        with self.b.at(Location()):
            position = self.b.counter(self.window or 1)
        position.name = "position"
        return position

    def spans(self, length: Dim) -> bool:
        """Whether an axis of this length has one element for each tick."""
        return length == (self.window or T)

    def sampled(self, value: Value, clock: Value | None) -> Value:
        return self.b.when(clock, value) if clock else value

    def final(self, value: Value) -> Final:
        """What a value of every tick is on the last."""
        return Final(self.sampled(value, self.last_tick))

    def whole(self, label: Label) -> Value:
        """The whole tensor, on the window's last tick. A stream waits for that in a buffer."""
        if not isinstance(label, Stream):
            exists = isinstance(label, Final) or label.value.constant is not None
            return label.value if exists else self.final(label.value).value
        assert self.window, "an endless stream cannot be buffered"
        # Time is outermost in the buffer, so that a frame is one block, and transposed twins share a buffer.
        b, frame = self.b, self.b.squeeze(label.value, label.axis)
        if frame not in self._buffers:
            empty = b.zeros(TensorType(frame.dtype, (label.length, *frame.shape)))
            past = b.fby(empty, name=f"{identifier(b.location)}_window")
            filled = b.op("dynamic_update", past, b.unsqueeze(frame, 0), self.position, axis=0)
            b.feed(past, filled)
            self._buffers[frame] = self.final(filled).value
        return b.move_axis(self._buffers[frame], 0, label.axis)

    def frame(self, static: Value, axis: int, depth: int = 0) -> Value:
        """This tick's element of a static tensor that lies along time."""
        if static.shape[axis] == 1:
            return static
        if (static, axis) not in self._frames:
            self._frames[static, axis] = self._frame(static, axis, depth)
        return self._frames[static, axis]

    def _frame(self, static: Value, axis: int, depth: int) -> Value:
        op, array = static.op, static.constant
        if array is not None and array.size and (array == np.take(array, [0], axis)).all():
            return self.b.slice(static, axis, 0, 1)
        if op and depth < MAX_FRAME_DEPTH and any(axis_from(op, i, axis) is not None for i in range(len(op.operands))):
            return self.per_frame(op, axis, op.operands, depth + 1)
        return self.b.op("dynamic_slice", static, self.position, axis=axis, size=1)

    def per_frame(self, op: Operation, axis: int, operands: Sequence[Value], depth: int = 0) -> Value:
        """One element of the result along `axis`. Operands that are still whole along it give this tick's."""
        frames = []
        for index, operand in enumerate(operands):
            source = axis_from(op, index, axis)
            frames.append(operand if source is None else self.frame(operand, source, depth))
        (result,) = self.b.build(op.name, frames, definition(op).resized(op, axis, 1), op.regions)
        return result

    def node_name(self, location: Location) -> str:
        name = stem = identifier(location)
        count = 1
        while name in self._names:
            count += 1
            name = f"{stem}_{count}"
        self._names.add(name)
        return name


def axis_from(op: Operation, operand: int, axis: int) -> int | None:
    """The operand's axis that becomes this axis of the result."""
    follow = definition(op).axis
    return next((a for a in range(op.operands[operand].rank) if follow(op, operand, a) == axis), None)


def identifier(location: Location) -> str:
    """A short name for a layer. Exporters write a path, with scopes and serial numbers of their own."""
    kind = _plain(location.kind) or "layer"
    parts = [_plain(re.sub(r"^node_|__\d+$", "", part)) for part in location.name.split("/")]
    named = [part for part in parts if not re.fullmatch(r"(while|loop|[_\d])*", part)] or [kind]
    # PyTorch ends a path with the operator, after the name that the author gave.
    name = "_".join(named[-2:] if location.name.startswith("/") else named[-1:])[-40:]
    return name if name[0].isalpha() else f"{kind}_{name}"


def _plain(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
