"""Streaming rules, for operators that do more along time than treat each frame on its own.

A rule gets the walk, an operation and its operands' labels. It gives the results' labels, or None if it does not apply.
Rules are tried in the order of their registration, in every mode. For y[t] = x[t + 1] - x[t]:

    @RULES.register("difference")
    def difference_over_time(walk, op, operands):
        if time_axis(operands) != op.attrs["axis"]:
            return None
        return walk.slide(op, operands, Sliding(ReceptiveField(kernel=2, stride=1, dilation=1, before=0, after=0)))

What a rule builds with `walk.slide` or `walk.instead` is shared among overlapping windows. A rule that depends on where
a window starts, as a running sum does, asks for `first_stream` and uses the timeline. Under --hop it gets None, and
the operation runs once per window.
"""

from reactive.streaming.rules import accumulators, convolutions, framing, layouts, scans, splices, static_streams
from reactive.streaming.rules.registry import RULES

__all__ = ["RULES", "accumulators", "convolutions", "framing", "layouts", "scans", "splices", "static_streams"]
