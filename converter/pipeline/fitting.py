"""Makes a conversion fit --max-ram and --max-flash, by compiling it again under ever more sparing policies.

The first code that fits both is taken, and the ordinary code comes first. Under each policy, the arena is held to the
room that the state leaves, which `codegen/planning/stripes/` sees to.

If nothing fits, the result is the nearest code, which the caller refuses with its sizes. Those are then budgets that
work: the smallest arena of each policy is among the attempts whatever the budgets are.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeAlias

from codegen.policy import Policy
from codegen.program import Program
from converter.options import Options
from converter.pipeline.compiled import Compiled
from converter.pipeline.footprint import flash_bytes, ram_bytes

Compile: TypeAlias = Callable[[Policy], Compiled]
_ATTEMPTS = 3


def fit(ordinary: Compiled, options: Options, compile: Compile, reserved_flash: int = 0) -> Compiled:
    """`compile` gives the same model under another policy. `reserved_flash` is for what is not the model's own."""

    def excess_ram(compiled: Compiled) -> int:
        return 0 if options.max_ram is None else max(ram_bytes(compiled.program) - options.max_ram, 0)

    def excess_flash(compiled: Compiled) -> int:
        if options.max_flash is None:
            return 0
        return max(sum(flash_bytes(compiled.program, "c" in options.emit)) + reserved_flash - options.max_flash, 0)

    nearest, least = ordinary, None
    for compiled in _attempts(ordinary, options, compile):
        if excess_ram(compiled) and least is not None and not least[1]:
            continue  # no need to measure its flash
        ram, flash = excess_ram(compiled), excess_flash(compiled)
        if not ram and not flash:
            return compiled
        # To miss one budget is better than to miss both, and RAM is the scarcer.
        if least is None or (bool(ram and flash), ram, flash) < least:
            nearest, least = compiled, (bool(ram and flash), ram, flash)
    return nearest


def _attempts(ordinary: Compiled, options: Options, compile: Compile) -> Iterator[Compiled]:
    """From the fastest to the smallest."""
    yield ordinary
    if ordinary.program.block_ticks:
        yield (ordinary := compile(replace(ordinary.program.policy, runs_blocks=False)))
    if ordinary.shifting:
        yield (ordinary := compile(replace(ordinary.program.policy, makes_rings=False)))
    limit, policies = options.max_ram, _policies(ordinary.program, options.max_flash is not None)
    if limit is None:
        yield from map(compile, policies[1:])
        return
    tried: list[Policy] = []
    for policy in policies:
        # Stripes of padded copies, or whole tensors without those: either may be the faster.
        rivals = [policy, replace(policy, spends_memory=False)][: 1 + policy.spends_memory]
        found = [_within(limit, ordinary.program, compile, rival) for rival in rivals if rival not in tried]
        yield from sorted(found, key=lambda compiled: compiled.program.fitted_cost)
        tried += rivals
    for policy in policies if options.max_flash is not None else ():
        yield compile(replace(policy, arena_bytes=0))


def _policies(ordinary: Program, saves_flash: bool) -> list[Policy]:
    steps = [replace(ordinary.policy, runs_blocks=False)]
    steps += [replace(steps[-1], spends_flash=False)] * saves_flash
    steps += [replace(steps[-1], spends_memory=False)]
    steps += [replace(steps[-1], spends_workspace=False, choices={})] * saves_flash
    smallest = replace(steps[-1], spends_flash=False, spends_workspace=False, unrolls=False, choices={})
    if ordinary.target.has_routines:  # either of scheduling and unrolling may be what takes the room
        plain = replace(steps[0], spends_flash=False, schedules=False)
        steps += [plain, smallest, replace(smallest, schedules=False)]
    steps += [smallest]
    return [step for number, step in enumerate(steps) if step not in steps[:number]]


def _within(limit: int, ordinary: Program, compile: Compile, policy: Policy) -> Compiled:
    """One that fits this much RAM, or else the smallest. Threads and queues take RAM that only trying tells."""
    is_in_state = bool(ordinary.spread and ordinary.spread.delay)
    goal = limit - ordinary.state_bytes + _arena_bytes(ordinary) * is_in_state
    for _ in range(_ATTEMPTS):
        compiled = compile(replace(policy, arena_bytes=max(goal, 0)))
        excess, arena = ram_bytes(compiled.program) - limit, _arena_bytes(compiled.program)
        if excess <= 0 or arena > goal:
            return compiled
        goal = arena - excess
    return compile(replace(policy, arena_bytes=0))


def _arena_bytes(program: Program) -> int:
    return max((item.offset + item.nbytes for item in program.arena), default=0)
