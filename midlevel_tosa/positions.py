"""What a model computes from its frames' positions alone, and for how many frames its tables suffice."""

import math
from collections.abc import Container, Iterable, Iterator

from midlevel_tosa import limits
from midlevel_tosa.dims import Dim, Length, at, resolve
from midlevel_tosa.errors import Location
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import Array, Graph, Operation, Value, ancestors
from midlevel_tosa.ops import definition
from midlevel_tosa.ordering import post_order
from midlevel_tosa.rewrite import with_length

# An index that stays within its table for this many frames per entry is taken to be clamped or to wrap round.
_FRAMES_PER_ENTRY = 1 << 10


def is_from_constants(value: Value) -> bool:
    """Whether it depends on no input. It may still depend on the length."""
    return all(x.op and definition(x.op).evaluate for x in ancestors([value]))


def computed(value: Value, frames: int = 0) -> Array:
    """A value that is made from constants, for a stream of this length."""
    if value.constant is not None and value.constant.dtype != object:
        return value.constant
    assert value.op
    ops = post_order([value.op], lambda op: [x.op for x in op.operands if x.op])
    return run(with_length(Graph([], list(ops), [value]), frames), [])[0]


def reach_of_slices(values: Iterable[Value]) -> int | None:
    """The most frames for which the slices among them, such as `table[:T]`, stay within their tables."""
    return min((frames for x in values if x.op for frames in _reach_of_slice(x.op)), default=None)


def tables(graph: Graph, replaced: Container[Value] = ()) -> Iterator[tuple[int, Location]]:
    """For each table that is looked up by position: the most frames for which it has entries, and the layer.

    What only the `replaced` values are made from does not count.
    """
    signals = set(graph.arguments)
    needed = ancestors(graph.results, lambda x: x.op.operands if x.op and x not in replaced else [])
    for op in graph.ops:
        if op.results[0] in needed and op.results[0] not in replaced:
            yield from ((frames, op.location) for frames in _reach_of_slice(op))
            if op.name == "take" and op.operands[1] not in signals and (frames := _reach_of_take(op)) is not None:
                yield frames, op.location
        if signals.intersection(op.operands):
            signals.update(op.results)


def _reach_of_slice(op: Operation) -> Iterator[int]:
    if op.name == "slice":
        ranges = zip(op.operands[0].shape, op.attrs["start"], op.attrs["size"], op.attrs["stride"], strict=True)
        for dim, start, size, stride in ranges:
            last: Dim = start + (size - 1) * stride
            if isinstance(dim, int) and isinstance(last, Length) and last.growth > 0:
                yield last.frames_for(dim) - 1


def _reach_of_take(op: Operation) -> int | None:
    (table, indices), axis = op.operands, op.attrs["axis"]
    size, sources = table.shape[axis], ancestors([indices])
    varies = any(not x.type.is_static or (x.constant is not None and x.constant.dtype == object) for x in sources)
    if not isinstance(size, int) or not varies or not is_from_constants(indices):
        return None
    most = min(size * _FRAMES_PER_ENTRY, reach_of_slices(sources) or limits.MAX_ELEMENTS)

    def is_small(frames: int) -> bool:
        sizes = (math.prod(resolve(x.shape, frames)) for x in sources)
        return frames <= most and max(sizes) <= limits.MAX_GENERATED // 4

    def fits(frames: int) -> bool:
        if any(at(dim, frames) <= 0 for x in sources for dim in x.shape if isinstance(dim, Length)):
            return True
        found = computed(indices, frames)
        return bool(found.min() >= 0 and found.max() < size)

    low, high = 0, 1
    while fits(high):
        if not is_small(2 * high):
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
