"""Float division, from the reciprocal that TOSA has instead.

x * (1 / d) rounds twice, so 41 / 41 comes out just below 1. That is harmless, unless the quotient is then rounded to
a whole number. Only such a quotient pays for a correction.
"""

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Graph, Operation, Value
from midlevel_tosa.ops import Trait, has


def rounded_quotients(graph: Graph) -> set[Operation]:
    """The divisions whose results are rounded, perhaps after an offset or a clamp, as in quantization."""
    sensitive: set[Value] = set()
    for op in reversed(graph.ops):
        passes_on = (has(op, Trait.ADDITIVE, Trait.RELAYOUT) or op.name == "clamp") and op.result in sensitive
        if has(op, Trait.ROUNDS) or passes_on:
            sensitive.update(op.operands)
    return {op for op in graph.ops if op.name == "div" and op.result in sensitive}


def quotient(b: Builder, x: Value, divisor: Value, corrected: bool = False) -> Value:
    # The reciprocal of a huge divisor underflows, and that of a tiny one overflows.
    size = b.op("abs", divisor)
    scale = b.pointwise("select", b.pointwise("greater", size, 2.0**64), 2.0**-32, b.const(1, x.dtype))
    scale = b.pointwise("select", b.pointwise("greater", 2.0**-64, size), 2.0**32, scale)
    x, divisor = b.mul(x, scale), b.mul(divisor, scale)
    inverse = b.op("reciprocal", divisor)
    rough = b.mul(x, inverse)
    if not corrected:
        return rough
    # Products of halves are exact, and so is what they leave of x.
    rest = x
    for left in _halves(b, rough):
        for right in _halves(b, divisor):
            rest = b.sub(rest, b.mul(left, right))
    better = b.add(rough, b.mul(rest, inverse))
    return b.op("select", b.op("greater", b.op("abs", rough), b.op("abs", b.sub(better, rough))), better, rough)


def _halves(b: Builder, x: Value) -> tuple[Value, Value]:
    """Veltkamp's split: two numbers of 12 bits whose sum is x."""
    spread = b.mul(x, 2**12 + 1)
    high = b.sub(spread, b.sub(spread, x))
    return high, b.sub(x, high)
