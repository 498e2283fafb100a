"""Finds the period of conditions that no input affects, and with it what a machine does on each tick.

Such a condition follows from a few scalar variables, such as counters. They are run from their initial values until
all of them hold what they held before:

    tick                        0  1  2  3  4  5  6  7  8
    odd = false fby not odd     0  1  0  1  0  1  0  1  0
    n = 0 fby min(n + 1, 3)     0  1  2  3  3  3  3  3  3
                                -------  ====               a lead of 3 ticks, then a cycle of 2

Automata are unrolled over such a period. Work counts, output periods, --max-latency and --threads use `tick_costs`.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np

from midlevel_tosa.ir import F32, Array
from reactive.machine import Guard, Machine, Pacing, Slot, StepPort
from reactive.sync.lowering import to_block
from reactive.sync.simulation import Columns, Simulation, TooIrregular, bits_of

# A machine's clocks are followed for this many frames times their operations: some 100,000 frames for most models.
_MAX_OPERATIONS = 12_000_000
_FRAME_OVERHEAD = 30  # in operations
_FIRST_RUN = 64  # in ticks; each further run is four times as long


@dataclass(frozen=True)
class Period:
    """After `lead` ticks, the next `cycle` ticks repeat for ever. `columns` has the variables before each of both."""

    lead: int
    cycle: int
    columns: Columns

    @property
    def ticks(self) -> int:
        return self.lead + self.cycle


def period_of(simulation: Simulation, variables: frozenset[Slot], max_ticks: int) -> Period | None:
    """The shortest. None if the lead and one cycle take more than `max_ticks`."""
    if not variables:
        return Period(0, 1, {})
    ticks = 0
    while ticks < max_ticks:
        ticks = min(max(4 * ticks, _FIRST_RUN), max_ticks)
        try:
            columns = simulation.run(variables, ticks + 1)
        except TooIrregular:
            return None
        contents = [bits_of(column) for column in columns.values()]
        like_the_last = np.flatnonzero(np.all([bits[:-1] == bits[-1] for bits in contents], 0))
        if like_the_last.size:
            cycle = ticks - int(like_the_last[-1])
            lead = int(np.all([bits[:-cycle] == bits[cycle:] for bits in contents], 0).argmax())
            return Period(lead, cycle, {value: column[: lead + cycle] for value, column in columns.items()})
    return None


def tick_costs(
    machine: Machine, costs: dict[Guard, int], patient: bool = False
) -> tuple[list[list[int]], list[list[int]]] | None:
    """The frames of the lead, then those of the cycle. None if the clocks depend on data or floats, or seldom repeat.

    A frame is a list of its own tick and any that drain a window after it. A tick is the sum of the costs of the
    guards that hold on it. With a bit of its own as each guard's cost, that tells which ones do.

    A long pseudo-random clock takes seconds to follow, so only a `patient` caller, which cannot do without, gets it.
    """
    if not any(costs) and not machine.pacing.drains:
        return [], [[sum(costs.values())]]
    block, new = to_block(machine, len(machine.outputs), has_frame=True)
    guards = [tuple((new[condition], on) for condition, on in guard) for guard in costs]
    again = [(*block.guard(op), (op.operands[0], True)) for op in block.body if op.name == "sync.again"]
    simulation = Simulation(block, math.inf) if patient else Simulation(block)
    conditions = [condition for guard in guards + again for condition, _ in guard]
    if (variables := simulation.deciding(conditions)) is None:
        return None
    ops = simulation.operations(conditions + [block.leaving[slot] for slot in variables])
    if any(value.dtype == F32 for op in ops for value in op.results):
        return None  # the generated code may round otherwise, and so tick otherwise
    size = len(ops) + len(again)
    max_frames = _MAX_OPERATIONS // (size + len(costs) + _FRAME_OVERHEAD) + 1
    if (period := period_of(simulation, variables, max_frames * (2 if again else 1))) is None:
        return None
    try:
        holds = [np.broadcast_to(simulation.holds(guard, period.columns), period.ticks) for guard in guards + again]
    except TooIrregular:
        return None

    @cache
    def cost(*truths: bool) -> int:
        return sum(amount for amount, is_true in zip(costs.values(), truths, strict=True) if is_true)

    ticks = list(map(cost, *(column.tolist() for column in holds[: len(guards)]))) if guards else [0] * period.ticks
    lead, cycle = _frames(period, ticks, holds[-1] if again else np.zeros(period.ticks, bool))
    return (lead, cycle) if cycle and len(lead) + len(cycle) <= max_frames else None


def _frames(period: Period, ticks: list[int], again: Array) -> tuple[list[list[int]], list[list[int]]]:
    """Groups the ticks of a period. `again` says of each whether the next one belongs to the same frame."""
    ticks, again = ticks + ticks[period.lead :], np.concatenate([again, again[period.lead :]])
    starts = np.flatnonzero(np.concatenate([[True], ~again]))
    recurring = starts[(starts >= period.lead) & np.isin(starts + period.cycle, starts)]
    if not recurring.size:
        return [], []
    lead, end = np.searchsorted(starts, [recurring[0], recurring[0] + period.cycle])
    frames = [ticks[start:stop] for start, stop in pairwise(starts[: end + 1].tolist())]
    return frames[:lead], frames[lead:]


def timed_outputs(machine: Machine) -> list[StepPort]:
    """The outputs, each with the period and first tick that its clock gives it."""
    outputs = list(machine.outputs)
    for op in machine.step.ops:
        if op.name != "step.output" or not machine.guard(op):
            continue
        port = outputs[op.attrs["index"]]
        if machine.pacing != Pacing() or port != StepPort(port.port, port.type):
            continue  # a printed model states what its streaming worked out
        period, first = 0, 0
        if found := tick_costs(machine, {machine.guard(op): 1}):
            lead, cycle = found
            ticks = [tick for tick, costs in enumerate(lead + cycle * 2) if any(costs)]
            gaps = {later - earlier for earlier, later in pairwise(ticks)}
            if any(map(any, cycle)) and len(gaps) == 1:
                period, first = gaps.pop(), ticks[0]
        outputs[op.attrs["index"]] = replace(outputs[op.attrs["index"]], period=period, first_tick=first + 1)
    return outputs
