"""The clock calculus: on which ticks each value of a node exists.

    c                    1   0   1   1      on the base clock, which is every tick of the node
    x                    x0  x1  x2  x3     the same
    y = x when c         x0      x2  x3     on the clock `when c`
    merge c y 0          x0  0   x2  x3     on the base clock again

An operator needs its operands on one clock, so `x + y` is refused. Clocks are inferred by unification, as types are.
Two are the same only if the same conditions sample them: what those hold is never looked at.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import definition
from reactive.lus.ir import Node, instance_parts

Clock: TypeAlias = tuple[tuple[Value, bool], ...]
"""Conditions and the value that each must have, outermost first. The base clock is ()."""


class ClockError(Refusal):
    pass


@dataclass(frozen=True)
class Clocks:
    """Relative to the node's base clock. Constants are not listed: each use takes the clock of its context."""

    values: dict[Value, Clock]
    instances: dict[Operation, Clock]


@dataclass(eq=False)
class _Term:
    """A clock in the making: `parent` sampled by `step`, or unknown, or the same as `link`."""

    parent: _Term | None = None
    step: tuple[Value, bool] | None = None
    link: _Term | None = None

    def root(self) -> _Term:
        root = self
        while root.link:
            root = root.link
        term = self
        while term.link:
            term.link, term = root, term.link
        return root

    def chain(self) -> list[_Term]:
        """This clock and those that it is sampled from, the fastest last."""
        terms = [self.root()]
        while parent := terms[-1].parent:
            terms.append(parent.root())
        return terms

    def clock(self) -> Clock:
        """What is still unknown is the base clock."""
        return tuple(term.step for term in reversed(self.chain()) if term.step)


class Calculus:
    """Infers each node once. All of a node's arguments are on its base clock."""

    def __init__(self) -> None:
        self._known: dict[Node, Clocks] = {}

    def of(self, node: Node) -> Clocks:
        if node not in self._known:
            self._known[node] = _Inference(self, node).solve()
        return self._known[node]


class _Inference:
    def __init__(self, calculus: Calculus, node: Node) -> None:
        self.calculus, self.graph, self.base = calculus, node.graph, _Term()
        self.terms = dict.fromkeys(node.graph.arguments, self.base)
        self.instances: dict[Operation, _Term] = {}
        constants = constants_of(node)
        self.terms.update((value, _Term()) for op in node.graph.ops for value in op.results if value not in constants)

    def solve(self) -> Clocks:
        for op in self.graph.ops:
            if op.name == "lus.instance":
                self.instance(op)
            elif op.name == "lus.when":
                clock = _Term()
                self.expect(op, op.operands, clock)
                self.expect(op, op.results, _Term(clock, (_original(op.operands[0]), op.attrs["on"])))
            elif op.name == "lus.merge":
                clock, (condition, chosen, other) = _Term(), op.operands
                self.expect(op, [condition, op.result], clock)
                self.expect(op, [chosen], _Term(clock, (_original(condition), True)))
                self.expect(op, [other], _Term(clock, (_original(condition), False)))
            elif op.name == "lus.history":
                clock, (chunk, _, live, _) = _Term(), op.operands
                self.expect(op, op.operands[1:] + op.results, clock)
                self.expect(op, [chunk], clock if live.constant is not None else _Term(clock, (_original(live), True)))
            else:
                self.expect(op, op.operands + op.results, _Term())
        values = {value: term.clock() for value, term in self.terms.items()}
        return Clocks(values, {op: term.clock() for op, term in self.instances.items()})

    def instance(self, op: Operation) -> None:
        """The restart condition may be on any clock."""
        node, (arguments, _) = op.attrs["node"], instance_parts(op)
        base = self.instances[op] = _Term()
        self.expect(op, arguments, base)
        ports = zip(node.graph.results + node.graph.arguments, op.results + arguments, strict=True)
        outside = {_original(inner): _original(outer) for inner, outer in ports}
        for inner, result in zip(node.graph.results, op.results, strict=True):
            clock = base
            for condition, on in self.calculus.of(node).values.get(inner, ()):
                if condition not in outside:
                    problem = f"the clock of a result of {node.name} depends on its local {_name(condition)}"
                    raise ClockError(problem, "Return that condition too.", op.location)
                clock = _Term(clock, (outside[condition], on))
            self.expect(op, [result], clock)

    def expect(self, op: Operation, values: list[Value], clock: _Term) -> None:
        for value in values:
            if value in self.terms and not self.unify(self.terms[value], clock):
                found, wanted = _text(self.terms[value].clock()), _text(clock.clock())
                problem = f"clock mismatch: {_name(value)} is on {found}, where {wanted} is needed"
                raise ClockError(problem, "Sample the faster one with `when`, or `merge` the slower.", op.location)

    def unify(self, a: _Term, b: _Term) -> bool:
        while (a := a.root()) is not (b := b.root()):
            for unknown, other in ((a, b), (b, a)):
                if unknown.parent is None and unknown is not self.base:
                    if unknown in other.chain():
                        return False
                    unknown.link = other
                    return True
            if a.parent is None or b.parent is None or a.step != b.step:
                return False
            a, b = a.parent, b.parent
        return True


def constants_of(node: Node) -> set[Value]:
    """Values that are computed from constants alone, without memory."""
    constants: set[Value] = set()
    pure, count = [op for op in node.graph.ops if definition(op).evaluate or op.name == "lus.copy"], -1
    while count < len(constants):  # equations come in any order
        count = len(constants)
        for op in pure:
            if constants.issuperset(op.operands):
                constants.update(op.results)
    return constants


def _original(condition: Value) -> Value:
    """Two names for one condition give the same clock."""
    seen = set()
    while (op := condition.made_by("lus.copy", "lus.instance")) and condition not in seen:
        seen.add(condition)
        if op.name == "lus.copy":
            condition = op.operands[0]
            continue
        graph = op.attrs["node"].graph  # a node may hand back an argument, or one result twice
        inner = _original(graph.results[op.results.index(condition)])
        ports = zip(graph.arguments + graph.results, instance_parts(op)[0] + op.results, strict=True)
        condition = next(outer for port, outer in ports if _original(port) is inner)
    return condition


def _name(value: Value) -> str:
    return value.name or f"the result of {value.op.name.removeprefix('lus.') if value.op else 'an input'}"


def _text(clock: Clock) -> str:
    steps = [f"when {'' if on else 'not '}{_name(condition)}" for condition, on in clock]
    return f"the clock `{' '.join(steps)}`" if steps else "the base clock"
