"""What a model does along each of its axes, as evidence of which one is time.

With fixed shapes, no file says which axis is time. But a model that was built for streaming is causal along it: an
element depends only on earlier ones. Take a dual-path network on [1, 23, 5, 6], with a bidirectional GRU along axis 2
and a forward LSTM along axis 1. The LSTM speaks for axis 1, and the GRU's backward half against axis 2.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from itertools import combinations, pairwise

import numpy as np

from midlevel_tosa.ir import Array, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.ops.receptive_field import field_of
from midlevel_tosa.progressions import progression
from reactive.streaming.detection.axes import Axes, Axis
from reactive.streaming.margins import margins_of


class Clue(Enum):
    FORWARD = auto()
    """A recurrence runs along it, from its start."""
    MASK = auto()
    """Attention along it is masked."""
    LEFT_PADDING = auto()
    """It is padded so that a receptive field ends on the present element."""
    BACKWARD = auto()
    """A recurrence runs along it, from its end."""
    BESIDE_BACKWARD = auto()
    """A backward recurrence along another axis keeps its elements apart."""
    LOOKS_AHEAD = auto()
    """A convolution or a pool along it is padded at the end."""
    MIXED = auto()
    """A convolution, a pool or attention combines its elements."""
    UNPACKED = auto()
    """Every element is taken out on its own, as for an unrolled loop."""
    IMAGE = auto()
    """It is a convolution's height or width, even if the kernel spans one element."""
    FEATURES = auto()
    """A layer has a weight for each of its elements."""


CAUSAL = {Clue.FORWARD, Clue.MASK, Clue.LEFT_PADDING}
_SMALL_SQUARE = 3  # it may look like a mask by chance
_MASKED = -1000.0  # a score below this counts as minus infinity, whatever bias was added to it


def clues_of(graph: Graph, axes: Axes) -> defaultdict[Axis, set[Clue]]:
    """By group of axes."""
    clues: defaultdict[Axis, set[Clue]] = defaultdict(set)
    for clue, axis in _clues(graph, axes):
        clues[axes.group(axis)].add(clue)
    return clues


def is_normalized_along(graph: Graph, axes: Axes, group: Axis) -> bool:
    """Whether a result for the whole axis flows back into its elements, as in a layer norm."""
    whole: set[Value] = set()
    for op in graph.ops:
        sums = (has(op, Trait.REDUCTION) and op.result.dtype.kind != "b") or op.name == "softmax"  # a mask is no norm
        reduces = sums and axes.group((op.operands[0], op.attrs["axis"])) == group
        if (reduces and axes.count(op.operands[0], group) == 1) or whole.intersection(op.operands):
            whole.update(op.results)
    return any(axes.count(value, group) for value in whole)


def _clues(graph: Graph, axes: Axes) -> Iterator[tuple[Clue, Axis]]:
    signals, slices = set(graph.arguments), defaultdict[Axis, set[tuple[int, int]]](set)
    for op in graph.ops:
        if signals.isdisjoint(op.operands):
            continue
        signals.update(op.results)
        x = op.operands[0]
        if op.name == "scan":
            yield from _of_scan(op)
        elif op.name == "reverse" and not x.made_by("slice"):  # a reversed slice is a mirror's margin
            yield Clue.BACKWARD, (x, op.attrs["axis"])
        elif has(op, Trait.IMAGE):
            yield from _of_image(op)
        elif op.name in ("pad", "concat"):
            for axis in _padded_on_the_left(op, signals):
                if not _refills(op, axis, axes, slices):
                    yield Clue.LEFT_PADDING, (op.result, axis)
        elif op.name == "take" and (frames := progression(op.operands[1])) and frames.span > frames.step:
            yield Clue.MIXED, (x, op.attrs["axis"])  # overlapping frames
        elif op.name == "linear":
            yield Clue.FEATURES, (x, x.rank - 1)
        elif op.name == "slice":
            for axis, (start, size) in enumerate(zip(op.attrs["start"], op.attrs["size"], strict=True)):
                if op.attrs["stride"][axis] < x.shape[axis] > size:
                    slices[x, axis].add((start, size))
        elif op.name == "matmul" and axes.group((op.result, 1)) == axes.group((op.result, 2)):
            yield Clue.MIXED, (op.result, 1)
        elif has(op, Trait.POINTWISE):
            for fixed in (operand for operand in op.operands if operand not in signals):
                groups = [axes.group((op.result, axis)) if dim != 1 else None for axis, dim in enumerate(fixed.shape)]
                for a, b in combinations(range(fixed.rank), 2):
                    # A product for grouped heads hides that its rows are time, so a square mask speaks for its keys.
                    is_square = fixed.constant is not None and fixed.shape[a] == fixed.shape[b] > _SMALL_SQUARE
                    if (group := groups[b]) and (group == groups[a] or is_square) and _is_mask(fixed.constant, a, b):
                        yield Clue.MASK, group
        for region in op.regions:
            yield from _clues(region, axes)
    for (x, axis), parts in slices.items():
        if sum(size == 1 for _, size in parts) == x.shape[axis]:
            yield Clue.UNPACKED, (x, axis)
        if any(a + size > b and size == same for (a, size), (b, same) in pairwise(sorted(parts))):
            yield Clue.MIXED, (x, axis)  # shifted copies, such as the taps of a 3-D convolution


def _of_scan(op: Operation) -> Iterator[tuple[Clue, Axis]]:
    for sequence in scan_parts(op, op.operands)[1]:
        yield Clue.BACKWARD if op.attrs["reverse"] else Clue.FORWARD, (sequence, 0)
        if op.attrs["reverse"] or sequence.made_by("reverse"):
            yield from ((Clue.BESIDE_BACKWARD, (sequence, axis)) for axis in range(1, sequence.rank - 1))


def _of_image(op: Operation) -> Iterator[tuple[Clue, Axis]]:
    x = op.operands[0]
    if has(op, Trait.WEIGHTED):
        yield Clue.FEATURES, (x, 3)
    for axis in (axis for axis in (1, 2) if x.shape[axis] != 1):
        yield Clue.IMAGE, (x, axis)
        if definition(op).axis(op, 0, axis) is None:
            yield Clue.MIXED, (x, axis)
        if field := field_of(op, axis):
            # PyTorch pads both ends by the whole reach, and cuts the result's end off.
            if field.before and (not field.after or field.before >= field.span - 1):
                yield Clue.LEFT_PADDING, (x, axis)
            elif field.after:
                yield Clue.LOOKS_AHEAD, (x, axis)


def _is_mask(constant: Array | None, a: int, b: int) -> bool:
    """Whether it hides a corner on one side of the diagonal only. A learned bias or a symmetric band does not."""
    if constant is None:
        return True
    size = min(constant.shape[a], constant.shape[b])
    squares = np.moveaxis(constant, (a, b), (-2, -1))[..., -size:, -size:].reshape(-1, size, size)
    squares = np.maximum(squares.astype(float), _MASKED)
    for extreme in (squares.min(), squares.max()):
        hidden = (squares == extreme).all(axis=0)
        upper, lower = np.triu(hidden, 1), np.triu(hidden.T, 1)
        corners = [side for side in (upper, lower) if side.sum() >= size - 1 and (side[:, :-1] <= side[:, 1:]).all()]
        if corners and (upper != lower).any():
            return True
    return False


def _refills(op: Operation, axis: int, axes: Axes, slices: Mapping[Axis, set[tuple[int, int]]]) -> bool:
    """Whether the padding only stands in for elements that were cut off, such as a spectrum's first bin.

    That shifts nothing. With x[1:] - x[:-1] it does, and there the cut has a sibling of the same size.
    """
    added = op.result.shape[axis] - op.operands[0 if op.name == "pad" else -1].shape[axis]
    return any(
        (added, size := x.shape[along] - added) in parts and sum(size == other for _, other in parts) == 1
        for (x, along), parts in slices.items()
        if axes.group((x, along)) == axes.group((op.result, axis)) and x.shape[along] == op.result.shape[axis]
    )


def _padded_on_the_left(op: Operation, signals: set[Value]) -> list[int]:
    if op.name == "pad":
        return [axis for axis, (before, after) in enumerate(op.attrs["padding"]) if before and not after]
    if op.operands[0] not in signals and op.operands[-1] in signals:
        return [op.attrs["axis"]]
    found = margins_of(op)
    return [op.attrs["axis"]] if found and not found[1].after else []
