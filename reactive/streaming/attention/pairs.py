"""Puts off the operations that work on pairs of frames, until the sum over the keys shows which frames those are.

`q @ k'` has time on two axes, so it is no stream, and neither is anything made from it. The product with the values
leaves one axis. Then all that was put off becomes a region, and its result a stream.
"""

from collections.abc import Mapping
from dataclasses import replace

from midlevel_tosa.dims import Length
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import definition
from reactive.streaming.attention.layer import Layers
from reactive.streaming.attention.region import Node, NotStreamed, Place, summed_axis
from reactive.streaming.delays import Delays
from reactive.streaming.labels import Label, Static, Stream


class Pairs:
    """`labels` are the walk's. What is put off has none, and the walk may still ask for one in its usual way."""

    def __init__(self, delays: Delays, labels: Mapping[Value, Label], context: int | None) -> None:
        self._labels, self._is_endless = labels, not delays.timeline.window
        self._pending: dict[Value, list[Place]] = {}
        self._sums: set[Operation] = set()
        self.layers = Layers(delays, labels, self._pending, context)

    def puts_off(self, op: Operation) -> bool:
        """If so, `finished` may give its result."""
        if len(op.results) != 1 or op.regions or definition(op).evaluate is None:
            return False
        sources = [self._places(x) for x in op.operands]
        if any(places is None for places in sources):
            return False
        kept, summed = set[Place](), False
        for index, place in ((i, place) for i, places in enumerate(sources) for place in places or ()):
            if moved := _moved(op, index, place):
                kept.add(moved)
            elif place.is_plain and place.axis == summed_axis(op, index):
                summed = True
                kept |= {place} if op.name == "softmax" else set()
            else:
                return False
        sums = summed and op.name != "softmax"
        has_pairs = any(len(places or ()) == 2 for places in sources)
        if not 0 < len(kept) <= 2 or len({place.axis for place in kept}) < len(kept) or (summed and not has_pairs):
            return False
        if not sums and all(isinstance(self._labels.get(x), Static) for x in op.operands):
            return False
        goes_on = sums or any(x in self._pending for x in op.operands)
        if not goes_on and len(kept) == 1 and all(place.outer == 1 for place in kept):
            return False
        self._pending[op.result] = list(kept)
        self._sums |= {op} if sums else set()
        return True

    def finished(self, op: Operation) -> Stream | None:
        """The result, if it has time on one axis of its own again. Raises Refusal where no window could buffer it."""
        place, *others = self._pending[op.result]
        if others or not place.is_plain:
            return None
        del self._pending[op.result]
        try:
            return self.layers.streamed(Node(op.result, place), self._sums)
        except Refusal as refusal:
            if self._is_endless or not isinstance(refusal, NotStreamed):
                raise
            return None

    def _places(self, x: Value) -> list[Place] | None:
        label = self._labels.get(x)
        if x in self._pending or label is None:
            return self._pending.get(x)
        if isinstance(label, Stream):
            return [Place(label.axis, x.shape[label.axis])]
        unbounded = [Place(axis, dim) for axis, dim in enumerate(x.shape) if isinstance(dim, Length)]
        return unbounded if isinstance(label, Static) else None


def _moved(op: Operation, index: int, place: Place) -> Place | None:
    if op.name == "reshape":
        return place.reshaped(op.operands[0].shape, op.result.shape)
    axis = definition(op).axis(op, index, place.axis)
    return None if axis is None else replace(place, axis=axis)
