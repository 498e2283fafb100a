"""Turns a model of whole sequences into a lus program that takes one frame on each tick.

`program` chooses what a step is, from what `detection` finds. `main_node` then has `walk` go over the graph once, or
`hops` for overlapping windows. The walk gives each tensor one of the `labels`, by the `rules` for its operator. Those
build on `sliding` and `frames`, which use the ring buffers of `delays` and the clocks of the `timeline`.
"""

from reactive.streaming.plan import Mode, Plan, Streamed, StreamOptions
from reactive.streaming.program import to_program

__all__ = ["Mode", "Plan", "StreamOptions", "Streamed", "to_program"]
