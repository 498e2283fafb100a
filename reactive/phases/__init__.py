"""1-synchronous clocks: chooses a node's open phases and delays, and rewrites it with the ordinary lus operators."""

from reactive.lus import Node
from reactive.phases.choices import PhasedNode, choices_of
from reactive.phases.constraints import Formulation
from reactive.phases.lowering import lowered
from reactive.phases.solver import solve
from reactive.phases.tasks import Costing, Tasks

__all__ = ["Costing", "PhasedNode", "resolve"]


def resolve(node: Node, cost: Costing | None = None) -> Node:
    """Uses up `node`, unless it has no multi-rate operator. Without `cost`, all tasks are free. Raises Refusal."""
    if not any(op.name.startswith("phase.") for op in node.graph.ops):
        return node
    tasks = Tasks(node)
    costs = {task: cost(tasks.alone(task)) if cost else 0 for task in tasks.all}
    formulation = Formulation(tasks, costs)
    solution = solve(formulation.problem)
    choices = choices_of(formulation, costs, solution)
    return PhasedNode(node.name, lowered(formulation, solution.values), choices)
