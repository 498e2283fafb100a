"""Replaces every instance by its node's equations, each with its clock and its restart conditions."""

from dataclasses import dataclass, replace

from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import Trait, has
from reactive.lus.clocks import Calculus, Clock
from reactive.lus.ir import Node, instance_parts


@dataclass(frozen=True, eq=False)
class Equation:
    op: Operation
    clock: Clock | None
    """That of its results. None for a constant, which exists on every tick."""
    restarts: tuple[Clock, ...] = ()
    """On a tick of any of these, its memory is first forgotten."""
    scope: tuple[str, ...] = ()
    """The nodes that it lies in, but for the main one."""

    @property
    def has_memory(self) -> bool:
        return has(self.op, Trait.MEMORY)

    def needs(self) -> list[Value]:
        """What must be known earlier in the same tick."""
        operands = self.op.operands[:1] if self.op.name == "lus.fby" else self.op.operands
        clocks = [self.clock or (), *(self.restarts if self.has_memory else ())]
        return [*operands, *(condition for clock in clocks for condition, _ in clock)]


@dataclass
class Flat:
    """A node without instances."""

    arguments: list[Value]
    equations: list[Equation]
    results: list[tuple[Value, Clock]]


def flatten(main: Node) -> Flat:
    """Raises ClockError."""
    equations: list[Equation] = []
    arguments = [Value(argument.type, name=argument.name) for argument in main.graph.arguments]
    results = _expand(Calculus(), equations, main, arguments, (), (), ())
    return Flat(arguments, equations, results)


def _expand(
    calculus: Calculus,
    equations: list[Equation],
    node: Node,
    arguments: list[Value],
    base: Clock,
    restarts: tuple[Clock, ...],
    scope: tuple[str, ...],
) -> list[tuple[Value, Clock]]:
    clocks, new = calculus.of(node), dict(zip(node.graph.arguments, arguments, strict=True))
    new.update((value, Value(value.type, name=value.name)) for op in node.graph.ops for value in op.results)

    def placed(clock: Clock) -> Clock:
        return base + tuple((new[condition], on) for condition, on in clock)

    def add(op: Operation, clock: Clock | None) -> None:
        for result in op.results:
            result.op = op
        equations.append(Equation(op, clock, restarts, scope))

    for op in node.graph.ops:
        results = [new[result] for result in op.results]
        if op.name != "lus.instance":
            clock = clocks.values.get((op.results or op.operands)[0])
            operands = [new[operand] for operand in op.operands]
            add(replace(op, operands=operands, results=results), None if clock is None else placed(clock))
            continue
        inner, (given, restart), own = op.attrs["node"], instance_parts(op), clocks.instances[op]
        every = (placed((*clocks.values.get(restart, own), (restart, True))),) if restart else ()
        operands = [new[operand] for operand in given]
        outputs = _expand(calculus, equations, inner, operands, placed(own), restarts + every, (*scope, inner.name))
        for old, (output, _) in zip(op.results, outputs, strict=True):
            add(Operation("lus.copy", [output], location=op.location, results=[new[old]]), placed(clocks.values[old]))
    return [(new[result], placed(clocks.values.get(result, ()))) for result in node.graph.results]
