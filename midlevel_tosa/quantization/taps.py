"""Makes a graph give some of its inner values as further results, also those inside its regions."""

from collections.abc import Container

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Graph, Operation, Value
from midlevel_tosa.rewrite import copy


def with_taps(graph: Graph, wanted: Container[Value]) -> tuple[Graph, list[Value]]:
    """The new graph, and the values that follow its own results.

    Each is float32, with one more axis in front for the turns of any loops. It is NaN in a branch that was not taken.
    """
    b, taps = Builder(), dict[Value, Value]()
    new = {x: b.argument(x.type, x.name) for x in graph.arguments}
    for op in graph.ops:
        with b.at(op.location):
            operands = [new[x] for x in op.operands]
            results, inner = _with_regions(b, op, operands, wanted) if op.regions else (copy(b, op, operands), [])
        new.update(zip(op.results, results, strict=False))
        for old, value in zip(inner, results[len(op.results) :], strict=True):
            taps[old] = b.reshape(value, (-1, *old.shape))
    taps |= {old: b.unsqueeze(b.cast(value, F32), 0) for old, value in new.items() if old in wanted}
    return b.finish([*(new[x] for x in graph.results), *taps.values()]), list(taps)


def _with_regions(
    b: Builder, op: Operation, operands: list[Value], wanted: Container[Value]
) -> tuple[list[Value], list[Value]]:
    if op.name == "while_loop":
        return copy(b, op, operands), []
    tapped = [with_taps(region, wanted) for region in op.regions]
    extras = [body.results[len(body.results) - len(values) :] for body, values in tapped]
    regions = []
    for (body, _), own in zip(tapped, extras, strict=True):
        inner = Builder()
        inner.graph = Graph(body.arguments, list(body.ops))
        absent = inner.const(np.nan, F32)
        more = [x if extra is own else inner.broadcast(absent, x.shape) for extra in extras for x in extra]
        regions.append(inner.finish([*body.results[: len(body.results) - len(own)], *more]))
    return b.build(op.name, operands, op.attrs, regions), [x for _, values in tapped for x in values]
