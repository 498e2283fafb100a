"""Rewrites the multi-rate operators of a solved node with periodic words, `when`, `merge` and `fby`."""

from collections.abc import Sequence
from typing import NamedTuple

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Graph, Operation, Value
from reactive.lus import Node, NodeBuilder
from reactive.lus.clocks import Calculus
from reactive.lus.words import PeriodicWord
from reactive.phases import operators as ops
from reactive.phases.constraints import Formulation
from reactive.phases.tasks import Task


class _Clock(NamedTuple):
    phase: int
    period: int


def lowered(formulation: Formulation, values: Sequence[int]) -> Graph:
    """The node's values move to the new graph."""
    return _Lowering(formulation, values).run()


class _Lowering:
    """Every clock is sampled straight from the node's, so that equal clocks are one."""

    def __init__(self, formulation: Formulation, values: Sequence[int]) -> None:
        self.formulation, self.tasks, self.values = formulation, formulation.tasks, values
        self.b = NodeBuilder()
        self.conditions: dict[_Clock, Value] = {}

    def run(self) -> Graph:
        b, node = self.b, self.tasks.node
        for op in node.graph.ops:
            with b.at(op.location):
                if op.name in (*ops.LINKS, ops.OPEN_FBY):
                    value = self.fbys(op) if op.name == ops.OPEN_FBY else self.link(op)
                    op.result.op = None
                    b.define(op.result, value)
                elif op.name == ops.CLOCK:  # only a value on that clock can be a branch of this merge
                    x = op.operands[0]
                    b.define(b.variable(x.type, ""), self.on_every_tick(x, self.clock(self.tasks.of(x))))
                elif op.name != ops.LATENCY:
                    b.graph.ops.append(op)
        graph = Graph(node.graph.arguments, b.graph.ops, node.graph.results)
        self.require_periodic(Node(node.name, graph))
        return graph

    def require_periodic(self, node: Node) -> None:
        """Under a condition, ticks would not be the ones that the solver counted."""
        clocks = Calculus().of(node).values
        expected: list[tuple[Operation | None, Value, Value | None]] = [
            (x.op, x, None) for x in self.conditions.values()
        ]
        for op in self.tasks.node.graph.ops:
            if op.name in (ops.CLOCK, ops.LATENCY):
                expected += [(op, x, self.conditions.get(self.clock(self.tasks.of(x)))) for x in op.operands]
        for user, value, condition in expected:
            if user and clocks.get(value, ()) != (((condition, True),) if condition else ()):
                problem = "clock mismatch: a value here is under a condition, so it has no period"
                raise Refusal(problem, "`merge` it first.", user.location)

    def clock(self, task: Task) -> _Clock:
        return _Clock(self.formulation.phases[task].at(self.values), task.period)

    def condition(self, clock: _Clock) -> Value:
        if clock not in self.conditions:
            self.conditions[clock] = self.b.periodic(PeriodicWord.every(clock.period, clock.phase))
            self.conditions[clock].name = f"phase_{clock.phase}_of_{clock.period}"
        return self.conditions[clock]

    def fbys(self, op: Operation) -> Value:
        first, x = op.operands
        if x in self.tasks.constants:
            x = self.sampled(x, self.clock(self.tasks.of(op.result)))
        for _ in range(self.formulation.picks[op].at(self.values)):
            x = self.b.fby(first, x, op.location.name)
        return x

    def link(self, op: Operation) -> Value:
        x, source, target = op.operands[-1], self.clock(self.tasks.source(op)), self.clock(self.tasks.of(op.result))
        lag = self.formulation.lags[op].at(self.values)
        if x in self.tasks.constants:
            x = self.sampled(x, source)
        if source.period > target.period:
            taken = _Clock(source.phase + lag, source.period)
            return self.sampled(self.held(self.later(x, source, taken), taken, op.operands[0])[0], target)
        taken = _Clock(target.phase - lag, target.period)
        return self.later(x if taken == source else self.sampled(self.on_every_tick(x, source), taken), taken, target)

    def sampled(self, x: Value, clock: _Clock) -> Value:
        return x if clock.period == 1 else self.b.when(self.condition(clock), x)

    def on_every_tick(self, x: Value, clock: _Clock) -> Value:
        return x if clock.period == 1 else self.b.merge(self.condition(clock), x, self.b.zeros(x.type))

    def later(self, x: Value, source: _Clock, target: _Clock) -> Value:
        """Reads only the memory, so that no cycle passes through it."""
        return x if source == target else self.sampled(self.held(x, source, self.b.zeros(x.type))[1], target)

    def held(self, x: Value, clock: _Clock, first: Value) -> tuple[Value, Value]:
        """On every tick: the latest value of x, and the latest before this tick."""
        b, condition = self.b, self.condition(clock)
        before = b.fby(first, name=b.location.name)
        latest = b.merge(condition, x, b.when(condition, before, False))
        b.feed(before, latest)
        return latest, before
