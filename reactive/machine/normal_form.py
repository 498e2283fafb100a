"""The normal form: one acyclic graph, from the inputs and the old state to the outputs and the new state.

Each operator with memory becomes a slot. Its old contents are an argument of the graph, and its new ones a result:

    y = x + (0 fby y)      becomes      (x, previous) -> x + previous, written to the output and to `previous`

Counters, periodic words and delay lines are spelled out in the same way. The graph passes then optimise it like any
other, so a clock that is noted beside it names its conditions by their places among the results.
"""

import itertools
import re
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np

from midlevel_tosa import interpreter, passes
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import BOOL, I32, Array, Graph, Operation, Value
from midlevel_tosa.ops import definition
from midlevel_tosa.rewrite import copy
from reactive.lus import Node
from reactive.lus.causality import ordered
from reactive.lus.clocks import Clock
from reactive.lus.inlining import Equation, Flat, flatten
from reactive.lus.words import PeriodicWord
from reactive.machine.ir import Slot

IndexedClock: TypeAlias = tuple[tuple[int, bool], ...]
"""A clock whose conditions are positions among the graph's results, so that it survives a rewrite of the graph."""


@dataclass(frozen=True)
class Write:
    """On these ticks, the graph's result at this position is written somewhere."""

    result: int
    ticks: IndexedClock


@dataclass
class State:
    """Within a tick, `resets` come first, then `pushes`, then the slot is read, and `update` comes last."""

    slot: Slot
    resets: list[Write] = field(default_factory=list)
    pushes: list[tuple[Write, int]] = field(default_factory=list)
    """Each with the result that says where along axis 0 it goes."""
    update: Write | None = None


@dataclass
class NormalForm:
    """The graph's arguments are the inputs, then what each state holds. Each `lus.merge` has its clock in `ticks`."""

    graph: Graph
    outputs: list[Write]
    states: list[State]

    def optimized(self) -> "NormalForm":
        return replace(self, graph=passes.optimize(self.graph))


def normalize(main: Node, rings: Container[int] | None = None) -> NormalForm:
    """Raises ClockError and CausalityError."""
    return _Normalizer(rings).run(_without_unused(ordered(flatten(main))))


def _without_unused(flat: Flat) -> Flat:
    source = {result: equation for equation in flat.equations for result in equation.op.results}
    used = {equation for equation in flat.equations if not equation.op.results}
    stack = [need for value, clock in flat.results for need in (value, *(condition for condition, _ in clock))]
    stack += [need for equation in used for need in equation.needs()]
    while stack:
        if (equation := source.get(stack.pop())) and equation not in used:
            used.add(equation)
            stack += equation.op.operands + equation.needs()
    return replace(flat, equations=[equation for equation in flat.equations if equation in used])


class _Normalizer:
    def __init__(self, rings: Container[int] | None) -> None:
        self.rings, self.lines = rings, itertools.count()
        self.b = Builder()
        self.new: dict[Value, Value] = {}
        self.results: dict[Value, int] = {}
        self.states: dict[Value, State] = {}
        self.counters: dict[tuple[int, int, IndexedClock, tuple[IndexedClock, ...]], Value] = {}
        self.places: dict[tuple[object, ...], tuple[Value, Value]] = {}
        self.names: set[str] = set()

    def run(self, flat: Flat) -> NormalForm:
        self.new = {argument: self.b.argument(argument.type, argument.name) for argument in flat.arguments}
        for equation in flat.equations:
            with self.b.at(equation.op.location):
                for old, value in zip(equation.op.results, self.lower(equation), strict=True):
                    self.new[old] = value
                    value.name = value.name or old.name
        for equation in flat.equations:
            if equation.op.name == "lus.fby":
                held, then = self.new[equation.op.result], self.new[equation.op.operands[1]]
                self.update(held, then, self.ticks(equation.clock))
        outputs = [self.write(self.new[value], self.ticks(clock)) for value, clock in flat.results]
        return NormalForm(self.b.finish(list(self.results)), outputs, list(self.states.values()))

    def lower(self, equation: Equation) -> list[Value]:
        op = equation.op
        if op.name == "lus.fby":
            return [self.fby(equation)]
        if op.name == "lus.history":
            return [self.line(equation) or self.history(equation)]
        if op.name == "lus.counter":
            return [self.counter(equation, op.attrs["lead"], op.attrs["period"])]
        if op.name == "lus.periodic":
            return [self.periodic(equation, op.attrs["word"])]
        operands = [self.new[operand] for operand in op.operands]
        if op.name == "lus.copy" or (op.name == "lus.when" and operands[1].constant is not None):
            return operands[-1:]
        if op.name == "lus.when" and (merge := operands[1].made_by("lus.merge")) and merge.operands[0] is operands[0]:
            return [merge.operands[1 if op.attrs["on"] else 2]]
        if op.name == "lus.merge":
            attrs = {"ticks": self.ticks(equation.clock), "condition": self.result(operands[0])}
            return self.b.build(op.name, operands, attrs)
        return copy(self.b, op, operands)

    def result(self, value: Value) -> int:
        return self.results.setdefault(value, len(self.results))

    def ticks(self, clock: Clock | None) -> IndexedClock:
        return tuple((self.result(self.new[condition]), on) for condition, on in clock or ())

    def write(self, value: Value, ticks: IndexedClock) -> Write:
        return Write(self.result(value), ticks)

    def state(self, words: tuple[str, ...], initial: Array, restarts: tuple[Clock, ...]) -> Value:
        """A restart stores the initial value, which keeps it off the path from one tick's state to the next."""
        name = stem = re.sub(r"[^A-Za-z0-9]+", "_", "_".join(words)).strip("_") or "state"
        while name in self.names:
            name = f"{stem}_{len(self.names)}" if name == stem else f"{name}_"
        self.names.add(name)
        slot = Slot(name, initial)
        held = self.b.argument(slot.type, name)
        self.states[held] = State(slot, [self.write(self.b.const(initial), self.ticks(clock)) for clock in restarts])
        return held

    def update(self, held: Value, then: Value, ticks: IndexedClock) -> None:
        """Where a merge keeps the old value, nothing needs storing."""
        if merge := then.made_by("lus.merge"):
            _, chosen, other = merge.operands
            for on, fresh, kept in ((True, chosen, other), (False, other, chosen)):
                if (sample := kept.made_by("lus.when")) and sample.operands[1] is held:
                    return self.update(held, fresh, (*ticks, (merge.attrs["condition"], on)))
        self.states[held].update = None if then is held else self.write(then, ticks)

    def fby(self, equation: Equation) -> Value:
        first, ticks = self.new[equation.op.operands[0]], self.ticks(equation.clock)
        words = (*equation.scope, equation.op.result.name or "previous")
        if (initial := _evaluated(self.b.graph, first)) is not None:
            return self.state(words, initial, equation.restarts)
        fresh = self.state((*words, "is_unset"), np.array(True), equation.restarts)
        self.update(fresh, self.b.const(False), (*ticks, (self.result(fresh), True)))
        held = self.state(words, np.zeros(first.type.static_shape, first.dtype), ())
        self.states[held].resets.append(self.write(first, (*ticks, (self.result(fresh), True))))
        return held

    def line(self, equation: Equation) -> Value | None:
        """A delay line of the main node and its base clock may stay one operation."""
        op, number = equation.op, next(self.lines)
        (chunk, turns, live, restart), initial = (self.new[operand] for operand in op.operands), op.attrs["initial"]
        if self.rings is None or equation.clock or equation.restarts or restart.constant == np.True_:
            return None
        is_idle = any(condition.constant == np.False_ for condition in (turns, live))
        if is_idle or not op.attrs["ordered"] or len(initial) == chunk.shape[0] or number in self.rings:
            return None
        name, ticks = "_".join((*equation.scope, op.result.name or "past")), ((self.result(live), True),)
        attrs = {"initial": initial, "fill": op.attrs["fill"] or 0, "name": name, "number": number}
        attrs["ticks"] = ticks if live.constant is None else ()
        return self.b.build("step.line", [chunk, turns, live, restart], attrs)[0]

    def history(self, equation: Equation) -> Value:
        """A ring, and the place of its oldest chunk."""
        op, b, ticks = equation.op, self.b, self.ticks(equation.clock)
        chunk, turns, live, restart = (self.new[operand] for operand in op.operands)
        initial, count = op.attrs["initial"], chunk.type.static_shape[0]

        def where(*tests: tuple[Value, bool]) -> IndexedClock | None:
            """None for never."""
            if any(value.constant is not None and value.constant != on for value, on in tests):
                return None
            return (*ticks, *((self.result(value), on) for value, on in tests if value.constant is None))

        words = (*equation.scope, op.result.name or "past")
        ring = self.state(words, initial, equation.restarts)
        state, restarts = self.states[ring], where((restart, True))
        state.resets += [] if restarts is None else [self.write(b.const(initial), restarts)]
        place = oldest = b.const(0, I32)
        if len(initial) > count:
            # Where a ring starts matters only if its initial elements differ, or are seen as they are stored.
            rewinds = restarts is not None and (not op.attrs["ordered"] or bool((initial != initial[0]).any()))
            key = (len(initial), count, turns, ticks, equation.restarts, rewinds and restart)
            if key not in self.places:
                place = self.state((*words, "place"), np.zeros((), I32), equation.restarts)
                self.states[place].resets += [self.write(oldest, restarts)] if restarts and rewinds else []
                moved = b.pointwise("select", b.pointwise("equal", place, len(initial) - count), 0, b.add(place, count))
                self.places[key] = place, b.op("select", turns, moved, place)
                self.update(place, self.places[key][1], ticks)
            place, oldest = self.places[key]
        pushes = [(chunk, where((live, True)))]
        if op.attrs["fill"] is not None and turns is not live:
            fill = b.broadcast(b.const(op.attrs["fill"], chunk.dtype), chunk.shape)
            pushes.append((fill, where((live, False), (turns, True))))
        state.pushes += [(self.write(value, when), self.result(place)) for value, when in pushes if when is not None]
        return b.op("cyclic_slice", ring, oldest, axis=0, size=len(initial)) if op.attrs["ordered"] else ring

    def counter(self, equation: Equation, lead: int, period: int) -> Value:
        b, ticks = self.b, self.ticks(equation.clock)
        if lead + period == 1:
            return b.const(0, I32)
        key = (lead, period, ticks, tuple(map(self.ticks, equation.restarts)))
        if key not in self.counters:
            words = (*equation.scope, f"tick_of_{lead + period}")
            count = self.counters[key] = self.state(words, np.zeros((), I32), equation.restarts)
            wraps = b.pointwise("equal", count, lead + period - 1)
            self.update(count, b.pointwise("select", wraps, lead, b.add(count, 1)), ticks)
        return self.counters[key]

    def periodic(self, equation: Equation, word: PeriodicWord) -> Value:
        b, count = self.b, self.counter(equation, word.lead, word.period)
        bit = b.const(False, BOOL)
        for first, last in word.spans():
            if first == last:
                within = b.pointwise("equal", count, first)
            else:
                within = b.op(
                    "logical_and", b.pointwise("greater_equal", count, first), b.pointwise("greater_equal", last, count)
                )
            bit = b.op("logical_or", bit, within)
        return bit


def _evaluated(graph: Graph, value: Value) -> Array | None:
    """The value's contents if it follows from constants, even where the builder found it too large to fold."""
    if value.constant is not None:
        return value.constant
    needed: set[Operation] = set()
    stack = [value]
    while stack:
        op = stack.pop().op
        if op is None or definition(op).evaluate is None:
            return None
        if op not in needed:
            needed.add(op)
            stack += op.operands
    return np.array(interpreter.run(Graph([], [op for op in graph.ops if op in needed], [value]), [])[0])
