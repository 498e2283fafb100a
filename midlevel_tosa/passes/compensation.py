"""Kahan's compensated summation, which keeps the rounding error of a running sum from growing with the stream.

Beside the total, the state holds its excess: by how much rounding has made it too large. The next term makes up for it.
"""

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.ir import F32, Graph, Operation, Value, ancestors
from midlevel_tosa.rewrite import inline

# A float sum of more terms than this is compensated.
_MAX_PLAIN_SUM = 256
# Below this, four terms of its series give exp(x) - 1 to the last digit.
_SLOW_DECAY = 1 / 32


def is_long(length: Dim, chunk: int = 1) -> bool:
    return isinstance(length, Length) or length > _MAX_PLAIN_SUM * chunk


def compensated_add(b: Builder, total: Value, excess: Value, term: Value) -> tuple[Value, Value]:
    """The new total, and its excess."""
    term = b.sub(term, excess)
    error = b.sub(b.sub(b.add(total, term), total), term)
    return b.add(total, term), b.pointwise("select", b.op("equal", error, error), error, 0)  # an infinite sum stays so


def _compensated_decay(b: Builder, total: Value, excess: Value, rate: Value, term: Value) -> tuple[Value, Value]:
    """A factor next to 1 has few digits of its rate, so a slow decay is a term of the sum instead."""
    factor, is_slow = b.op("exp", rate), b.pointwise("greater", _SLOW_DECAY, b.op("abs", rate))
    series = b.add(b.mul(rate, 1 / 24), 1 / 6)
    for coefficient in (1 / 2, 1, 0):
        series = b.add(b.mul(series, rate), coefficient)
    kept = b.where(is_slow, total, b.mul(total, factor))
    return compensated_add(b, kept, b.mul(excess, factor), b.where(is_slow, b.add(b.mul(total, series), term), term))


def with_compensation(body: Graph, carries: int) -> tuple[Graph, int]:
    """A loop's body with one more carry, after the others, for each that is a running sum. Gives their number."""
    states = body.arguments[:carries]
    sums = {new.op: old for old, new in zip(states, body.results, strict=False) if new.op and _is_sum(new.op, old)}
    if not sums:
        return body, 0
    b = Builder()
    arguments = [b.argument(x.type, x.name) for x in states]
    excesses = {op: b.argument(x.type, "excess") for op, x in sums.items()}
    arguments += [b.argument(x.type, x.name) for x in body.arguments[carries:]]

    def rule(_: Builder, op: Operation, operands: list[Value]) -> Value | None:
        if op not in sums:
            return None
        total = operands.pop(op.operands.index(sums[op]))
        step = compensated_add if op.name == "add" else _compensated_decay
        total, excesses[op] = step(b, total, excesses[op], *operands)
        return total

    results = inline(b, body, arguments, rule)
    return b.finish([*results[:carries], *excesses.values(), *results[carries:]]), len(sums)


def _is_sum(op: Operation, carry: Value) -> bool:
    """A gated cell adds to its state too, but forgets its errors."""
    if op.name == "decay_add":
        return op.operands[0] is carry
    terms = [x for x in op.operands if x is not carry]
    return op.name == "add" and carry.dtype == F32 and len(terms) == 1 and carry not in ancestors(terms)
