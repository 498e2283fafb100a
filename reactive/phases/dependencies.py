"""What each value of a node reads: within a tick, for causality, and across ticks, for latency."""

from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TypeAlias

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Operation, Value
from reactive.lus import Node
from reactive.lus.inlining import flatten
from reactive.phases import operators as ops

Route: TypeAlias = tuple[Operation, ...]
"""The operators that may hold a value back on its way, the last one first."""

_HOLDING = (*ops.LINKS, ops.OPEN_FBY, "lus.fby")


class Dependencies:
    def __init__(self, node: Node) -> None:
        self._called: dict[Node, list[list[int]]] = {}
        self._needs = {result: self._needed(op, i) for op in node.graph.ops for i, result in enumerate(op.results)}

    def cycle(self, holds: Callable[[Operation], bool]) -> tuple[list[Value], list[Operation]] | None:
        """Values that each need the next within a tick, and the operators that could break this by holding one."""
        needs = {value: list(needed) for value, needed in self._needs.items()}
        for value, needed in needs.items():
            if (op := value.made_by(*ops.LINKS, ops.OPEN_FBY)) and not holds(op):
                needed.append(op.operands[-1])
        try:
            TopologicalSorter(needs).prepare()
        except CycleError as error:
            cycle: list[Value] = error.args[1][::-1]
            steps = pairwise(cycle)
            return cycle[:-1], [value.op for value, need in steps if value.op and need not in self._needs[value]]
        return None

    def _needed(self, op: Operation, result: int) -> list[Value]:
        """Whatever the solver chooses."""
        if op.name in _HOLDING:
            return op.operands[:-1]
        if op.name != "lus.instance":
            return op.operands
        if (node := op.attrs["node"]) not in self._called:
            self._called[node] = list(_read_at_once(node))
        return [op.operands[index] for index in self._called[node][result]] + op.operands[len(node.graph.arguments) :]


def _read_at_once(node: Node) -> Iterator[list[int]]:
    """For each result, the arguments that it needs on the same tick."""
    flat = flatten(node)
    needs = {result: equation.needs() for equation in flat.equations for result in equation.op.results}
    for result, _ in flat.results:
        seen, stack = {result}, [result]
        while stack:
            fresh = set(needs.get(stack.pop(), ())) - seen
            seen |= fresh
            stack += fresh
        yield [index for index, argument in enumerate(flat.arguments) if argument in seen]


def routes(source: Value, reader: Value, bound: Operation) -> list[Route]:
    """Each way in which the equation of `reader` reads the variable `source`."""
    known: dict[Value, list[Route]] = {}

    def into(value: Value) -> list[Route]:
        if ops.is_variable(value) or not (op := value.op):
            return [()] * (value is source)
        if value not in known:
            known[value] = []  # `condact` has a cycle without a variable
            found = [route for operand in op.operands[:-1] for route in into(operand)]
            for operand in op.operands[-1:]:
                found += [(op, *route) if op.name in _HOLDING else route for route in into(operand)]
            if found and op.name in ("lus.when", "lus.merge"):
                problem = f"{reader.name} reads {source.name} under a condition, so its latency has no bound"
                raise Refusal(problem, "Change rates with `when?` and `current?` on this chain.", bound.location)
            known[value] = list(dict.fromkeys(found))
        return known[value]

    if found := into(reader.op.operands[0]) if reader.op else []:
        return found
    problem = f"{reader.name} has no equation that reads {source.name}"
    raise Refusal(problem, "Name every variable of the chain, from its start to its end.", bound.location)
