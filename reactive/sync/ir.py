"""Reactive functions and their operations. What lasts from tick to tick is an argument of a block."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from midlevel_tosa.errors import require
from midlevel_tosa.ir import BOOL, Graph, Operation, TensorType, Value, types_of
from midlevel_tosa.ops import define, required
from midlevel_tosa.ops.control import CONDITION
from reactive.machine import Guard, Slot

TOKEN = TensorType(BOOL, (0,))
WRITES = ("sync.assign", "sync.push")
FREE = ("const", "sync.undef", "sync.read", "sync.input")
"""These only name a value, and become no code."""


@dataclass(frozen=True, eq=False)
class Block:
    """One tick. Its graph ends with `sync.tick` and `sync.sync`, and gives the next block's arguments.

    An operation whose guard fails does not run. It gives `undef`, or if it is one of `WRITES`, its first operand.
    """

    graph: Graph
    guards: dict[Operation, Guard]
    carried: dict[Slot, Value]
    """The arguments, by the variable that each is a version of."""
    leaving: dict[Slot, Value]
    """The versions that go through the tick."""

    @staticmethod
    def of(
        carried: dict[Slot, Value], ops: list[Operation], guards: dict[Operation, Guard], leaving: dict[Slot, Value]
    ) -> Block:
        tick = operation("sync.tick", [], [TOKEN])
        sync = operation("sync.sync", [tick.result, *leaving.values()], types_of(leaving.values()))
        for slot, result in zip(leaving, sync.results, strict=True):
            result.name = slot.name
        return Block(Graph(list(carried.values()), [*ops, tick, sync], sync.results), guards, carried, leaving)

    @property
    def body(self) -> list[Operation]:
        """What comes before the tick."""
        return self.graph.ops[:-2]

    def guard(self, op: Operation) -> Guard:
        return self.guards.get(op, ())

    def needs(self, op: Operation) -> list[Value]:
        return [*op.operands, *(condition for condition, _ in self.guard(op))]


@dataclass(frozen=True, eq=False)
class Func:
    """Runs its blocks in turn, and after the last goes back to block `loop`. The first gets the initial values."""

    name: str
    inputs: list[Value]
    outputs: list[TensorType]
    blocks: list[Block]
    loop: int = 0

    def after(self, block: int) -> int:
        return block + 1 if block + 1 < len(self.blocks) else self.loop

    def ops(self) -> Iterator[Operation]:
        return (op for block in self.blocks for op in block.body)

    def variables(self) -> list[Slot]:
        return list(dict.fromkeys(op.attrs["variable"] for op in self.ops() if "variable" in op.attrs))

    def instances(self) -> list[Instance]:
        return list(dict.fromkeys(op.attrs["instance"] for op in self.ops() if op.name == "sync.inst"))

    def funcs(self) -> list[Func]:
        """This one first, then all that it instantiates, however deeply."""
        return list(dict.fromkeys([self, *(func for inner in self.instances() for func in inner.func.funcs())]))


@dataclass(frozen=True, eq=False)
class Instance:
    """A function with variables and a program counter of its own. Several blocks may resume the same one."""

    number: int
    func: Func


def operation(name: str, operands: list[Value], types: list[TensorType], **attrs: object) -> Operation:
    op = Operation(name, operands, attrs)
    op.results = [Value(type, op) for type in types]
    return op


def _inst_type(op: Operation) -> list[TensorType]:
    """Resumes `instance` until its next tick. With `restart`, a last operand that is true first starts it afresh."""
    func = op.attrs["instance"].func
    expected = types_of(func.inputs) + [CONDITION] * op.attrs["restart"]
    require(types_of(op.operands) == expected, f"{func.name} takes other types")
    return list(func.outputs)


def _version_type(op: Operation) -> list[TensorType]:
    require(op.operands[0].type == op.attrs["variable"].type, "a variable keeps its type")
    return [op.operands[0].type]


_INDEX, _TYPE, _VARIABLE = {"index": required(int)}, {"type": required(TensorType)}, {"variable": required(Slot)}
define("sync.input", lambda op: [op.attrs["type"]], attrs=_INDEX | _TYPE)  # this tick's value of an input
define("sync.output", lambda op: [], attrs=_INDEX)  # as step.output
define("sync.again", lambda op: [])  # as step.again
define("sync.tick", lambda op: [TOKEN])  # gives control back until the next tick
define("sync.sync", lambda op: types_of(op.operands[1:]))  # the same values, after the tick of the first operand
define("sync.inst", _inst_type, attrs={"instance": required(Instance), "restart": required(bool)})
define("sync.undef", lambda op: [op.attrs["type"]], attrs=_TYPE)  # an absent value, which nothing may compute with
define("sync.merge", lambda op: [op.operands[1].type])  # as step.merge
# The versions of one variable never overlap in time, so that all of them can share its memory.
define("sync.read", _version_type, attrs=_VARIABLE)  # a version's contents, which outlive it
define("sync.assign", _version_type, attrs=_VARIABLE)  # the next version: the second operand
define("sync.push", _version_type, attrs=_VARIABLE)  # the next: the second written in along axis 0, at the third
