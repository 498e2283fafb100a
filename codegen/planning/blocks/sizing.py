"""How many ticks go into one block. More rows make more use of each weight, until the stacks outgrow the cache."""

import math

from codegen.planning.blocks.clocks import Clocks
from codegen.planning.blocks.dependencies import Dependencies
from codegen.planning.blocks.stages import clock_of, is_read_in_place
from codegen.policy import Policy
from midlevel_tosa.ops import Trait, has

# The rows that the slowest product should get, and the bytes of the largest stack: with memory to spend, and without.
_AMPLE, _SCARCE = (64, 256 << 10), (8, 8 << 10)


def block_ticks(graph: Dependencies, clocks: Clocks, policy: Policy) -> int:
    """A longer step is cut into equal blocks."""
    (rows, room), frames = _AMPLE if policy.spends_memory else _SCARCE, graph.machine.pacing.frames
    rates = [rate for op in graph.placed if has(op, Trait.WEIGHTED) and (rate := clock_of(graph, clocks, op).rate)]
    flows = [
        value.type.nbytes * (clock_of(graph, clocks, value.op).rate if value.op else 1)
        for op in graph.placed
        for value in graph.sources(op)
        if not value.made_by("step.line", "step.load") and not is_read_in_place(graph, value, op)
    ]
    fitting = 2 ** math.floor(math.log2(max(room / max(*flows, 1, 1), 1)))
    most = min(math.ceil(rows / min(rates, default=1)), fitting, clocks[()].window or frames)
    return math.ceil(frames / math.ceil(frames / most))
