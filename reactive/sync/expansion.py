"""Hyper-period expansion: one block for each tick of the clocks that no input affects, without their conditionals.

    odd = false fby not odd;  y = if odd then f(x) else g(x)

This has a period of 2. The block is copied for each tick of it, and knows there what `odd` holds. Propagating that
leaves `y = g(x)` in one block and `y = f(x)` in the other, with no test and no variable.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import Array, Operation, TensorType, Value, types_of
from reactive.machine import Guard, Slot
from reactive.sync.ir import FREE, WRITES, Block, Func, Instance, operation
from reactive.sync.periods import Period, period_of
from reactive.sync.simulation import Simulation, is_foldable

# A function may grow to this many times its operations, and this many more.
GROWTH, ALLOWANCE = 3, 128
MAX_PERIOD = 64  # in ticks, with the lead
_CHOICES = ("sync.merge", "select")

Facts: TypeAlias = dict[Slot, Array | Slot]
"""What scalar variables are known to hold as a block starts: a constant, or the same as another variable."""


def expand(main: Func) -> Func:
    """Expands `main` and all that it instantiates, each over the longest period that keeps it small enough."""
    done: dict[Func, Func] = {}

    def expanded(func: Func) -> Func:
        if func not in done:
            instances = {inner: replace(inner, func=expanded(inner.func)) for inner in func.instances()}
            best = _unrolled(func, Period(0, 1, {}), instances)
            limit = GROWTH * size(best) + ALLOWANCE
            for period in _periods(func.blocks[0]):
                if size(longer := _unrolled(func, period, instances)) > limit:
                    break
                best = longer
            done[func] = best
        return done[func]

    return expanded(main)


def size(func: Func) -> int:
    """Its operations, with those of an instance wherever that is resumed."""
    return sum(size(op.attrs["instance"].func) if op.name == "sync.inst" else op.name not in FREE for op in func.ops())


def _periods(block: Block) -> Iterator[Period]:
    """Ever longer ones, each of which decides more of the block's conditions."""
    conditions = [condition for op in block.body for condition, _ in block.guard(op)]
    conditions += [op.operands[0] for op in block.body if op.name in _CHOICES]
    simulation = Simulation(block, max_calls=math.inf)  # the runs are short
    groups = dict.fromkeys(filter(None, (simulation.deciding([x]) for x in dict.fromkeys(conditions))))
    lengths = {group: found.ticks for group in groups if (found := period_of(simulation, group, MAX_PERIOD))}
    chosen = frozenset[Slot]()
    for group in sorted(lengths, key=lengths.__getitem__):
        if not group <= chosen and (found := period_of(simulation, chosen | group, MAX_PERIOD)):
            chosen |= group
            yield found


def _unrolled(func: Func, period: Period, instances: dict[Instance, Instance]) -> Func:
    (block,), ticks, loop = func.blocks, list(range(period.ticks)), period.lead
    if loop == 0 and len(ticks) > 1:
        # The first tick goes before the loop: initial values would hide that variables are equal from then on.
        ticks, loop = [*ticks, 0], 1
    periodic = {slot: period.columns[value] for slot, value in block.carried.items() if value in period.columns}
    facts: Facts = {slot: slot.initial for slot in block.carried if slot.type.size == 1}
    blocks = []
    for number, tick in enumerate(ticks):
        known = {slot: column[tick, ...].reshape(slot.initial.shape) for slot, column in periodic.items()}
        copy = _Copy(block, instances)
        blocks.append(copy.run(({} if number == loop else facts) | known))
        facts = copy.facts()
    return _without_dead(replace(func, blocks=blocks, loop=loop))


class _Copy:
    """Copies a block, propagating constants and what scalar variables hold."""

    def __init__(self, block: Block, instances: dict[Instance, Instance]) -> None:
        self.block, self.instances = block, instances
        self.ops: list[Operation] = []
        self.guards: dict[Operation, Guard] = {}
        self.new: dict[Value, Value] = {}
        self.contents: dict[Value, Value] = {}

    def run(self, facts: Facts) -> Block:
        carried = {slot: Value(slot.type, name=slot.name) for slot in self.block.carried}
        known = {
            slot: self.read(fact, carried[fact]) if isinstance(fact, Slot) else self.constant(fact)
            for slot, fact in facts.items()
        }
        for slot, old in self.block.carried.items():
            self.new[old] = self.assign(slot, known[slot]) if slot in known else carried[slot]
        for op in self.block.body:
            self.new.update(zip(op.results, self.copied(op), strict=True))
        leaving = {slot: self.new[version] for slot, version in self.block.leaving.items()}
        return Block.of(carried, self.ops, self.guards, leaving)

    def facts(self) -> Facts:
        """Those of the next block."""
        facts: Facts = {}
        holders: dict[Value, Slot] = {}
        for slot, version in self.block.leaving.items():
            if (value := self.contents.get(self.new[version])) is None:
                continue
            if value.constant is not None:
                facts[slot] = value.constant
            elif holders.setdefault(value, slot) is not slot:
                facts[slot] = holders[value]
        return facts

    def add(self, op: Operation, guard: Guard = ()) -> Operation:
        self.ops.append(op)
        self.guards[op] = guard
        return op

    def constant(self, array: Array) -> Value:
        type = TensorType(array.dtype, array.shape)
        return self.add(operation("const", [], [type], value=array, dtype=array.dtype)).result

    def undef(self, type: TensorType) -> Value:
        return self.add(operation("sync.undef", [], [type], type=type)).result

    def read(self, slot: Slot, version: Value) -> Value:
        if version not in self.contents:
            self.contents[version] = self.add(operation("sync.read", [version], [slot.type], variable=slot)).result
        return self.contents[version]

    def assign(self, slot: Slot, value: Value) -> Value:
        """Without a guard, so the old version is not needed."""
        op = self.add(operation("sync.assign", [self.undef(slot.type), value], [slot.type], variable=slot))
        if slot.type.size == 1:
            self.contents[op.result] = value
        return op.result

    def copied(self, op: Operation) -> list[Value]:
        operands = [self.new[operand] for operand in op.operands]
        tests = [(self.new[condition], on) for condition, on in self.block.guard(op)]
        if any(test.constant is not None and bool(test.constant) != on for test, on in tests):
            return operands[:1] if op.name in WRITES else [self.undef(result.type) for result in op.results]
        guard = tuple(dict.fromkeys((test, on) for test, on in tests if test.constant is None))
        constants = [array for operand in operands if (array := operand.constant) is not None]
        if op.name == "sync.read" and op.result.type.size == 1 and (not guard or operands[0] in self.contents):
            return [self.read(op.attrs["variable"], operands[0])]
        if op.name == "sync.assign" and not guard:
            version = self.assign(op.attrs["variable"], operands[1])
            self.ops[-1].location = op.location
            return [version]
        if op.name in _CHOICES and (test := operands[0].constant) is not None and test.size == 1:
            chosen = operands[1 if test.item() else 2]
            if chosen.type == op.result.type:
                return [chosen]
        if operands and len(constants) == len(operands) and is_foldable(op):
            return [self.constant(array) for array in evaluate(op, constants)]
        copy = operation(op.name, operands, types_of(op.results))
        copy.attrs, copy.regions, copy.location = op.attrs, op.regions, op.location
        if op.name == "sync.inst":
            copy.attrs = op.attrs | {"instance": self.instances[op.attrs["instance"]]}
        for old, result in zip(op.results, copy.results, strict=True):
            result.name = old.name
        return self.add(copy, guard).results


def _without_dead(func: Func) -> Func:
    """Keeps what an output or an instance needs, on this tick or a later one."""
    live = [set[Slot]() for _ in func.blocks]
    kept: dict[int, list[Operation]] = {}
    changed = True
    while changed:
        changed = False
        for number, block in reversed(list(enumerate(func.blocks))):
            needed, kept[number] = {block.leaving[slot] for slot in live[func.after(number)]}, []
            for op in reversed(block.body):
                if not op.results or op.name == "sync.inst" or needed.intersection(op.results):
                    needed.update(block.needs(op))
                    kept[number].append(op)
            found = {slot for slot, argument in block.carried.items() if argument in needed}
            changed, live[number] = changed or found != live[number], found
    blocks = [
        Block.of(
            {slot: value for slot, value in block.carried.items() if slot in live[number]},
            kept[number][::-1],
            {op: block.guard(op) for op in kept[number]},
            {slot: value for slot, value in block.leaving.items() if slot in live[func.after(number)]},
        )
        for number, block in enumerate(func.blocks)
    ]
    return replace(func, blocks=blocks)
