"""States a node's clock, causality and latency rules, and the load on each tick, as a problem."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from midlevel_tosa.errors import NOWHERE
from midlevel_tosa.ir import Operation
from reactive.phases import operators as ops
from reactive.phases.dependencies import Dependencies, Route, routes
from reactive.phases.problem import Constraint, Linear, Problem, total, zero
from reactive.phases.tasks import Task, Tasks

_COST_STEPS = 100_000  # finer differences would drown in the solver's tolerance


class Formulation:
    def __init__(self, tasks: Tasks, costs: dict[Task, int]) -> None:
        self.tasks, self.problem = tasks, Problem(tasks.node.name, self._instant_cycle)
        self.ticks = max(task.period for task in tasks.all)
        self.phases = {task: self.problem.unknown(0, task.period - 1) for task in tasks.all}
        self.picks: dict[Operation, Linear] = {}
        """The d of each underspecified operator."""
        self.lags: dict[Operation, Linear] = {}
        """How many ticks pass before an operator first hands a value on."""
        self._dependencies = Dependencies(tasks.node)
        for op in tasks.node.graph.ops:
            if op.name in ops.LINKS:
                self._link(op)
            elif op.name == ops.OPEN_FBY:
                self.picks[op] = self.problem.unknown(0, op.attrs["most"])
                self.lags[op] = self.picks[op] * tasks.of(op.result).period
            elif op.name == ops.CLOCK and (phase := op.attrs["phase"]) is not None:
                variable = op.operands[0]
                self._require(
                    zero(self.phases[tasks.of(variable)] - phase), op, f"{variable.name} has the phase {phase}"
                )
        self.bounds = [op for op in tasks.node.graph.ops if op.name == ops.LATENCY]
        for op in self.bounds:
            self._latency(op)
        # The later goals leave one solution, so that the result does not depend on how the solver searches.
        self.problem.goals = [
            self._worst(costs),
            total(self.lags.values()),
            *self.phases.values(),
            *self.picks.values(),
        ]

    def latency(self, bound: Operation, values: Sequence[int]) -> int:
        """The greatest age of the chain's first variable in its last."""
        ages = []
        for end, route in self._traces(bound):
            tick = end.at(values)
            for op in route:
                tick -= self._lag(op).at(values)
                if op.name in ops.LINKS:
                    source = self.tasks.source(op)
                    tick -= (tick - self.phases[source].at(values)) % source.period
            ages.append(end.at(values) - tick)
        return max(ages)

    def _require(self, rows: list[Linear], op: Operation, text: str) -> None:
        self.problem.constraints.append(Constraint(rows, op.location, text))

    def _link(self, op: Operation) -> None:
        source, target = self.tasks.source(op), self.tasks.of(op.result)
        gap, fast = self.phases[target] - self.phases[source], min(source.period, target.period)
        if op.name == ops.DELAY:
            self.lags[op], ticks = Linear(op.attrs["ticks"]), op.attrs["ticks"]
            rows, text = zero(gap - ticks), f"adds {ticks} to the phase, which must stay below {target.period}"
        elif op.name == ops.BUFFER:
            self.lags[op] = gap
            rows, text = [gap], "cannot make the phase earlier"
        elif op.name == ops.WHEN:
            self.lags[op], ticks = Linear(), op.attrs["index"] * fast
            rows, text = zero(gap - ticks), f"adds {ticks} to the phase"
        else:
            pick = self.problem.unknown(0, op.attrs["ratio"] - 1)
            self.lags[op] = lag = gap - pick * fast if op.name == ops.OPEN_WHEN else gap + pick * fast
            if op.name == ops.CURRENT:
                rows, text = zero(lag), f"keeps the phase, modulo {fast}"
            else:
                self.picks[op] = pick
                rows, text = (
                    [lag],
                    f"needs a value that comes no later than its use, within {fast * op.attrs['ratio']} ticks",
                )
        self._require(rows, op, f"`{ops.spelling(op)}` {text}")

    def _instant_cycle(self, values: Sequence[int]) -> Constraint | None:
        if not (found := self._dependencies.cycle(lambda op: self.lags[op].at(values) > 0)):
            return None
        cycle, breakers = found
        variables = [value for value in cycle if ops.is_variable(value)]
        names = " needs ".join(value.name for value in variables + variables[:1])
        location = next((op.location for op in (*breakers, *(value.op for value in cycle)) if op), NOWHERE)
        row = total(self.lags[op] for op in breakers) - 1
        return Constraint([row], location, f"causality: a tick must pass on the cycle where {names}")

    def _lag(self, op: Operation) -> Linear:
        return Linear(self.tasks.of(op.result).period) if op.name == "lus.fby" else self.lags[op]

    def _traces(self, bound: Operation) -> Iterator[tuple[Linear, Route]]:
        """Each route of the chain, with each tick of its end until the route's clocks repeat."""
        last = self.tasks.of(bound.operands[-1])
        for parts in product(*(routes(source, reader, bound) for source, reader in pairwise(bound.operands))):
            route = tuple(op for part in reversed(parts) for op in part)
            ticks = max([last.period, *(self.tasks.source(op).period for op in route if op.name in ops.LINKS)])
            yield from ((self.phases[last] + start, route) for start in range(0, ticks, last.period))

    def _latency(self, bound: Operation) -> None:
        most, rows = bound.attrs["most"], []
        for end, route in self._traces(bound):
            tick = end
            for op in route:
                tick -= self._lag(op)
                if op.name in (ops.CURRENT, ops.OPEN_CURRENT):  # it repeats its operand's latest value
                    source = self.tasks.source(op)
                    laps = self.problem.unknown(-most // source.period - 1, self.ticks // source.period)
                    written = self.phases[source] + laps * source.period
                    rows.append(tick - written)  # an earlier lap than the latest only makes the bound harder to meet
                    tick = written
            rows.append(tick - end + most)
        self._require(rows, bound, f"the latency of {', '.join(x.name for x in bound.operands)} is at most {most}")

    def _worst(self, costs: dict[Task, int]) -> Linear:
        """Leaves out what runs on every tick."""
        problem, slow = self.problem, {task: cost for task, cost in costs.items() if cost and task.period > 1}
        unit = -(-max(slow.values(), default=1) // _COST_STEPS)
        loads: list[list[Linear]] = []
        for task, cost in slow.items():
            problem.hard.append(self.phases[task])
            runs = [problem.unknown(0, 1) for _ in range(task.period)]
            problem.definitions += zero(total(runs) - 1)
            problem.definitions += zero(total(run * phase for phase, run in enumerate(runs)) - self.phases[task])
            loads.append([run * -(-cost // unit) for run in runs])
        steps = [-(-cost // unit) for cost in slow.values()]
        worst = problem.unknown(max(steps, default=0), sum(steps))
        problem.definitions += [worst - total(load[tick % len(load)] for load in loads) for tick in range(self.ticks)]
        return worst
