"""What a model does along each of its axes, as evidence of which one is time.

With fixed shapes, no file says which axis is time. But a model that was built for streaming is causal along it: an
element depends only on earlier ones. Take a dual-path network on [1, 23, 5, 6], with a bidirectional GRU along axis 2
and a forward LSTM along axis 1. The LSTM speaks for axis 1, and the GRU's backward half against axis 2.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise

from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.ops.window import windows
from reactive.streaming.axes import IMAGE_OPS, Axes, Axis
from reactive.streaming.margins import margins_of


class Clue(Enum):
    FORWARD = auto()
    """A recurrence runs along it, from its start."""
    MASK = auto()
    """Attention along it is masked."""
    LEFT_PADDING = auto()
    """It is padded so that a window ends on the present element."""
    BACKWARD = auto()
    """A recurrence runs along it, from its end."""
    BESIDE_BACKWARD = auto()
    """A backward recurrence along another axis keeps its elements apart."""
    LOOKS_AHEAD = auto()
    """A window along it is padded at the end."""
    MIXED = auto()
    """A convolution, a pool or attention combines its elements."""
    UNPACKED = auto()
    """Every element is taken out on its own, as for an unrolled loop."""
    IMAGE = auto()
    """It is a convolution's height or width, even if the kernel spans one element."""
    FEATURES = auto()
    """A layer has a weight for each of its elements."""


CAUSAL = {Clue.FORWARD, Clue.MASK, Clue.LEFT_PADDING}
_REDUCTIONS = ("reduce_sum", "reduce_mean", "reduce_max", "reduce_min", "softmax")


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
        reduces = op.name in _REDUCTIONS and axes.group((op.operands[0], op.attrs["axis"])) == group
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
        elif op.name in IMAGE_OPS:
            yield from _of_image(op)
        elif op.name in ("pad", "concat"):
            yield from ((Clue.LEFT_PADDING, (op.result, axis)) for axis in _padded_on_the_left(op, signals))
        elif op.name == "linear":
            yield Clue.FEATURES, (x, x.rank - 1)
        elif op.name == "slice":
            for axis, (start, size) in enumerate(zip(op.attrs["start"], op.attrs["size"], strict=True)):
                if op.attrs["stride"][axis] < x.shape[axis] > size:
                    slices[x, axis].add((start, size))
        elif op.name == "matmul" and axes.group((op.result, 1)) == axes.group((op.result, 2)):
            yield Clue.MIXED, (op.result, 1)
        elif definition(op).pointwise:
            for fixed in (operand for operand in op.operands if operand not in signals):
                spanned = [axes.group((op.result, axis)) for axis, dim in enumerate(fixed.shape) if dim != 1]
                yield from ((Clue.MASK, group) for group in spanned if spanned.count(group) > 1)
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
    if "kernel" not in op.attrs:
        yield Clue.FEATURES, (x, 3)
    for axis in (axis for axis in (1, 2) if x.shape[axis] != 1):
        yield Clue.IMAGE, (x, axis)
        if definition(op).axis(op, 0, axis) is None:
            yield Clue.MIXED, (x, axis)
        if op.name != "transpose_conv2d":
            window = windows(op)[axis - 1]
            # PyTorch pads both ends by the whole reach, and cuts the result's end off.
            if window.before and (not window.after or window.before >= window.span - 1):
                yield Clue.LEFT_PADDING, (x, axis)
            elif window.after:
                yield Clue.LOOKS_AHEAD, (x, axis)


def _padded_on_the_left(op: Operation, signals: set[Value]) -> list[int]:
    if op.name == "pad":
        return [axis for axis, (before, after) in enumerate(op.attrs["padding"]) if before and not after]
    if op.operands[0] not in signals and op.operands[-1] in signals:
        return [op.attrs["axis"]]
    found = margins_of(op)
    return [op.attrs["axis"]] if found and not found[1].after else []
