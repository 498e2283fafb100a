"""The step/reset form of a reactive program: what scheduling produces and code generation consumes."""

from dataclasses import dataclass, field
from typing import TypeAlias

from midlevel_tosa.errors import require
from midlevel_tosa.ir import Array, Graph, Operation, TensorType, Value
from midlevel_tosa.model import Port
from midlevel_tosa.ops import define
from midlevel_tosa.ops.control import CONDITION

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


@dataclass(frozen=True)
class StepPort:
    """An input or output as one step sees it. An output comes on the ticks first_tick + n * period, counted from 1.

    A period of 0 says that its ticks follow no such rule, as when a program's data decide them.
    """

    port: Port
    type: TensorType
    time_axis: int | None = None
    period: int = 1
    first_tick: int = 1


@dataclass(frozen=True)
class Pacing:
    """How the calls of `step` and `flush` turn into ticks. By default a step is one tick, and a flush is none.

    The outputs of one call's ticks are put end to end along their time axes.
    """

    frames: int = 1
    """A step runs one tick for each of this many frames along its inputs' time axes."""
    drains: bool = False
    """Whether a tick can ask for another to follow at once. That one brings no new frame."""
    flushes: bool = False
    """Whether a flush runs ticks, until one gives an output or asks for no more. Then a tick takes one more argument,
    which says whether it has a frame."""
    masked: tuple[int, ...] = ()
    """The outputs that come with a boolean for each of their frames, which says whether it exists."""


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


define("step.load", _load_type)
define("step.store", _store_type)
define("step.merge", _merge_type)
define("step.push", _push_type)
define("step.output", lambda op: [])  # gives its operand as output `index`; a second says which frames of it exist
define("step.again", lambda op: [])  # asks for another tick if its operand is true
