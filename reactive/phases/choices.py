"""What the compiler chose for a node, for the summary and NAME.json."""

from dataclasses import dataclass

from reactive.lus import Node
from reactive.phases.constraints import Formulation
from reactive.phases.operators import spelling
from reactive.phases.solver import Solution
from reactive.phases.tasks import Task


@dataclass(frozen=True)
class TaskClock:
    variables: list[str]
    period: int
    phase: int
    cost: int


@dataclass(frozen=True)
class Pick:
    """The d of a `fby?`, `when?` or `current?`."""

    operator: str
    equation: str
    line: int
    column: int
    d: int


@dataclass(frozen=True)
class Latency:
    chain: list[str]
    ticks: int
    bound: int


@dataclass(frozen=True)
class Choices:
    tasks: list[TaskClock]
    operators: list[Pick]
    latencies: list[Latency]
    loads: list[int]
    """The cost of each tick of the longest period."""
    optimal: bool


@dataclass(frozen=True, eq=False)
class PhasedNode(Node):
    choices: Choices


def choices_of(formulation: Formulation, costs: dict[Task, int], solution: Solution) -> Choices:
    values = solution.values
    tasks = [TaskClock(x.names, x.period, phase.at(values), costs[x]) for x, phase in formulation.phases.items()]
    picks = [
        Pick(spelling(op), op.location.name, place.line, place.column, pick.at(values))
        for op, pick in formulation.picks.items()
        if (place := op.location.place)
    ]
    latencies = [
        Latency([variable.name for variable in op.operands], formulation.latency(op, values), op.attrs["most"])
        for op in formulation.bounds
    ]
    loads = [sum(x.cost for x in tasks if tick % x.period == x.phase) for tick in range(formulation.ticks)]
    return Choices([task for task in tasks if task.variables or task.cost], picks, latencies, loads, solution.proven)
