"""How many ticks go into one block, and whether blocks gain anything."""

import math

from codegen.planning.blocks.clocks import Clocks
from codegen.planning.blocks.dependencies import Dependencies
from codegen.planning.blocks.stages import Stages, clock_of, is_read_in_place
from codegen.policy import Policy
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.ops import Trait, has

# The rows that the slowest product should get, and the bytes of the largest stack: with memory to spend, and without.
_AMPLE, _SCARCE = (64, 256 << 10), (8, 8 << 10)
_HIDDEN_MACS = 768  # behind each product of a recurrence
_LEAST_MACS = 384  # for each tick, to repay a small core for keeping count of the rows


def gains(graph: Dependencies, clocks: Clocks, stages: Stages, policy: Policy) -> bool:
    """Not beside tiny recurrences. A large core runs the next frame's products while it waits for those, and in blocks
    it would only wait. A small core would save a few cycles, for many times the memory."""
    at_once = [op for stage in stages.others if not stage.is_loop for op in stage.ops if op.name != "step.line"]
    looped = [op for stage in stages.others if stage.is_loop for op in stage.ops if has(op, Trait.WEIGHTED)]
    macs = sum(at(op_macs(op), 0) * clock_of(graph, clocks, op).rate for op in at_once)
    hidden = _HIDDEN_MACS * sum(clock_of(graph, clocks, op).rate for op in looped)
    return bool(at_once) and macs >= hidden + _LEAST_MACS * (not policy.spends_memory)


def tape_pieces(policy: Policy) -> int:
    """A long tape has room to move by its length over this. Less room means more copying."""
    return 1 if policy.spends_memory else 4


def block_ticks(graph: Dependencies, clocks: Clocks, policy: Policy) -> int:
    """More rows make more use of each weight, until the stacks outgrow the cache. A longer step is cut evenly."""
    (rows, room), frames = _AMPLE if policy.spends_memory else _SCARCE, graph.machine.pacing.frames
    rates = [rate for op in graph.placed if has(op, Trait.WEIGHTED) and (rate := clock_of(graph, clocks, op).rate)]
    flows = [
        value.type.nbytes * (clock_of(graph, clocks, value.op).rate if value.op else 1)
        for op in graph.placed
        for value in graph.sources(op)
        if not value.made_by("step.line", "step.load") and not is_read_in_place(graph, value, op)
    ]
    fitting = 2 ** math.floor(math.log2(max(room / max([1, *flows]), 1)))
    most = min(math.ceil(rows / min(rates, default=1)), fitting, clocks[()].window or frames)
    return math.ceil(frames / math.ceil(frames / most))
