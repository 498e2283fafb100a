"""--max-latency: spreads the work of a busy step over the steps after it, for a fixed delay of every output.

A model whose strided layers run on every fourth step might cost

    10  10  10  90  10  10  10  90

and the processor must be sized for 90. If outputs may come two steps late, each step can do 30 and leave the rest
for later. That 30 is the *allowance*.

1. `pieces` cuts the tick where it can be suspended: between kernel calls, and between the turns of a loop.
2. `allowance` plays the clocks' cycle on the cost model, to find the least allowance that meets every deadline.
3. `entries` writes a step that queues its inputs and resumes the oldest unfinished work.
"""

from codegen.drivers.spread.entries import lower_spread

__all__ = ["lower_spread"]
