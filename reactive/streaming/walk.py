"""One walk over a graph, which labels each value by the rule for its operator."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.rewrite import copy
from reactive.streaming.delays import Delays
from reactive.streaming.frames import frame_by_frame, static_chunk
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.margins import Margins, Padded, margins_of
from reactive.streaming.sliding import before_padding, padded
from reactive.streaming.timeline import NeedsWindow, Timeline
from reactive.streaming.timing import Beat

Rule: TypeAlias = Callable[["Walk", Operation, list[Label]], Sequence[Label] | None]
"""Gets an operation and its operands' labels. Gives the results', or None if it does not apply."""
WHOLE_LENGTH = "it needs the stream's whole length, which lies in the future"


@dataclass
class Walk:
    """Rules take lengths from the labels, so on an endless timeline a fixed graph runs as if it were unbounded."""

    timeline: Timeline
    rules: Mapping[str, Sequence[Rule]]
    """By operator, for what does more than work frame by frame."""
    lasting: Mapping[Operation, list[Value]] = field(default_factory=dict)
    """Scans that go on from window to window, and the constants from which their carries start."""
    buffered: list[tuple[Operation, list[Value]]] = field(default_factory=list)
    """Operations that no rule could stream, with their results."""
    labels: dict[Value, Label] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """What a rule had to guess."""

    def __post_init__(self) -> None:
        self.delays = Delays(self.timeline)
        self.padded: dict[Stream, Padded] = {}
        self._margins: dict[Operation, tuple[Value, Margins]] = {}
        self._used: set[Value] = set()
        self._readers: dict[Value, list[Operation]] = {}

    def source(self, x: Stream) -> Label:
        """The label of an input."""
        return x

    def result(self, label: Label) -> Label:
        """What an output gives."""
        return label

    def is_used(self, value: Value) -> bool:
        return value in self._used

    def partners(self, value: Value, axis: int) -> list[Stream]:
        """The streams so far that are joined with this value, element by element along an axis."""
        return [
            label
            for op in self._readers.get(value, [])
            if (joint := definition(op).axis(op, op.operands.index(value), axis)) is not None
            for index, other in enumerate(op.operands)
            if isinstance(label := self.labels.get(other), Stream)
            and definition(op).axis(op, index, label.axis) == joint
        ]

    def run(self, graph: Graph, arguments: Sequence[Label]) -> list[Label]:
        self.labels.update(zip(graph.arguments, arguments, strict=True))
        self._used.update(graph.users())
        for op in graph.ops:
            for operand in op.operands:
                self._readers.setdefault(operand, []).append(op)
        self._margins |= {op: found for op in graph.ops if "concat" in self.rules and (found := margins_of(op))}
        # The pieces of a margin may not stream on their own, so they get labels only if someone asks.
        needed, wanted = set(graph.results), []
        for op in reversed(graph.ops):
            if needed.intersection(op.results) or not any(value in self._readers for value in op.results):
                needed.update([self._margins[op][0]] if op in self._margins else op.operands)
                wanted.append(op)
        for op in reversed(wanted):
            self._visit(op)
        return [self.labels[result] for result in graph.results]

    def _visit(self, op: Operation) -> None:
        with self.timeline.b.at(op.location):
            results: Sequence[Label] | None = self._with_margins(op)
            if results is None:
                for operand in op.operands:
                    if operand not in self.labels and operand.op:
                        self._visit(operand.op)
                results = self.label(op, [self.labels[operand] for operand in op.operands])
        for old, label in zip(op.results, results, strict=True):
            self.labels[old] = label
            label.value.name = label.value.name or old.name

    def _with_margins(self, op: Operation) -> list[Label] | None:
        if op not in self._margins:
            return None
        body, margins = self._margins[op]
        if not isinstance(x := self.labels.get(body), Stream) or x.axis != op.attrs["axis"]:
            return None
        old = body.shape[x.axis]
        if not self.timeline.window and isinstance(old, int) and 2 * max(margins.before + margins.after) >= old:
            return None  # it may as well count from the other end
        return [padded(self, x, margins)]

    def instead(
        self, sources: Sequence[Value], labels: Sequence[Label], build: Callable[[Builder, list[Value]], Value]
    ) -> list[Label]:
        """Streams what `build` makes of some values of the model, in place of an operation."""
        b = Builder()
        b.location = self.timeline.b.location
        known = [
            value.constant if isinstance(label, Static) else None for value, label in zip(sources, labels, strict=True)
        ]
        values = [
            b.argument(value.type) if array is None else b.const(array)
            for value, array in zip(sources, known, strict=True)
        ]
        arguments = [label for label, array in zip(labels, known, strict=True) if array is None]
        return self.run(b.finish([build(b, values)]), arguments)

    def static_part(self, static: Value, axis: int | None, like: Stream) -> Value:
        """What goes with each chunk of a stream: all of a static value, or its part along `axis`."""
        part = static if axis is None else static_chunk(self.timeline, static, axis, like.timing)
        return self.timeline.sampled(part, self.timeline.beat(like.timing, like.length))

    def label(self, op: Operation, operands: list[Label]) -> Sequence[Label]:
        b, kinds = self.timeline.b, {type(operand) for operand in operands}
        if kinds != {Static} and any(holds_length(operand.value) for operand in operands):
            raise NeedsWindow(WHOLE_LENGTH)
        for rule in (before_padding, frame_by_frame, *self.rules.get(op.name, ())):
            if (results := rule(self, op, operands)) is not None:
                return results
        if kinds <= {Static}:
            return [Static(value) for value in copy(b, op, [operand.value for operand in operands])]
        if self.timeline.window:
            beat = self.timeline.once(max(map(self.delays.known_at, operands)))
        elif Stream in kinds:
            raise _refusal(op, Final in kinds)
        else:
            beat = _shared_beat([operand.beat for operand in operands if isinstance(operand, Final)])
        values = copy(b, op, [self.delays.whole(operand, beat) for operand in operands])
        if Stream in kinds:
            self.buffered.append((op, values))
        return [Final(value, beat) for value in values]


def holds_length(value: Value) -> bool:
    return value.constant is not None and value.constant.dtype == object


def _shared_beat(beats: list[Beat]) -> Beat:
    """Answers for the frames so far come whenever one of their parts changes."""
    if len(set(beats)) == 1:
        return beats[0]
    if any(beat.slack for beat in beats):
        raise NeedsWindow("it joins results for the whole stream that look ahead by different amounts")
    offset = max(beat.offset for beat in beats)
    return Beat(offset, math.gcd(*(beat.period for beat in beats), *(offset - beat.offset for beat in beats)), 0)


def _refusal(op: Operation, uses_final: bool) -> NeedsWindow:
    if uses_final:
        return NeedsWindow("it combines each frame with a value from the end of the stream, which lies in the future")
    if op.name == "slice" and op.operands[0].type.is_static:
        return NeedsWindow(
            "it picks a frame by its place, and the file does not say whether from the start or from the end"
        )
    if op.name == "slice" or (op.name == "reverse" and op.operands[0].made_by("slice")):
        problem = "it picks frames by their place in the whole sequence, which is not streamed"
        return NeedsWindow(problem, "If it is circular padding, pad with a constant or the edge instead.")
    if op.name == "take":
        problem = "it picks frames at uneven or computed places, as resizing does, which is not streamed"
        return NeedsWindow(problem, "To upsample a stream, use a whole factor and do not align the corners.")
    if op.name == "reverse" or op.attrs.get("reverse"):
        problem = "it runs backward over an unbounded time axis, as a bidirectional layer does, so it needs the future"
        return NeedsWindow(problem, "Or train it in the forward direction only.")
    return NeedsWindow(f"this {op.name} works on the unbounded time axis as a whole, so it needs the future")
