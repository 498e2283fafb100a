"""Finds the conditions that no input affects, and the ticks after which they repeat."""

from collections.abc import Iterator
from dataclasses import dataclass

from midlevel_tosa.ir import Array, Operation, Value
from midlevel_tosa.ops import definition
from reactive.machine import Slot
from reactive.sync.interpreter import history
from reactive.sync.ir import Block

MAX_PHASES = 64


@dataclass(frozen=True)
class Period:
    """What some variables hold before each tick. After the last of these ticks comes number `loop` again."""

    phases: list[dict[Slot, Array]]
    loop: int


def periods(block: Block) -> Iterator[Period]:
    """Ever longer ones, each of which decides more conditions. The block loops on itself."""
    sources = _sources(block)
    conditions = [condition for op in block.body for condition, _ in block.guard(op)]
    conditions += [op.operands[0] for op in block.body if op.name in ("sync.merge", "select")]
    closures = (_closure(block, sources, condition) for condition in dict.fromkeys(conditions))
    clocks = list(dict.fromkeys(closure for closure in closures if closure))
    every = frozenset[Slot]().union(*clocks)
    ops = [op for op in block.body if op.results and op.results[0] in sources and sources[op.results[0]] <= every]
    carried, leaving = ({slot: values[slot] for slot in every} for values in (block.carried, block.leaving))
    states = history(Block.of(carried, ops, block.guards, leaving), MAX_PHASES + 1 if clocks else 0)

    def period(variables: frozenset[Slot]) -> Period | None:
        seen, phases = dict[tuple[bytes, ...], int](), list[dict[Slot, Array]]()
        for state in states:
            phase = {slot: array for slot in variables if (array := state[slot]) is not None}
            loop = seen.setdefault(tuple(array.tobytes() for array in phase.values()), len(phases))
            if loop < len(phases):
                return Period(phases, loop)
            phases.append(phase)
        return None

    lengths = {clock: len(found.phases) for clock in clocks if (found := period(clock))}
    chosen = frozenset[Slot]()
    for clock in sorted(lengths, key=lambda clock: lengths[clock]):
        if not clock <= chosen and (found := period(chosen | clock)):
            chosen |= clock
            yield found


def is_foldable(op: Operation) -> bool:
    return bool(definition(op).evaluate) and not op.regions and all(result.type.size == 1 for result in op.results)


def _sources(block: Block) -> dict[Value, frozenset[Slot]]:
    """For each value that follows from scalar variables alone within the tick: those variables."""
    sources = {value: frozenset([slot]) for slot, value in block.carried.items() if slot.type.size == 1}
    for op in block.body:
        plain = op.name in ("const", "sync.read", "sync.assign", "sync.merge") or is_foldable(op)
        if plain and all(value in sources for value in block.needs(op)):
            sources |= dict.fromkeys(op.results, frozenset[Slot]().union(*(sources[v] for v in block.needs(op))))
    return sources


def _closure(block: Block, sources: dict[Value, frozenset[Slot]], condition: Value) -> frozenset[Slot] | None:
    """The variables that decide a condition on every tick, if they are all that does."""
    found, stack = set[Slot](), [condition]
    while stack:
        if (value := stack.pop()) not in sources:
            return None
        stack += [block.leaving[slot] for slot in sources[value] - found]
        found |= sources[value]
    return frozenset(found)
