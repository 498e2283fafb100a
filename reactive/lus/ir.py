"""The lus dialect: Lustre's nodes and operators on the SSA core. A value is a stream, absent on some ticks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I32, Array, Graph, Operation, TensorType, Value, ancestors, types_of
from midlevel_tosa.model import Port
from midlevel_tosa.ops import Trait, define, optional, required
from midlevel_tosa.ops.control import CONDITION
from reactive.lus.ports import Pacing, StepPort
from reactive.lus.words import MAX_TICKS, PeriodicWord


@dataclass(frozen=True, eq=False)
class Node:
    """A function of streams. Its operations are equations, so an operand may be defined further down."""

    name: str
    graph: Graph

    def __str__(self) -> str:
        return f"@{self.name}"


@dataclass(frozen=True)
class Program:
    """The main node, with a port for each of its arguments and results.

    As `pacing` says, a last argument may tell whether a tick has a frame, and further results may follow the outputs:
    their masks, and then whether another tick is to follow.
    """

    main: Node
    inputs: list[StepPort]
    outputs: list[StepPort]
    pacing: Pacing = field(default_factory=Pacing)
    warnings: tuple[str, ...] = ()
    """Those of the models that it imports."""

    @staticmethod
    def of(main: Node) -> Program:
        """A program whose ports are named after the node's values."""

        def ports(values: list[Value], stem: str) -> list[StepPort]:
            return [StepPort(Port(value.name or f"{stem}{i}"), value.type) for i, value in enumerate(values)]

        return Program(main, ports(main.graph.arguments, "input"), ports(main.graph.results, "output"))

    def nodes(self) -> list[Node]:
        """The main node first, then the others in order of first use."""
        nodes, seen = [self.main], {self.main}
        for node in nodes:
            for op in node.graph.ops:
                if op.name == "lus.instance" and op.attrs["node"] not in seen:
                    seen.add(op.attrs["node"])
                    nodes.append(op.attrs["node"])
        return nodes


def instance_parts(op: Operation) -> tuple[list[Value], Value | None]:
    """An instance's arguments, and its restart condition."""
    return (op.operands[:-1], op.operands[-1]) if op.attrs["restart"] else (op.operands, None)


def _instance_type(op: Operation) -> list[TensorType]:
    """Runs `node` with a state of its own. On a tick where the restart condition is true, it first starts afresh."""
    node, (arguments, restart) = op.attrs["node"], instance_parts(op)
    expected = types_of(node.graph.arguments)
    require(types_of(arguments) == expected, f"the node {node.name} takes ({', '.join(map(str, expected))})")
    require(restart is None or restart.type == CONDITION, "a restart condition is one boolean")
    return types_of(node.graph.results)


def _fby_type(op: Operation) -> list[TensorType]:
    """The first operand on the first tick of its clock; then what the second was on the tick before."""
    first, then = op.operands
    require(first.type == then.type, f"fby cannot follow {first.type} by {then.type}")
    return [first.type]


def _when_type(op: Operation) -> list[TensorType]:
    """The second operand on the ticks where the first equals `on`. Absent on the others."""
    require(op.operands[0].type == CONDITION, "when takes one boolean as its condition")
    return [op.operands[1].type]


def _merge_type(op: Operation) -> list[TensorType]:
    """Interleaves a stream that exists when the condition is true with one that exists when it is false."""
    condition, chosen, other = op.operands
    require(condition.type == CONDITION and chosen.type == other.type, "merge takes a condition and two equal types")
    return [chosen.type]


def _history_type(op: Operation) -> list[TensorType]:
    """A delay line. On every tick: the latest elements, oldest first, with `initial` standing for those before any.

    The operands are a chunk of elements along axis 0, then three booleans of every tick. `turns` moves the line on by
    a chunk. The chunk exists when `live`, which implies `turns`; on other turns `fill` goes in, or without one,
    something unspecified. `restart` first brings `initial` back. If not `ordered`, the line is seen as it is stored:
    chunk k in place k, modulo its length.
    """
    (chunk, *conditions), initial = op.operands, op.attrs["initial"]
    require(all(condition.type == CONDITION for condition in conditions), "a delay line's conditions are booleans")
    type = TensorType(initial.dtype, initial.shape)
    require(
        chunk.type.with_dim(0, len(initial)) == type and len(initial) % chunk.type.static_shape[0] == 0,
        "a chunk must fit",
    )
    return [type]


def _counter_type(op: Operation) -> list[TensorType]:
    """Counts its clock's ticks from 0. After `lead + period - 1` comes `lead`, so it never overflows."""
    lead, period = op.attrs["lead"], op.attrs["period"]
    require(lead >= 0 and period > 0 and lead + period <= MAX_TICKS, "a counter's range must fit in an int32")
    return [TensorType(I32, ())]


define("lus.instance", _instance_type, attrs={"node": required(Node), "restart": optional(bool, False)})
define("lus.fby", _fby_type, traits={Trait.MEMORY})
define("lus.when", _when_type, attrs={"on": optional(bool, True)}, traits={Trait.SAMPLES})
# The normal form notes the merge's clock and the number of its condition.
define(
    "lus.merge",
    _merge_type,
    attrs={"ticks": optional(tuple, ()), "condition": optional(int | None, None)},
    traits={Trait.SAMPLES},
)
define(
    "lus.history",
    _history_type,
    attrs={
        "initial": required(np.ndarray),
        "fill": optional(int | float | None, None),
        "ordered": optional(bool, True),
    },
    traits={Trait.MEMORY, Trait.SAMPLES},
)
define("lus.counter", _counter_type, attrs={"period": required(int), "lead": optional(int, 0)}, traits={Trait.MEMORY})
# One bit of its word on each tick of its clock.
define("lus.periodic", lambda op: [CONDITION], attrs={"word": required(PeriodicWord)}, traits={Trait.MEMORY})
define("lus.copy", lambda op: [op.operands[0].type])  # the equation of a variable


class NodeBuilder(Builder):
    """Builds one node. Tensor operations work as in any graph."""

    def __init__(self) -> None:
        super().__init__()
        self._samples: dict[tuple[Value, Value, bool], Value] = {}
        self._variables: list[Value] = []

    def variable(self, type: TensorType, name: str) -> Value:
        """A value that can be used before `define` gives its equation."""
        self._variables.append(Value(type, name=name))
        return self._variables[-1]

    def define(self, variable: Value, value: Value) -> None:
        with self.at(self.location):
            require(variable.op is None, f"{variable.name} is defined twice")
            require(variable.type == value.type, f"{variable.name} is {variable.type}, not {value.type}")
        variable.op = Operation("lus.copy", [value], location=self.location, results=[variable])
        self.graph.ops.append(variable.op)

    def fby(self, first: Value, then: Value | None = None, name: str = "") -> Value:
        """Without `then`, it keeps its first value, unless `feed` gives the second operand later."""
        result = self.op("lus.fby", first, first)
        result.name = name
        self.feed(result, then or result)
        return result

    def feed(self, fby: Value, then: Value) -> None:
        assert fby.op and fby.op.name == "lus.fby"
        fby.op.operands[1] = then
        _fby_type(fby.op)

    def when(self, condition: Value, x: Value, on: bool = True) -> Value:
        key = (condition, x, on)
        if key not in self._samples:
            self._samples[key] = self.op("lus.when", condition, x, on=on)
        return self._samples[key]

    def merge(self, condition: Value, chosen: Value, other: Value) -> Value:
        return self.op("lus.merge", condition, chosen, other)

    def history(
        self,
        chunk: Value,
        initial: Array,
        turns: Value | None = None,
        live: Value | None = None,
        restart: Value | None = None,
        fill: float | None = None,
        ordered: bool = True,
    ) -> Value:
        conditions = [turns or self.const(True), live or self.const(True), restart or self.const(False)]
        return self.op("lus.history", chunk, *conditions, initial=initial, fill=fill, ordered=ordered)

    def periodic(self, word: PeriodicWord) -> Value:
        return self.op("lus.periodic", word=word)

    def counter(self, period: int, lead: int = 0) -> Value:
        return self.op("lus.counter", period=period, lead=lead)

    def instance(self, node: Node, arguments: Sequence[Value], restart: Value | None = None) -> list[Value]:
        operands = [*arguments, restart] if restart else arguments
        return self.build("lus.instance", operands, {"node": node, "restart": restart is not None})

    def finish(self, results: Sequence[Value]) -> Graph:
        """Keeps what the results need, and every variable's equation, so that an unused one is checked too."""
        for variable in self._variables:
            require(variable.op, f"{variable.name} has no equation")
        needed = ancestors([*results, *self._variables])
        ops = [op for op in self.graph.ops if not op.results or needed.intersection(op.results)]
        return Graph(list(self.graph.arguments), ops, list(results))

    def node(self, name: str, results: Sequence[Value]) -> Node:
        return Node(name, self.finish(results))
