"""Solves a problem with HiGHS, or finds constraints that conflict."""

from dataclasses import dataclass

import numpy as np

from midlevel_tosa.errors import Refusal
from reactive.phases.operators import Conflict
from reactive.phases.problem import Constraint, Linear, Problem, zero

# A limit on nodes, unlike one on time, gives the same result on every run.
_OPTIONS = {"output_flag": False, "mip_rel_gap": 0.0, "random_seed": 0, "mip_max_nodes": 500}


@dataclass(frozen=True)
class Solution:
    values: list[int]
    proven: bool
    """Whether no solution is better for the first goal."""


def solve(problem: Problem) -> Solution:
    constraints = list(problem.constraints)
    if not (best := _search(problem, constraints, [], Linear())):
        reasons = [(constraint.location, constraint.text) for constraint in _conflicting(problem, constraints)]
        remedy = "Relax one of them: leave a phase open, add a `buffer` or a `fby`, or allow more latency."
        raise Conflict(f"no phases for {problem.name} meet these constraints together", reasons, remedy)
    rows, values, proven = list(problem.definitions), None, []
    for goal in problem.goals:
        least = goal.constant + sum(min(f * bound for bound in problem.bounds[i]) for i, f in goal.factors.items())
        if values is None or goal.at(values) > least:
            best = _search(problem, constraints, rows, goal, values) or best
            values = best.values
            if not best.proven:  # the next goals would search as long, for less
                rows += [row for term in problem.hard for row in zero(term - term.at(values))]
        proven.append(best.proven)
        rows.append(goal * -1 + goal.at(values))
    return Solution(best.values, proven[0])


def _conflicting(problem: Problem, constraints: list[Constraint]) -> list[Constraint]:
    """Some that cannot hold together, but can without any one of them."""
    kept = list(constraints)
    for constraint in constraints:
        others = [other for other in kept if other is not constraint]
        if not _minimum(problem, [row for other in others for row in other.rows], Linear()):
            kept = others
    return kept


def _search(
    problem: Problem, constraints: list[Constraint], rows: list[Linear], goal: Linear, start: list[int] | None = None
) -> Solution | None:
    """Adds to `constraints` those that turn out to matter."""
    while found := _minimum(problem, [*rows, *(row for item in constraints for row in item.rows)], goal, start):
        if not (broken := problem.violated(found.values)):
            return found
        constraints.append(broken)
    return None


def _minimum(problem: Problem, rows: list[Linear], goal: Linear, start: list[int] | None = None) -> Solution | None:
    """None if the rows cannot hold."""
    try:
        import highspy
    except ImportError:
        remedy = "Install the `schedule` extra: pip install 'tosa-convert[schedule]'."
        raise Refusal(f"{problem.name} has multi-rate operators, which need the solver HiGHS", remedy) from None
    if any(row.constant < 0 and not row.factors for row in rows):
        return None
    if not problem.bounds:
        return Solution([], True)
    highs = highspy.Highs()
    for option, setting in _OPTIONS.items():
        highs.setOptionValue(option, setting)
    for index, (low, high) in enumerate(problem.bounds):
        highs.addVariable(low, high, goal.factors.get(index, 0), highspy.HighsVarType.kInteger)
    for row in rows:
        unknowns, factors = np.array(list(row.factors), np.int32), np.array(list(row.factors.values()), float)
        highs.addRow(-row.constant, highspy.kHighsInf, len(unknowns), unknowns, factors)
    if start:
        highs.setSolution(len(start), np.arange(len(start), dtype=np.int32), np.array(start, float))
    highs.run()
    if (status := highs.getModelStatus()) == highspy.HighsModelStatus.kInfeasible:
        return None
    solution = highs.getSolution()
    values = [round(value) for value in solution.col_value]
    if solution.value_valid and all(row.at(values) >= 0 for row in rows):  # in exact arithmetic
        return Solution(values, status == highspy.HighsModelStatus.kOptimal)
    if start:
        return Solution(start, False)
    raise Refusal(f"the search for the phases of {problem.name} reached its limit", "Give some of the phases.")
