"""Expansions into a `while_loop`."""

import numpy as np

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import BOOL, F32, I32, Operation, TensorType, Value
from midlevel_tosa.ops.control import scan_parts
from midlevel_tosa.rewrite import inline
from midlevel_tosa.standard.export.expander import Expander, expands


@expands("scan")
def _scan(b: Expander, op: Operation, *operands: Value) -> list[Value]:
    """The loop carries a counter, the scan's carries, and the stacks that it fills in."""
    carries, sequences, captures = scan_parts(op, operands)
    length, count = op.attrs["length"], len(carries)

    def test(inner: Builder, carried: list[Value]) -> list[Value]:
        return [inner.pointwise("greater", length, carried[0])]

    def body(inner: Builder, carried: list[Value]) -> list[Value]:
        counter, *rest = carried
        place = inner.sub(length - 1, counter) if op.attrs["reverse"] else counter
        elements = [inner.op("take", sequence, place, axis=0) for sequence in sequences]
        results = inline(inner, op.regions[0], rest[:count] + elements + captures)
        stacks = [
            inner.op("dynamic_update", stack, inner.unsqueeze(element, 0), place, axis=0)
            for stack, element in zip(rest[count:], results[count:], strict=True)
        ]
        return [inner.add(counter, 1), *results[:count], *stacks]

    initial = [b.const(0, I32), *carries, *(b.zeros(stack.type) for stack in op.results[count:])]
    return regions.while_loop(b, initial, test, body)[1:]


@expands("top_k")
def _top_k(b: Expander, op: Operation, x: Value) -> Value:
    """Each turn picks the best element that is left."""
    axis, length, largest = x.rank - 1, x.type.static_shape[-1], op.attrs["largest"]
    order = places = b.const(np.arange(length), I32)
    if x.dtype == F32:  # NaN ties with infinity, and `order` then decides
        number = b.op("equal", x, x)
        order = b.add(places, b.mul(b.cast(number if largest else b.op("logical_not", number), I32), length))
        x, worst = b.pointwise("select", number, x, np.inf), -np.inf if largest else np.inf
    else:
        x, worst = b.cast(x, I32), -(2**31) if largest else 2**31 - 1

    def pick(inner: Builder, carried: list[Value]) -> list[Value]:
        (taken,) = carried
        best = inner.op(
            "reduce_max" if largest else "reduce_min", inner.pointwise("select", taken, worst, x), axis=axis
        )
        wins = inner.op("logical_and", inner.op("equal", x, best), inner.op("logical_not", taken))
        first = inner.op("reduce_min", inner.pointwise("select", wins, order, 2 * length), axis=axis)
        place = inner.pointwise("rem", first, length)
        return [inner.op("logical_or", taken, inner.pointwise("equal", places, place)), inner.squeeze(place, axis)]

    _, picks = regions.scan(b, [b.zeros(TensorType(BOOL, x.shape))], [], pick, op.attrs["k"])
    return b.move_axis(picks, 0, axis)
