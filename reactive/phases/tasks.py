"""Splits a node into tasks, whose values share a period and a phase, and infers the periods."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise
from typing import TypeAlias

from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import Graph, Operation, Value
from reactive.lus import Node, instance_parts
from reactive.lus.clocks import constants_of
from reactive.phases import operators as ops

Costing: TypeAlias = Callable[[Node], int]
"""What the busiest tick of a node takes."""


@dataclass(eq=False)
class Task:
    """Values that ordinary operators tie together. Some may be on clocks sampled from the task's."""

    values: list[Value] = field(default_factory=list)
    period: int = 0
    reasons: list[tuple[Location, str]] = field(default_factory=list)
    """What gives it its period."""

    @property
    def names(self) -> list[str]:
        return [value.name for value in self.values if ops.is_variable(value) and value.name]


class Tasks:
    def __init__(self, node: Node) -> None:
        self.node, self.constants = node, constants_of(node)
        graph = node.graph
        self.links = [op for op in graph.ops if op.name in ops.LINKS]
        self._leaders: dict[Hashable, Hashable] = {}
        self._tasks: dict[Hashable, Task] = {}
        for group in (graph.arguments, *map(self._tied, graph.ops)):
            for a, b in pairwise(group):
                self._leaders[self._leader(a)] = self._leader(b)
        for value in (*graph.arguments, *(result for op in graph.ops for result in op.results)):
            if value not in self.constants:
                self.of(value).values.append(value)
        for op in graph.ops:
            if op.name in (ops.CLOCK, ops.LATENCY) and (fixed := [x for x in op.operands if x in self.constants]):
                problem = f"{fixed[0].name} is a constant, which has no clock of its own"
                raise Refusal(problem, "Sample it, as in `1 when? 8`, or leave it out here.", op.location)
        self._ends = {link: (self.source(link), self.of(link.result)) for link in self.links}
        self.all = list(self._tasks.values())
        self._infer_periods()
        self._require_harmonic()

    def of(self, value: Hashable) -> Task:
        return self._tasks.setdefault(self._leader(value), Task())

    def source(self, link: Operation) -> Task:
        """Each use of a constant has a clock of its own."""
        return self.of(link if link.operands[-1] in self.constants else link.operands[-1])

    def alone(self, task: Task) -> Node:
        """The task's equations as a node, with what crosses its border as ports."""
        graph, known = self.node.graph, self.constants.union(task.values)
        inside = [
            replace(op, name="lus.fby", attrs={}) if op.name == ops.OPEN_FBY else op
            for op in graph.ops
            if op.name not in ops.LINKS and op.results and op.results[0] in known
        ]
        made = {result for op in inside for result in op.results}
        used = dict.fromkeys([*task.values, *(operand for op in inside for operand in op.operands)])
        leaving = dict.fromkeys([*graph.results, *(link.operands[-1] for link in self.links)])
        results = [value for value in leaving if value in known and value not in self.constants]
        return Node(self.node.name, Graph([value for value in used if value not in made], inside, results))

    def _tied(self, op: Operation) -> list[Value]:
        if op.name in (*ops.LINKS, ops.LATENCY):
            return []
        operands = instance_parts(op)[0] if op.name == "lus.instance" else op.operands  # a restart is on any clock
        return [value for value in (*operands, *op.results) if value not in self.constants]

    def _leader(self, item: Hashable) -> Hashable:
        while (parent := self._leaders.setdefault(item, item)) is not item:
            self._leaders[item] = self._leaders[parent]
            item = parent
        return item

    def _infer_periods(self) -> None:
        graph = self.node.graph
        for argument in graph.arguments[:1]:
            self._spread(self.of(argument), 1, [])
        for op in graph.ops:
            if op.name == ops.CLOCK:
                period, variable = op.attrs["period"], op.operands[0]
                self._spread(self.of(variable), period, [(op.location, f"{variable.name} has the period {period}")])
        for task in self.all:
            if not task.period:  # nothing ties it to the inputs, so it is as fast as can be
                self._spread(task, math.lcm(*(ratio.denominator for ratio in self._ratios(task).values())), [])

    def _neighbours(self, task: Task) -> list[tuple[Operation, Task, Fraction]]:
        after = [(link, end, ops.slowdown(link)) for link, (start, end) in self._ends.items() if start is task]
        return after + [(x, start, 1 / ops.slowdown(x)) for x, (start, end) in self._ends.items() if end is task]

    def _ratios(self, first: Task) -> dict[Task, Fraction]:
        ratios, found = {first: Fraction(1)}, [first]
        for task in found:
            for _, other, factor in self._neighbours(task):
                if other not in ratios:
                    ratios[other] = ratios[task] * factor
                    found.append(other)
        return ratios

    def _spread(self, first: Task, period: int, reasons: list[tuple[Location, str]]) -> None:
        pending, seen = [(first, Fraction(period), reasons)], set()
        for task, wanted, why in pending:
            if wanted.denominator != 1 or task.period not in (0, wanted):
                name = task.names[0] if task.names else "a value"
                has = f"both {task.period} and {wanted}" if task.period else f"{wanted} of a tick"
                what = f"clock mismatch: the period of {name} would be {has}, given that inputs have the period 1"
                remedy = "Slow the faster side with `when?`, or speed up the slower with `current?`."
                raise ops.Conflict(what, task.reasons + why, remedy)
            if task in seen:
                continue
            seen.add(task)
            if not task.period:
                task.period, task.reasons = int(wanted), why
            for link, other, factor in self._neighbours(task):
                ratio = ops.slowdown(link)
                effect = "keeps the period" if ratio == 1 else f"multiplies the period by {ratio}"
                pending.append((other, wanted * factor, [*why, (link.location, f"`{ops.spelling(link)}` {effect}")]))

    def _require_harmonic(self) -> None:
        by_period = sorted(self.all, key=lambda task: task.period)
        for faster, slower in pairwise(by_period):
            if slower.period % faster.period:
                what = f"the periods {faster.period} and {slower.period} are not harmonic"
                raise ops.Conflict(what, faster.reasons + slower.reasons, "Make each period divide the longer ones.")
        if by_period[-1].period > ops.MAX_PERIOD:
            what = f"the period {by_period[-1].period} is over the limit of {ops.MAX_PERIOD}"
            raise ops.Conflict(what, by_period[-1].reasons, "Run so slow a task under `when` and a periodic word.")
