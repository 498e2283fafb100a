"""One walk over a graph, which gives each value a label and builds the lus equations for it.

For each operation, the first of these that applies is used:

1. It treats each frame on its own, and runs on each chunk.
2. A rule that is registered for its operator streams it.
3. All its operands are static, and it is copied.
4. It waits for its whole operands, and runs once. Only a window can wait for a stream, so otherwise that is refused.

`HopWalk` takes the same steps with the same rules. It differs in how it does the first, the last and `slide`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import Rules, definition
from midlevel_tosa.rewrite import copy
from reactive.streaming.attention import Pairs
from reactive.streaming.delays import Delays
from reactive.streaming.frames import frame_by_frame, static_part
from reactive.streaming.labels import Final, Label, Static, Stream, first_stream
from reactive.streaming.margins import Margins, margins_of
from reactive.streaming.sliding import Slider, Sliding
from reactive.streaming.ticks import Ticks
from reactive.streaming.timeline import NeedsWindow, Timeline

Rule: TypeAlias = Callable[["Walk", Operation, list[Label]], Sequence[Label] | None]
"""Gets an operation and its operands' labels. Gives the results', or None if it does not apply."""
WHOLE_LENGTH = "it needs the stream's whole length, which lies in the future"


class Walk:
    """Rules take lengths from the labels, so on an endless timeline a fixed graph runs as if it were unbounded."""

    def __init__(
        self,
        timeline: Timeline,
        rules: Rules[Rule],
        lasting: Mapping[Operation, list[Value]] | None = None,
        finds_margins: bool = False,
        context: int | None = None,
    ) -> None:
        self.timeline, self.rules, self.delays = timeline, rules, Delays(timeline)
        self.slider = Slider(self.delays)
        self.lasting = lasting or {}
        """Scans that go on from window to window, and the constants from which their carries start."""
        self.labels: dict[Value, Label] = {}
        self.buffered: list[tuple[Operation, list[Value]]] = []
        """Operations that no rule could stream, with their results."""
        self._finds_margins, self._margins = finds_margins, dict[Operation, tuple[Value, Margins]]()
        self.pairs = Pairs(self.delays, self.labels, context) if finds_margins else None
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

    def uses(self, value: Value) -> list[Value]:
        """The results of the operations that read it."""
        return [result for op in self._readers.get(value, []) for result in op.results]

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
        self._margins |= {op: found for op in graph.ops if self._finds_margins and (found := margins_of(op))}
        # The pieces of a margin may not stream on their own, so they get labels only if someone asks.
        needed, wanted = set(graph.results), []
        for op in reversed(graph.ops):
            if needed.intersection(op.results) or not any(value in self._readers for value in op.results):
                needed.update([self._margins[op][0]] if op in self._margins else op.operands)
                wanted.append(op)
        for op in reversed(wanted):
            if not (self.pairs and op not in self._margins and self._attends(self.pairs, op)):
                self._visit(op)
        return [self._label(result) for result in graph.results]

    def _attends(self, pairs: Pairs, op: Operation) -> bool:
        if not pairs.puts_off(op):
            return False
        with self.timeline.b.at(op.location):
            if y := pairs.finished(op):
                self.labels[op.result] = y
        return True

    def _label(self, value: Value) -> Label:
        if value not in self.labels and value.op:
            self._visit(value.op)
        return self.labels[value]

    def _visit(self, op: Operation) -> None:
        with self.timeline.b.at(op.location):
            results: Sequence[Label] | None = self._with_margins(op)
            if results is None:
                results = self._streamed(op, [self._label(operand) for operand in op.operands])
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
        return [self.slider.with_margins(x, margins)]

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
        return static_part(self.timeline, static, axis, like)

    def slide(self, op: Operation, operands: list[Label], sliding: Sliding) -> Sequence[Label] | None:
        """Streams an operation that slides along its first operand's `time_axis`."""
        x = first_stream(operands)
        return self.slider.slide(op, x, [other.value for other in operands[1:]], sliding) if x else None

    def _streamed(self, op: Operation, operands: list[Label]) -> Sequence[Label]:
        is_static = all(isinstance(operand, Static) for operand in operands)
        if not is_static and any(holds_length(operand.value) for operand in operands):
            raise NeedsWindow(WHOLE_LENGTH)
        if results := self._frame_by_frame(op, operands):
            return results
        for rule in self.rules.of(op):
            if (results := rule(self, op, operands)) is not None:
                return results
        if is_static:
            return [Static(value) for value in copy(self.timeline.b, op, [operand.value for operand in operands])]
        return self._once(op, operands)

    def _frame_by_frame(self, op: Operation, operands: list[Label]) -> Sequence[Label] | None:
        return self.slider.before_padding(op, operands) or frame_by_frame(self.delays, op, operands)

    def _once(self, op: Operation, operands: list[Label]) -> Sequence[Label]:
        b, kinds = self.timeline.b, {type(operand) for operand in operands}
        if self.timeline.window:
            ticks = self.timeline.once(max(map(self.delays.known_at, operands)))
        elif Stream in kinds:
            raise _refusal(op, Final in kinds)
        else:
            ticks = _shared_ticks([operand.ticks for operand in operands if isinstance(operand, Final)])
        values = copy(b, op, [self.delays.whole(operand, ticks) for operand in operands])
        if Stream in kinds:
            self.buffered.append((op, values))
        return [Final(value, ticks) for value in values]


def holds_length(value: Value) -> bool:
    return value.constant is not None and value.constant.dtype == object


def _shared_ticks(parts: list[Ticks]) -> Ticks:
    """Answers for the frames so far come whenever one of their parts changes."""
    if len(set(parts)) == 1:
        return parts[0]
    if any(ticks.slack for ticks in parts):
        raise NeedsWindow("it joins results for the whole stream that look ahead by different amounts")
    offset = max(ticks.offset for ticks in parts)
    return Ticks(offset, math.gcd(*(ticks.period for ticks in parts), *(offset - ticks.offset for ticks in parts)), 0)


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
