"""Chooses the axis along which time runs, in a model's inputs and in all that is computed from them.

`axis_clues` notes what the model does along each axis, and each axis of each input gets the best `Evidence` that its
clues amount to. For a spectrogram [1, 49, 40] that goes through a 2-D convolution and then an LSTM along axis 1, that
axis is CAUSAL and axis 2 only MIXING, so axis 1 is time. Axes that tie are kept as rivals, for a warning.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial

from midlevel_tosa.dims import Length
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Value
from midlevel_tosa.model import Model, port_index
from reactive.streaming.detection.axes import Axes, Axis
from reactive.streaming.detection.axis_clues import CAUSAL, Clue, clues_of, is_normalized_along

_RECURRENT = {Clue.FORWARD, Clue.BACKWARD}


class Evidence(IntEnum):
    """Why an axis is taken for time, the strongest first."""

    GIVEN = 0
    UNBOUNDED = 1
    FREE_IN_THE_FILE = 2
    CAUSAL = 3
    BESIDE_BACKWARD = 4
    RECURRENCE = 5
    MIXING = 6
    UNPACKING = 7
    IMAGE = 8


@dataclass(frozen=True)
class Time:
    evidence: Evidence
    inputs: dict[int, int]
    """The time axis of each input that has one, by the input's position."""
    axes: Axes
    groups: set[Axis]
    is_recurrent: bool = False
    """Whether a recurrence runs along it. Known only where the axis was detected among fixed ones."""
    rivals: dict[int, list[int]] = field(default_factory=dict)
    """By input, the other axes that have evidence of the same kind."""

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
    return _detected(model, axes)


def _detected(model: Model, axes: Axes) -> Time | None:
    inputs, clues = model.graph.arguments, clues_of(model.graph, axes)

    def along(index: int, axis: int) -> set[Clue]:
        return clues[axes.group((inputs[index], axis))]

    def doubts(index: int, axis: int) -> tuple[bool, int]:
        """Among causal axes, one that never looks ahead goes first, and then the one with more kinds of clue."""
        found, group = along(index, axis), axes.group((inputs[index], axis))
        return Clue.LOOKS_AHEAD in found or is_normalized_along(model.graph, axes, group), -len(found & CAUSAL)

    if not (ranks := _ranks(model, axes, along)):
        return None
    best, tied = min(ranks.values()), dict[int, list[int]]()
    for index, axis in (key for key, evidence in ranks.items() if evidence == best):
        tied.setdefault(index, []).append(axis)
    for index, rivals in tied.items():
        if best == Evidence.CAUSAL and len(rivals) > 1:
            rivals.sort(key=partial(doubts, index))
    first, (axis, *others) = next(iter(tied.items()))
    length, group = inputs[first].shape[axis], axes.group((inputs[first], axis))
    # Another input follows the first where the two are joined, whatever it would have chosen alone.
    apart = {i: own[0] for i, own in tied.items() if not axes.count(inputs[i], group)}
    chosen = {first: axis} | {i: own for i, own in apart.items() if inputs[i].shape[own] == length}
    return replace(
        _spread(best, inputs[: len(model.inputs)], chosen, axes),
        is_recurrent=bool(along(first, axis) & _RECURRENT),
        rivals={first: sorted(others)} if others else {},
    )


def _ranks(model: Model, axes: Axes, along: Callable[[int, int], set[Clue]]) -> dict[tuple[int, int], Evidence]:
    """The evidence for each input and axis that has any."""
    ranks, free = {}, []
    for index, (port, value) in enumerate(zip(model.inputs, model.graph.arguments, strict=False)):
        long = [axis for axis, dim in enumerate(value.shape) if dim != 1]
        recurrent = [axis for axis in long if along(index, axis) & _RECURRENT]
        for axis in (axis for axis in long if axes.count(value, axes.group((value, axis))) == 1):
            found = along(index, axis)
            # A recurrence on [batch, time, features] or [time, batch, features] keeps the batch apart too.
            if recurrent and 0 in (axis, *recurrent) and found <= {Clue.BESIDE_BACKWARD}:
                continue
            if evidence := _evidence(found):
                ranks[index, axis] = evidence
            if axis == model.free_axes.get(port.name):
                free.append((index, axis))
    # Beside a causal input, another one of free length is a memory to attend to, or the like.
    causal = {index for (index, _), evidence in ranks.items() if evidence == Evidence.CAUSAL}
    return ranks | {key: Evidence.FREE_IN_THE_FILE for key in free if not causal or key[0] in causal}


def _evidence(clues: set[Clue]) -> Evidence | None:
    if clues & CAUSAL and not clues & {Clue.BACKWARD, Clue.FEATURES}:
        return Evidence.CAUSAL
    if Clue.BESIDE_BACKWARD in clues and Clue.BACKWARD not in clues:
        return Evidence.BESIDE_BACKWARD
    if Clue.FORWARD in clues or (Clue.BACKWARD in clues and Clue.FEATURES not in clues):
        return Evidence.RECURRENCE
    weaker = {Clue.MIXED: Evidence.MIXING, Clue.UNPACKED: Evidence.UNPACKING, Clue.IMAGE: Evidence.IMAGE}
    return next((evidence for clue, evidence in weaker.items() if clue in clues), None)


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
    names, chosen = [port.label for port in model.inputs], {}
    for name, axis in sorted(given.items(), key=lambda item: item[0] is not None):
        index = 0 if name is None and names else port_index(model.inputs, name or "")
        if index is None:
            raise Refusal(f"--time-axis names no input: {name!r}", f"The inputs are: {', '.join(names) or 'none'}.")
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
