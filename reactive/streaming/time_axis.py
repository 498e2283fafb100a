"""Finds the axis along which time runs, in a model's inputs and in all that is computed from them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import TypeAlias

from midlevel_tosa.dims import Length, product
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.model import Model
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.ops.window import WINDOW_OPS

Axis: TypeAlias = tuple[Value, int]

_IMAGE_OPS = (*WINDOW_OPS, "transpose_conv2d")
# These mix or move elements along an axis, but it is still the same axis afterwards.
_IN_PLACE_OPS = ("pad", "slice", "concat", "reverse", "softmax", "tile")


class Evidence(IntEnum):
    """Why an axis is taken for time, the strongest first."""

    GIVEN = 0
    UNBOUNDED = 1
    RECURRENCE = 2
    CONVOLUTION = 3
    UNPACKING = 4


class Axes:
    """Groups the axes of a graph's values that are one and the same."""

    def __init__(self, graph: Graph) -> None:
        self._links: dict[Axis, Axis] = {}
        for op in graph.walk():
            for a, b in _same_axes(op):
                if a[0].constant is None and 1 not in (a[0].shape[a[1]], b[0].shape[b[1]]):
                    a, b = self.group(a), self.group(b)
                    if a != b:
                        self._links[b] = a

    def group(self, axis: Axis) -> Axis:
        while parent := self._links.get(axis):
            self._links[axis] = self._links.get(parent, parent)  # keeps the paths short
            axis = parent
        return axis

    def among(self, value: Value, groups: set[Axis]) -> int | None:
        """The value's one axis that is in these groups."""
        found = [axis for axis in range(value.rank) if self.group((value, axis)) in groups]
        return found[0] if len(found) == 1 else None


@dataclass(frozen=True)
class Time:
    evidence: Evidence
    inputs: dict[int, int]
    """The time axis of each input that has one, by the input's position."""
    axes: Axes
    groups: set[Axis]

    def axis_of(self, value: Value) -> int | None:
        unbounded = unbounded_axes(value)
        if unbounded or self.evidence == Evidence.UNBOUNDED:
            return unbounded[0] if unbounded else None
        return self.axes.among(value, self.groups)


def unbounded_axes(value: Value) -> list[int]:
    return [axis for axis, dim in enumerate(value.shape) if isinstance(dim, Length)]


def find_time(model: Model, given: dict[str | None, int]) -> Time | None:
    """An unbounded axis is time whatever else the model does, since no other can stay unbounded."""
    inputs, axes = model.graph.arguments[: len(model.inputs)], Axes(model.graph)
    chosen = _given(model, given)
    if unbounded := _unbounded(model, chosen):
        return Time(Evidence.UNBOUNDED, unbounded, axes, set())
    if chosen:
        return _spread(Evidence.GIVEN, inputs, chosen, axes)
    for evidence, marks in _candidates(model.graph):
        found: dict[int, int] = {}
        for group in dict.fromkeys(map(axes.group, marks)):
            for index, value in enumerate(inputs):
                if (axis := axes.among(value, {group})) is not None:
                    found.setdefault(index, axis)
        if found:
            first = min(found)
            length = inputs[first].shape[found[first]]
            return _spread(evidence, inputs, {i: a for i, a in found.items() if inputs[i].shape[a] == length}, axes)
    return None


def _spread(evidence: Evidence, inputs: list[Value], chosen: dict[int, int], axes: Axes) -> Time:
    """Adds the inputs that are joined with the chosen ones along time."""
    groups = {axes.group((inputs[index], axis)) for index, axis in chosen.items()}
    lengths = {inputs[index].shape[axis] for index, axis in chosen.items()}
    if len(lengths) > 1:
        problem = f"the time axes have different lengths, {' and '.join(sorted(map(str, lengths)))}"
        raise Refusal(problem, "Name only inputs of one length with --time-axis.")
    for index, value in enumerate(inputs):
        if (axis := axes.among(value, groups)) is not None and value.shape[axis] in lengths:
            chosen.setdefault(index, axis)
    return Time(evidence, dict(sorted(chosen.items())), axes, groups)


def _given(model: Model, given: dict[str | None, int]) -> dict[int, int]:
    names, chosen = [port.name for port in model.inputs], {}
    for name, axis in sorted(given.items(), key=lambda item: item[0] is not None):
        if not names or (name is not None and name not in names):
            raise Refusal(f"--time-axis names no input: {name!r}", f"The inputs are: {', '.join(names) or 'none'}.")
        index = 0 if name is None else names.index(name)
        value = model.graph.arguments[index]
        if not -value.rank <= axis < value.rank:
            problem = f"the input {names[index]!r} of shape {list(value.shape)} has no axis {axis}"
            raise Refusal(problem, "Give --time-axis one of its axes, counted from 0.")
        chosen[index] = axis % value.rank
    return chosen


def _unbounded(model: Model, chosen: dict[int, int]) -> dict[int, int]:
    found = {}
    for index, (port, value) in enumerate(zip(model.inputs, model.graph.arguments, strict=False)):
        axes = unbounded_axes(value)
        if len(axes) > 1:
            raise Refusal(
                f"the input {port.name!r} has {len(axes)} unbounded axes", "Fix all but one with --input-shape."
            )
        if axes:
            found[index] = axes[0]
    for index, axis in chosen.items():
        if found and found.get(index) != axis:
            problem = f"axis {axis} of {model.inputs[index].name!r} cannot be time while another axis is unbounded"
            raise Refusal(problem, "Fix the unbounded axis with --input-shape.")
    return found


def _candidates(graph: Graph) -> Iterator[tuple[Evidence, list[Axis]]]:
    scans = [op for op in graph.ops if op.name == "scan"]
    yield Evidence.RECURRENCE, [(sequence, 0) for op in scans for sequence in scan_parts(op, op.operands)[1]]
    images = [(op, axis) for op in graph.ops if op.name in _IMAGE_OPS for axis in (1, 2)]
    images = [(op, axis) for op, axis in images if op.operands[0].shape[axis] != 1]
    convolved = [(op, axis) for op, axis in images if definition(op).axis(op, 0, axis) is None]
    yield Evidence.CONVOLUTION, [(op.operands[0], axis) for op, axis in convolved]
    taken: defaultdict[Axis, set[int]] = defaultdict(set)
    for op in graph.ops:
        if op.name == "slice":
            for axis, (dim, size) in enumerate(zip(op.operands[0].shape, op.result.shape, strict=True)):
                if size == 1 != dim:
                    taken[op.operands[0], axis].add(op.attrs["start"][axis])
    yield Evidence.UNPACKING, [(x, axis) for (x, axis), starts in taken.items() if len(starts) == x.shape[axis]]
    yield Evidence.CONVOLUTION, [(op.operands[0], axis) for op, axis in images]  # with a kernel of 1


def _same_axes(op: Operation) -> Iterator[tuple[Axis, Axis]]:
    if op.name == "scan":
        yield from _scan_axes(op)
    elif len(op.results) == 1:
        for index, operand in enumerate(op.operands):
            for axis in range(operand.rank):
                if (target := _follow(op, index, axis)) is not None:
                    yield (operand, axis), (op.result, target)


def _follow(op: Operation, index: int, axis: int) -> int | None:
    if (target := definition(op).axis(op, index, axis)) is not None:
        return target
    if op.name in _IN_PLACE_OPS or (op.name in _IMAGE_OPS and index == 0 and axis in (1, 2)):
        return axis
    if op.name == "take" and index == 0 and (indices := op.operands[1].constant) is not None and indices.ndim:
        # Framing and resampling move forward along the axis, where a lookup jumps about.
        return axis if len(indices) > 1 and (indices[1:] >= indices[:-1]).all() else None
    if op.name == "reshape":
        # Cut into frames, or joined from them, time is the outermost part. Flattening for a dense layer ends it.
        old, new = op.operands[0].shape, op.result.shape
        starts = (i for i, dim in enumerate(new[:-1]) if dim != 1 and product(new[:i]) == product(old[:axis]))
        return next(starts, None)
    return None


def _scan_axes(op: Operation) -> Iterator[tuple[Axis, Axis]]:
    (body,), count = op.regions, op.attrs["carries"]
    carries, sequences, captures = scan_parts(op, list(zip(op.operands, body.arguments, strict=True)))
    results = list(zip(op.results, body.results, strict=True))
    loops = list(zip(body.arguments[:count], body.results[:count], strict=True))
    for outer, inner in carries + captures + results[:count] + loops:
        yield from (((outer, axis), (inner, axis)) for axis in range(inner.rank))
    stacks = [pair for pair in sequences + results[count:] if pair[0].constant is None]
    for outer, inner in stacks:
        yield (outer, 0), (stacks[0][0], 0)
        yield from (((outer, axis + 1), (inner, axis)) for axis in range(inner.rank))
