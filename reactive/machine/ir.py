"""The step/reset form of a reactive program: what scheduling produces and code generation consumes."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from midlevel_tosa.errors import require
from midlevel_tosa.ir import Array, Graph, Operation, TensorType, Value
from midlevel_tosa.ops import define, required
from midlevel_tosa.ops.control import CONDITION
from reactive.lus import Pacing, StepPort

Guard: TypeAlias = tuple[tuple[Value, bool], ...]
"""Scalar booleans and the value that each must have, outermost first. Each is computed under those before it."""


@dataclass(frozen=True, eq=False)
class Slot:
    """A named piece of state. `reset` gives it its initial contents."""

    name: str
    initial: Array

    @property
    def type(self) -> TensorType:
        return TensorType(self.initial.dtype, self.initial.shape)

    def __str__(self) -> str:
        return f"@{self.name}"


@dataclass
class Machine:
    """One tick runs the operations of `step` in order, each only if its guard holds.

    The graph's arguments are the inputs, and it has no results: `step.output` and `step.store` are its effects. All
    shapes are static. An operation uses only values that were computed on this tick. Constants have no guard.
    """

    step: Graph
    inputs: list[StepPort]
    outputs: list[StepPort]
    slots: list[Slot] = field(default_factory=list)
    guards: dict[Operation, Guard] = field(default_factory=dict)
    pacing: Pacing = field(default_factory=Pacing)

    def guard(self, op: Operation) -> Guard:
        return self.guards.get(op, ())


def _load_type(op: Operation) -> list[TensorType]:
    """What `slot` holds at this point. A later store does not change the value."""
    return [op.attrs["slot"].type]


def _store_type(op: Operation) -> list[TensorType]:
    require(op.operands[0].type == op.attrs["slot"].type, "a slot keeps its type")
    return []


def _push_type(op: Operation) -> list[TensorType]:
    """Writes the first operand into `slot`, along axis 0 from the position in the second."""
    chunk, slot = op.operands[0].type, op.attrs["slot"].type
    require(chunk.with_dim(0, slot.shape[0]) == slot, "a ring keeps its type")
    return []


def _merge_type(op: Operation) -> list[TensorType]:
    """The second operand if the first is true, else the third. The one not chosen need not have been computed."""
    condition, chosen, other = op.operands
    require(condition.type == CONDITION and chosen.type == other.type, "merge takes a condition and two equal types")
    return [chosen.type]


def _line_type(op: Operation) -> list[TensorType]:
    """A whole `lus.history`, for a driver that keeps it in a way of its own. It has the same operands."""
    return [TensorType(op.attrs["initial"].dtype, op.attrs["initial"].shape)]


def line_guards(op: Operation) -> list[Guard]:
    """When a `step.line` turns, when it has a chunk, and if it ever does, when it restarts."""
    conditions = op.operands[1 : 3 + (op.operands[3].constant is None)]
    return [((condition, True),) if condition.constant is None else () for condition in conditions]


define(
    "step.line",
    _line_type,
    attrs={
        "initial": required(np.ndarray),
        "fill": required(int | float),
        "name": required(str),
        "number": required(int),
        "ticks": required(tuple),
    },
)
define("step.load", _load_type, attrs={"slot": required(Slot)})
define("step.store", _store_type, attrs={"slot": required(Slot)})
define("step.merge", _merge_type)
define("step.push", _push_type, attrs={"slot": required(Slot)})
# Gives its operand as an output. A second operand says which of its frames exist.
define("step.output", lambda op: [], attrs={"index": required(int)})
define("step.again", lambda op: [])  # asks for another tick if its operand is true
