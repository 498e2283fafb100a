"""Builds graphs. Each operation is type-checked, folded, simplified and merged with its twin as it is added."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from midlevel_tosa.composer import Composer
from midlevel_tosa.dims import Length
from midlevel_tosa.errors import NOWHERE, Location, Refusal
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import Array, Attrs, Graph, Operation, TensorType, Value
from midlevel_tosa.limits import MAX_GENERATED, check_tensor
from midlevel_tosa.model import LayerResult
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.short_streams import Shortest, fewest_frames
from midlevel_tosa.simplify import simplify

# Folding must not turn a small constant into a large one: that would cost flash for nothing.
MAX_FOLDED_GROWTH = 4096


class Builder(Composer):
    """Appends to one graph. A builder made by `nested` builds a region, and may use its parents' values."""

    def __init__(self, parent: Builder | None = None) -> None:
        self.graph = Graph()
        self.parent = parent
        self.location: Location = parent.location if parent else NOWHERE
        self.layers: list[LayerResult] = []
        self.shortest = Shortest()
        """The sizes that were folded so far, also in regions, are right for streams of this length or more."""
        self._known: dict[Hashable, list[Value]] = {}

    def nested(self) -> Builder:
        return Builder(self)

    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Gives its location to the operations built inside, and to a refusal that has none."""
        outer, self.location = self.location, location
        try:
            yield
        except Refusal as refusal:
            refusal.location = refusal.location or location
            raise
        finally:
            self.location = outer

    def mark(self, key: str, value: Value) -> None:
        """Notes a result of the present layer, so that `check` can compare it with the source runtime's."""
        self.layers.append(LayerResult(key, self.location, value))

    def argument(self, type: TensorType, name: str = "") -> Value:
        check_tensor(type.shape)
        self.graph.arguments.append(Value(type, name=name))
        return self.graph.arguments[-1]

    def finish(self, results: Sequence[Value]) -> Graph:
        """The graph, without the operations that `results` do not need. The builder stays usable."""
        needed, kept = set(results), []
        for op in reversed(self.graph.ops):
            if not op.results or needed.intersection(op.results):
                needed.update(op.operands)
                kept.append(op)
        return Graph(list(self.graph.arguments), kept[::-1], list(results))

    def build(
        self, name: str, operands: Sequence[Value], attrs: Attrs | None = None, regions: Sequence[Graph] = ()
    ) -> list[Value]:
        op = self._typed(name, operands, attrs, regions)
        for result in op.results:
            check_tensor(result.shape)
        if definition(op).evaluate is None:
            self.graph.ops.append(op)
            return op.results
        key = (name, *operands, *regions, *[(key, _hashable(item)) for key, item in sorted(op.attrs.items())])
        if (known := self._known.get(key)) is None:
            results = self._fold(op) or simplify(self, op)
            if results is None:
                self.graph.ops.append(op)
            known = self._known[key] = results or op.results
        return list(known)

    def _typed(self, name: str, operands: Sequence[Value], attrs: Attrs | None, regions: Sequence[Graph]) -> Operation:
        """An operation with all its attributes and with results, which is not yet in the graph."""
        op = Operation(name, list(operands), {}, list(regions), self.location)
        rules = definition(op)
        op.attrs = rules.complete(attrs or {})
        op.results = [Value(type, op) for type in rules.infer(op)]
        return op

    def _fold(self, op: Operation) -> list[Value] | None:
        if op.name == "const" or op.regions or not all(result.type.is_static for result in op.results):
            return None
        if all(0 in result.shape for result in op.results):
            return [self.const(np.zeros(result.type.static_shape, result.dtype)) for result in op.results]
        arrays = [array for operand in op.operands if (array := operand.constant) is not None]
        if len(arrays) < len(op.operands) or _holds_length(tuple(op.attrs.values())):
            return None
        if any(array.dtype == object for array in arrays) and not (has(op, Trait.SYMBOLIC) and _are_whole(arrays)):
            return None
        grows = has(op, Trait.REPEATS, Trait.POINTWISE)
        growth = sum(result.type.size for result in op.results) - sum(array.size for array in arrays)
        if growth > (MAX_FOLDED_GROWTH if grows else MAX_GENERATED):
            return None
        results = evaluate(op, arrays)
        if any(array.dtype == object for array in arrays):
            self.assume_frames(fewest_frames(op.name, arrays))
        return [self.const(array, value.dtype) for array, value in zip(results, op.results, strict=True)]

    def assume_frames(self, frames: int) -> None:
        """Notes that the present layer is right only for a stream of at least this length."""
        if frames > self.shortest.frames:
            self.shortest = Shortest(frames, self.location)
        if self.parent:
            self.parent.assume_frames(frames)


def _are_whole(arrays: list[Array]) -> bool:
    """A fraction of a length, such as a rotary angle after T frames, is no length."""
    return all((array == np.trunc(array)).all() for array in arrays if array.dtype.kind == "f")


def _holds_length(item: Any) -> bool:
    return any(map(_holds_length, item)) if isinstance(item, tuple) else isinstance(item, Length)


def _hashable(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, tuple(item.flat) if item.dtype == object else item.tobytes()
    return repr(item) if isinstance(item, float) else item  # keeps -0.0 apart from 0.0
