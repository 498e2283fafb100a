"""One walk over a graph, which labels each value by the rule for its operator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.rewrite import copy
from reactive.streaming.labels import Final, Label, Static, Stream
from reactive.streaming.timeline import Timeline

Rule: TypeAlias = Callable[["Walk", Operation, list[Label]], Sequence[Label] | None]
"""Gets an operation and its operands' labels, none of them final. Gives the results', or None if it does not apply."""


@dataclass
class Walk:
    timeline: Timeline
    rules: Mapping[str, Sequence[Rule]]
    """By operator, for what does more than work frame by frame."""
    lasting: Mapping[Operation, list[Value]] = field(default_factory=dict)
    """Scans that go on from window to window, and the constants from which their carries start."""
    buffered: list[Operation] = field(default_factory=list)
    """Operations that no rule could stream."""

    def run(self, graph: Graph, arguments: Sequence[Label]) -> list[Label]:
        labels = dict(zip(graph.arguments, arguments, strict=True))
        for op in graph.ops:
            with self.timeline.b.at(op.location):
                results = self._label(op, [labels[operand] for operand in op.operands])
            for old, label in zip(op.results, results, strict=True):
                labels[old] = label
                label.value.name = label.value.name or old.name
        return [labels[result] for result in graph.results]

    def _label(self, op: Operation, operands: list[Label]) -> Sequence[Label]:
        b, kinds = self.timeline.b, {type(operand) for operand in operands}
        if Final not in kinds:
            for rule in (_frame_by_frame, *self.rules.get(op.name, ())):
                if (results := rule(self, op, operands)) is not None:
                    return results
        if kinds <= {Static}:
            return [Static(value) for value in copy(b, op, [operand.value for operand in operands])]
        if Stream in kinds:
            if self.timeline.window is None:
                raise _refusal(op, Final in kinds)
            self.buffered.append(op)
        values = copy(b, op, [self.timeline.whole(operand) for operand in operands])
        return [Final(value) for value in values]


def _frame_by_frame(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """Pointwise operators, those that act on other axes, transposes and reshapes: all as their definition says."""
    streams = {index: operand for index, operand in enumerate(operands) if isinstance(operand, Stream)}
    axes = {definition(op).axis(op, index, stream.axis) for index, stream in streams.items()}
    if len(axes) != 1 or (axis := axes.pop()) is None or len({stream.timing for stream in streams.values()}) > 1:
        return None
    frame = walk.timeline.per_frame(op, axis, [operand.value for operand in operands])
    return [Stream(frame, axis, *next(iter(streams.values())).timing)]


def _refusal(op: Operation, uses_final: bool) -> Refusal:
    remedy = "Fix the length with --input-shape, so that it runs once per window"
    if uses_final:
        problem = "it combines each frame with a value from the end of the stream, which lies in the future"
        return Refusal(problem, f"{remedy}.")
    if op.name == "reverse" or op.attrs.get("reverse"):
        problem = "it runs backward over an unbounded time axis, as a bidirectional layer does, so it needs the future"
        return Refusal(problem, f"{remedy}, or train it in the forward direction only.")
    return Refusal(f"streaming a {op.name} across an unbounded time axis is not supported", f"{remedy}.")
