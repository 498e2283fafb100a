"""Runs the part of a block that no input affects, for many thousands of ticks, on the operators' own meaning.

`evaluate` takes microseconds even for one number, so it is not called on each tick. A value is an array with one
element for each tick, and a pointwise operator computes all of them in one call. That leaves the feedback:

    count = 0 fby (if count = 15999 then 0 else count + 1)

Such a *loop* of variables is predicted as a stride prefetcher would. Having seen 0, 1 and 2, it evaluates the next
contents for 2 to 5 in one call, then for 6 to 21, and so on. Only what `evaluate` gave is ever used, so a wrong guess
costs only time. This counter takes about a dozen calls of each operator, and not 16,000.

Some loops keep no stride, such as `(n + 7001) mod 16000` or two counters that reset each other. Where predictions keep
failing, one call tabulates every combination of contents within the ranges seen so far.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import BOOL, Array, DType, Operation, Value, ancestors
from midlevel_tosa.ops import Trait, definition, has
from reactive.machine import Guard, Slot
from reactive.sync.ir import Block

Columns: TypeAlias = dict[Value, Array]
"""Each scalar value on a run of ticks. A single element stands for all of them."""
_Row: TypeAlias = tuple[int, ...]
"""Some values on one tick, as their bits: NaN must equal itself."""

_MAX_CALLS = 25_000  # of `evaluate`; a fraction of a second. Only what jumps about, such as noise, needs many
_MAX_PREDICTED = 4096  # rows in one call
_MISSES_PER_TABLE = 32
_MAX_TABULATED = 1 << 19


class TooIrregular(Exception):
    """The simulation would take too long."""


def is_foldable(op: Operation) -> bool:
    """Whether it computes scalars from its operands alone."""
    return bool(definition(op).evaluate) and not op.regions and all(result.type.size == 1 for result in op.results)


class Simulation:
    """Of a block that follows itself. A later, longer run goes on from where the earlier ones stopped."""

    def __init__(self, block: Block, max_calls: float = _MAX_CALLS) -> None:
        self.block, self._calls_left = block, max_calls
        self._slots = {value: slot for slot, value in block.carried.items()}
        self._order = {op: index for index, op in enumerate(block.body)}
        self._loops: dict[Slot, _Loop] = {}
        self._upstream = cache(lambda slot: self.deciding([block.carried[slot]]) or frozenset())

    def deciding(self, values: Iterable[Value]) -> frozenset[Slot] | None:
        """The scalar variables that decide these values on every tick. None if anything else has a say."""
        seen = set(stack := list(values))
        while stack:
            value = stack.pop()
            if value.op is None and value.type.size == 1:
                needs = [self.block.leaving[self._slots[value]]]
            elif value.op and (value.op.name == "const" or _is_scalar_access(value.op) or is_foldable(value.op)):
                needs = self.block.needs(value.op)
            else:
                return None
            stack += [need for need in needs if need not in seen]
            seen.update(needs)
        return frozenset(self._slots[value] for value in seen if value.op is None)

    def run(self, variables: frozenset[Slot], ticks: int) -> Columns:
        """What the variables, which `deciding` gave, hold before each of the first ticks. Raises TooIrregular."""
        columns: Columns = {}
        ordered = [slot for slot in self.block.carried if slot in variables]
        for slot in sorted(ordered, key=lambda slot: len(self._upstream(slot))):  # each after those that it reads
            if slot not in self._loops:
                peers = [other for other in ordered if self._upstream(other) == self._upstream(slot)]
                self._loops |= dict.fromkeys(peers, _Loop(self, peers))
            if self.block.carried[slot] not in columns:
                columns |= self._loops[slot].run(columns, ticks)
        return {self.block.carried[slot]: columns[self.block.carried[slot]] for slot in ordered}

    def holds(self, guard: Guard, columns: Columns) -> Array:
        """On which ticks. What it takes to tell is added to `columns`."""
        self.compute(self.operations([condition for condition, _ in guard]), columns)
        return _holds(guard, columns)

    def operations(self, values: Sequence[Value]) -> list[Operation]:
        """What computes these values within a tick, in order."""
        needed = ancestors(values, lambda value: self.block.needs(value.op) if value.op else [])
        return sorted({value.op for value in needed if value.op}, key=self._order.__getitem__)

    def compute(self, ops: Iterable[Operation], columns: Columns) -> None:
        """Each runs on every tick. Where its guard fails the result means nothing, and no variable takes it."""
        for op in ops:
            if op.results[0] not in columns:
                columns.update(zip(op.results, self._results(op, columns), strict=True))

    def _results(self, op: Operation, columns: Columns) -> list[Array]:
        operands = [columns[operand] for operand in op.operands]
        match op.name:
            case "const":
                return [op.attrs["value"].ravel()]
            case "sync.read":
                return operands
            case "sync.assign":
                return [np.where(_holds(self.block.guard(op), columns), operands[1], operands[0])]
            case "sync.merge":
                return [np.where(*operands)]
        return self._evaluate(op, operands) if has(op, Trait.POINTWISE) else self._tick_by_tick(op, operands)

    def _evaluate(self, op: Operation, operands: list[Array]) -> list[Array]:
        self._calls_left -= 1
        if self._calls_left < 0:
            raise TooIrregular
        return evaluate(op, operands)

    def _tick_by_tick(self, op: Operation, operands: list[Array]) -> list[Array]:
        """For what is not pointwise, such as a look-up in a constant. Ticks with the same operands share a call."""
        scalars = [index for index, operand in enumerate(op.operands) if operand.type.size == 1]
        given = dict(zip(scalars, np.broadcast_arrays(*(operands[index] for index in scalars)), strict=True))
        rows = np.transpose([bits_of(column) for column in given.values()] or [np.zeros(1)])
        _, firsts, kinds = np.unique(rows, return_index=True, return_inverse=True, axis=0)

        def on(tick: int) -> list[Array]:
            arrays = (given[i][tick] if i in given else column for i, column in enumerate(operands))
            return self._evaluate(
                op, [np.reshape(a, x.type.static_shape) for a, x in zip(arrays, op.operands, strict=True)]
            )

        return [np.ravel(results)[kinds.ravel()] for results in zip(*map(on, firsts), strict=True)]


class _Loop:
    """Variables that each depend on all the others. Their inputs are the values that they read and do not affect."""

    def __init__(self, simulation: Simulation, slots: list[Slot]) -> None:
        block = simulation.block
        self.simulation, self.old, self.new = (
            simulation,
            *([side[x] for x in slots] for side in (block.carried, block.leaving)),
        )
        self.ops, inside = list[Operation](), set(self.old)
        for op in simulation.operations(self.new):
            if inside.intersection(block.needs(op)):
                self.ops.append(op)
                inside.update(op.results)
        read = dict.fromkeys(value for op in self.ops for value in block.needs(op) if value not in inside)
        self.inputs = [value for value in read if value.constant is None]
        self.constants = {value: value.constant.ravel() for value in read if value.constant is not None}
        self.history = np.array([[bits_of(slot.initial.ravel())[0] for slot in slots]], np.int64)
        """A row of contents before each tick so far."""
        self.table: dict[_Row, _Row] = {}
        """From contents and inputs to the next contents."""
        self.first_seen: dict[_Row, int] = {}
        self.strides: dict[_Row, tuple[_Row, _Row, int]] = {}
        """For each choice of the booleans, the latest prediction's last row, stride and size."""
        self.missed: list[_Row] = []
        """The rows that no prediction had foreseen."""

    def run(self, columns: Columns, ticks: int) -> Columns:
        rows = self._driven(columns, ticks) if self.inputs else self._alone(ticks)
        return {value: _from_bits(bits, value.dtype) for value, bits in zip(self.old, rows[:ticks].T, strict=True)}

    def _alone(self, ticks: int) -> Array:
        """Takes each prediction as far as it holds. Without inputs, all repeats as soon as one row does."""
        parts, tick = [self.history], len(self.history) - 1
        while tick < ticks - 1 and self.first_seen.setdefault(row := tuple(parts[-1][-1].tolist()), tick) == tick:
            parts.append(self._after(row, ticks - 1 - tick))
            tick += len(parts[-1])
        self.history, places = np.concatenate(parts), np.arange(ticks)
        if tick < ticks - 1:
            first = self.first_seen[row]
            places[first:] = first + places[: ticks - first] % (tick - first)
        return self.history[places]

    def _after(self, row: _Row, wanted: int) -> Array:
        """At least one of the rows that follow."""
        known: list[_Row] = []
        while len(known) < wanted and row in self.table:
            known.append(row := self.table[row])
        if known:
            return np.array(known)
        rows, results = self._predict(row)
        is_wrong = (results[:-1] != rows[1:]).any(1)
        return results[: is_wrong.argmax() + 1] if is_wrong.any() else results

    def _driven(self, columns: Columns, ticks: int) -> Array:
        """Inputs may cut a stride short on any tick, so the predictions go into a table."""
        self.simulation.compute(self.simulation.operations(self.inputs), columns)
        rows, table = [tuple(self.history[-1].tolist())], self.table
        given = (np.broadcast_to(bits_of(columns[x]), ticks)[len(self.history) - 1 : -1].tolist() for x in self.inputs)
        for inputs in zip(*given, strict=True):
            if (row := rows[-1] + inputs) not in table:
                self._remember(*self._predict(row))
            rows.append(table[row])
        self.history = np.concatenate([self.history[:-1], np.transpose([*zip(*rows, strict=True)])])
        return self.history

    def _predict(self, row: _Row) -> tuple[Array, Array]:
        """A row of contents and inputs with those that are likely to follow, and the next contents for each."""
        values = self.old + self.inputs
        booleans = tuple(bits for bits, value in zip(row, values, strict=True) if value.dtype == BOOL)
        last, before, size = self.strides.get(booleans, (row, (), 1))
        stride = tuple(bits - old for bits, old in zip(row, last, strict=True))
        size = min(4 * size, _MAX_PREDICTED) if stride == before else 1
        rows, results = self._next(row + np.outer(np.arange(size), stride) if size > 1 else np.array([row]))
        self.strides[booleans] = tuple(rows[-1].tolist()), stride, size
        self.missed.append(row)
        if len(self.missed) % _MISSES_PER_TABLE == 0:
            self._tabulate()
        return rows, results

    def _tabulate(self) -> None:
        """Each range is widened by half, since a counter goes on beyond what it has reached."""
        ranges = []
        for value, seen in zip(self.old + self.inputs, zip(*self.missed, strict=True), strict=True):
            low, high = min(seen), max(seen)
            spare = (high - low) // 2 + 1
            ranges.append((0, 2) if value.dtype == BOOL else (max(low - spare, min(low, 0)), high + spare + 1))
        rows = math.prod(stop - start for start, stop in ranges)
        takes_one_call = all(has(op, Trait.POINTWISE) or _is_scalar_access(op) for op in self.ops)
        if takes_one_call and 1.25 * len(self.table) < rows <= _MAX_TABULATED:
            grid = np.indices([stop - start for start, stop in ranges]).reshape(len(ranges), -1)
            self._remember(*self._next(grid.T + np.array([start for start, _ in ranges], np.int64)))

    def _next(self, guesses: Array) -> tuple[Array, Array]:
        """The rows as the variables' types hold them, and the next contents for each."""
        values = self.old + self.inputs
        columns = self.constants | {x: _from_bits(bits, x.dtype) for x, bits in zip(values, guesses.T, strict=True)}
        self.simulation.compute(self.ops, columns)
        rows, results = (np.array([bits_of(columns[x]) for x in side], np.int64).T for side in (values, self.new))
        return rows, results

    def _remember(self, rows: Array, results: Array) -> None:
        self.table.update(zip(*(zip(*side.T.tolist(), strict=True) for side in (rows, results)), strict=True))


def _is_scalar_access(op: Operation) -> bool:
    return op.name in ("sync.read", "sync.assign", "sync.merge") and op.result.type.size == 1


def _holds(guard: Guard, columns: Columns) -> Array:
    holds = np.ones(1, BOOL)
    for condition, on in guard:
        holds = holds & (columns[condition] == on)
    return holds


def bits_of(column: Array) -> Array:
    return column.view(f"i{column.itemsize}")


def _from_bits(bits: Array, dtype: DType) -> Array:
    return bits.astype(f"i{dtype.itemsize}").view(dtype)
