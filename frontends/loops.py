"""Turns a general loop into a `scan` wherever it can, so that a recurrence looks the same however it was spelt."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from frontends.counting import Counters, whole_number
from frontends.layers.tensors import python_slice
from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, Graph, Operation, TensorType, Value, ancestors
from midlevel_tosa.regions import Body
from midlevel_tosa.rewrite import copy, inline

Test: TypeAlias = Callable[[Builder, list[Value]], Value]

# A loop that may stop early runs to its limit, discarding the extra work, only if the limit is this small or is time.
MAX_MASKED_TRIPS = 256


@dataclass
class _Loop:
    """`graph` takes the values that change, and gives their next values, the output elements and the condition."""

    graph: Graph
    initial: list[Value]
    positions: list[int]
    """Where each of them stands among the source loop's carried values."""

    @property
    def elements(self) -> list[Value]:
        return self.graph.results[len(self.initial) : -1]

    @property
    def condition(self) -> Value:
        return self.graph.results[-1]

    def build(self, b: Builder, known: dict[Value, Value], wanted: Sequence[Value]) -> list[Value]:
        """Builds some of the body's values, given replacements for others."""
        needed, ops = set(wanted), []
        for op in reversed(self.graph.ops):
            if any(result in needed and result not in known for result in op.results):
                needed.update(op.operands)
                ops.append(op)
        return inline(b, Graph(list(known), ops[::-1], list(wanted)), list(known.values()))


def loop(
    b: Builder, initial: Sequence[Value], test: Test, body: Body, needed: Collection[int] | None = None
) -> list[Value | None]:
    """While `test` holds for the carried values, `body` gives their next values, and then any output elements.

    The results are the last carried values, then the stacked outputs. Those that are not `needed` may be None.
    Both callbacks may use outer values, and are called more than once.
    """
    traced = _trace(b, list(initial), test, body)
    positions = traced.positions + [len(initial) + i for i in range(len(traced.elements))]
    wanted = [i for i, position in enumerate(positions) if needed is None or position in needed]
    bounds = Counters(traced.graph, traced.initial).bounds(traced.condition)
    trips = min(bounds.iterations, default=None)
    if trips is not None and (bounds.exact or trips == 0):
        found = _counted(b, traced, trips, wanted, masked=False)
    elif any(i >= len(traced.initial) for i in wanted):
        problem = "the length of the loop's output depends on the data"
        raise Refusal(problem, "Give the loop a fixed number of iterations, or one per frame of its input.")
    elif trips is not None and (isinstance(trips, Length) or trips <= MAX_MASKED_TRIPS):
        found = _counted(b, traced, trips, wanted, masked=True)
    elif bounds.exact:
        raise Refusal("the loop never ends", "Give the loop a condition or a number of iterations.")
    else:
        found = _open_ended(b, traced)
    results: list[Value | None] = [*initial, *[None] * len(traced.elements)]
    for i, position in enumerate(positions):
        results[position] = found.get(i)
    return results


def _trace(b: Builder, initial: list[Value], test: Test, body: Body) -> _Loop:
    """Assumes that values stay as they start until the body shows otherwise, so that weights and shapes are constants.

    Plain integers are first taken to change: a counter held at 0 could not be compared with the unbounded length.
    If the body needs one of them as a constant, only the scalars are taken to change, and then none.
    """
    integers = {i for i, x in enumerate(initial) if x.dtype.kind == "i" and isinstance(whole_number(x), int)}
    scalars = {i for i in integers if initial[i].rank == 0}
    refusals = []
    for suspects in dict.fromkeys([frozenset(integers), frozenset(scalars), frozenset[int]()]):
        try:
            return _settle(b, initial, test, body, set(suspects))
        except Refusal as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _settle(b: Builder, initial: list[Value], test: Test, body: Body, suspects: set[int]) -> _Loop:
    changing: set[int] = set()
    while True:
        inner, positions = b.nested(), sorted(changing | suspects)
        carried = [inner.argument(x.type) if i in positions else x for i, x in enumerate(initial)]
        condition = test(inner, list(carried))
        require(condition.dtype == BOOL, "a loop's condition is a boolean")
        results = list(body(inner, list(carried)))
        require(len(results) >= len(initial), "the loop's body gives too few values")
        for old, new in zip(carried, results, strict=False):
            if old.type != new.type:
                problem = f"a value that the loop carries changes from {old.type} to {new.type}"
                raise Refusal(problem, "Keep its shape fixed, and collect results as outputs of the loop.")
        changing |= {i for i, old in enumerate(carried) if not _same(old, results[i])}
        suspects = set()
        if sorted(changing) == positions:
            kept = [*(results[i] for i in positions), *results[len(initial) :], inner.reshape(condition, ())]
            return _Loop(_hoist(b, inner.finish(kept)), [initial[i] for i in positions], positions)


def _same(old: Value, new: Value) -> bool:
    if old.constant is None or new.constant is None:
        return old is new
    return np.array_equal(old.constant, new.constant)


def _hoist(b: Builder, graph: Graph) -> Graph:
    """Moves what is the same in every iteration out of the body."""
    inner = b.nested()
    arguments = [inner.argument(argument.type) for argument in graph.arguments]
    varying = set(arguments)

    def rule(_: Builder, op: Operation, operands: list[Value]) -> list[Value]:
        if not varying.intersection(operands):
            with b.at(op.location):
                return copy(b, op, operands)
        count = len(inner.graph.ops)
        results = copy(inner, op, operands)
        varying.update(result for new in inner.graph.ops[count:] for result in new.results)
        return results

    return inner.finish(inline(inner, graph, arguments, rule))


def _sequences(b: Builder, traced: _Loop, counters: Counters, trips: Dim) -> dict[Value, Value]:
    """The body's values that are successive elements of an outer tensor, each with its sequence."""
    own = {*traced.graph.arguments, *(result for op in traced.graph.ops for result in op.results)}
    found = {}
    for op in traced.graph.ops:
        if op.name == "take" or (op.name == "dynamic_slice" and op.attrs["size"] == 1):
            (source, index), axis = op.operands, op.attrs["axis"]
            count = counters.of(index)
            if source not in own and count and count.step and count.within(trips, 0, source.shape[axis]):
                with b.at(op.location):
                    part = b.slice(source, axis, count.at(0 if count.step > 0 else trips - 1), trips, abs(count.step))
                    part = python_slice(b, part, axis, None, None, 1 if count.step > 0 else -1)
                    found[op.result] = b.reshape(b.move_axis(part, axis, 0), (trips, *op.result.shape))
    return found


def _filled(traced: _Loop, counters: Counters, trips: Dim) -> dict[int, Operation]:
    """The carried tensors that the loop only fills, element by element, each with the operation that does so."""
    users, found = traced.graph.users(), {}
    for i, (argument, result) in enumerate(zip(traced.graph.arguments, traced.graph.results, strict=False)):
        op = result.made_by("dynamic_update")
        if op and users[argument] == [op] and users[result] == [None] and op.operands[0] is argument:
            count, axis = counters.of(op.operands[2]), op.attrs["axis"]
            if count and (count.start, count.step, op.operands[1].shape[axis], argument.shape[axis]) == (
                0,
                1,
                1,
                trips,
            ):
                found[i] = op
    return found


def _live(traced: _Loop, roots: list[Value], given: Collection[Value]) -> set[Value]:
    """What `roots` need, over any number of iterations, when the values `given` need nothing."""
    following = dict(zip(traced.graph.arguments, traced.graph.results, strict=False))
    own, seen, stack = set(traced.graph.ops), set(), list(roots)
    while stack:
        if (value := stack.pop()) not in seen:
            seen.add(value)
            if value in following:
                stack.append(following[value])
            elif value.op and value.op in own and value not in given:
                stack += value.op.operands
    return seen


def _counted(b: Builder, traced: _Loop, trips: Dim, wanted: list[int], masked: bool) -> dict[int, Value]:
    """A scan of `trips` iterations. If `masked`, the carried values stop changing once the condition fails."""
    arguments, following = traced.graph.arguments, traced.graph.results
    if trips == 0:
        empty = [b.zeros(TensorType(element.dtype, (0, *element.shape))) for element in traced.elements]
        return dict(enumerate(traced.initial + empty))
    counters = Counters(traced.graph, traced.initial, trips)
    sequences = _sequences(b, traced, counters, trips)
    for value in ancestors([traced.condition]) if masked else ():
        sequences.pop(value, None)
    filled = {} if masked else _filled(traced, counters, trips)
    found, stacked, roots = {}, {}, [traced.condition] if masked else []
    for i in wanted:
        if i >= len(arguments) or i in filled:
            stacked[i] = filled[i].operands[1] if i in filled else following[i]
        elif not masked and (count := counters.of(arguments[i])):
            found[i] = b.reshape(b.const(count.at(trips), arguments[i].dtype), arguments[i].shape)
        else:
            roots.append(arguments[i])
    live = _live(traced, roots + list(stacked.values()), sequences)
    kept = [i for i, argument in enumerate(arguments) if argument in live]
    read = [value for value in sequences if value in live]

    def body(inner: Builder, values: list[Value]) -> list[Value]:
        known = dict(zip([*(arguments[i] for i in kept), *read], values, strict=True))
        extra = [traced.condition] if masked else stacked.values()
        results = traced.build(inner, known, [*(following[i] for i in kept), *extra])
        if masked:  # the condition reads only carried values, so once it fails it keeps failing
            return [inner.pointwise("select", results[-1], *pair) for pair in zip(results[:-1], values, strict=False)]
        return results

    if kept or stacked:
        results = regions.scan(b, [traced.initial[i] for i in kept], [sequences[x] for x in read], body, trips)
        found |= dict(zip([*kept, *stacked], results, strict=True))
    for i in stacked:
        if i in filled:
            axis = filled[i].attrs["axis"]
            found[i] = b.move_axis(b.squeeze(found[i], axis + 1), 0, axis)
    return found


def _open_ended(b: Builder, traced: _Loop) -> dict[int, Value]:
    def part(wanted: list[Value]) -> Body:
        return lambda inner, values: traced.build(inner, dict(zip(traced.graph.arguments, values, strict=True)), wanted)

    following = traced.graph.results[: len(traced.initial)]
    return dict(enumerate(regions.while_loop(b, traced.initial, part([traced.condition]), part(following))))
