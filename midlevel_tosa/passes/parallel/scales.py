"""Finds a parallel scan that `recurrences` had to leave as it was written.

In `p * cumsum(b / (p + eps))`, with p = cumprod(a), the two scales do not cancel. The sum grows as p decays, and both
soon leave the range of float32. What marks such a scan is a scale that goes into a cumulative sum, and then meets
that sum again.
"""

from collections.abc import Container
from dataclasses import dataclass

from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import Trait, has
from midlevel_tosa.passes.parallel.cumulative import cumulative

# A value's size over time goes through these. A bounded function such as tanh ends it, and so does a layer's weights.
_CARRIERS = (
    *("add", "sub", "mul", "div", "negate", "reciprocal", "exp", "log", "pow", "rsqrt", "sqrt", "abs"),
    *("maximum", "minimum", "clamp", "select", "cast", "reduce_sum", "matmul"),
)


@dataclass(frozen=True)
class _Origins:
    """The ranges, cumulative sums and cumulative products that a value is made from."""

    plain: frozenset[Value] = frozenset()
    scales: frozenset[Value] = frozenset()
    """Those that it grows or decays with exponentially."""
    summed: frozenset[Value] = frozenset()
    """Those whose scales went into a cumulative sum."""

    def __or__(self, other: "_Origins") -> "_Origins":
        return _Origins(self.plain | other.plain, self.scales | other.scales, self.summed | other.summed)


def uncancelled_scale(graph: Graph, over_time: Container[Value]) -> Operation | None:
    """The operation in which they meet. Only the sums and products among `over_time` count."""
    origins: dict[Value, _Origins] = {}
    for op in graph.ops:
        parts = [origins[x] for x in op.operands if x in origins]
        found, own = _Origins(), frozenset(op.results[-1:])
        for part in parts:
            if op.name != "scan" and (found.summed & (part.plain | part.summed) or part.summed & found.plain):
                return op
            found |= part
        if op.name == "iota":
            found = _Origins(own)
        elif (kind := cumulative(op)) and op.results[1] in over_time:
            found = _Origins(own, own) if kind.combiner == "mul" else _Origins(own, summed=found.scales)
        elif not parts or not (op.name in _CARRIERS or has(op, Trait.MOVES)):
            continue
        elif op.name == "exp" or (op.name == "pow" and op.operands[1] in origins):
            found |= _Origins(scales=found.plain)
        origins[op.results[-1]] = found
    return None
