"""Chooses the ticks on which the slow tasks of a multi-rate node run, so that the busiest tick is as light as can be.

A task with a *period* of 4 runs on one tick in four, and its *phase* says on which. Where b reads a through a `buffer`:

    tick                   0    1    2    3
    both in phase 0        a b  .    .    .        the busiest tick runs both
    b in phase 1           a    b    .    .        half of that, for one more tick of latency

`tasks` infers the periods. `constraints` states causality, latency bounds and the load on each tick as an integer
linear problem in the phases, for the `solver`. `lowering` then rewrites the node with the ordinary lus operators.
The literature calls such clocks 1-synchronous.
"""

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
