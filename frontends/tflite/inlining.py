"""Removes the operators that only wrap something, so that patterns and lowerings see what is inside.

A STABLEHLO_COMPOSITE names a computation, and holds a subgraph of ordinary operators that defines it. DENSIFY gives the
sparse constant that the reader has already expanded. Weights stay constants through both.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from frontends.tflite.files import Operator, Subgraph
from frontends.tflite.tensors import Tensor
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require

COMPOSITE = "STABLEHLO_COMPOSITE"
COPY = "copy"
"""Gives its input's bytes under another description."""


def inlined(graph: Subgraph, callee: Callable[[int], Subgraph]) -> Subgraph:
    """`callee` gives a subgraph by its index, itself inlined."""
    operators: list[Operator] = []
    constants: dict[Tensor, Tensor] = {}
    waiting = graph.operators[::-1]
    while waiting:
        op = waiting.pop()
        op = replace(op, inputs=[x and constants.get(x, x) for x in op.inputs])
        with Builder().at(op.location):
            if op.kind == COMPOSITE and not op.is_custom:
                require(len(op.callees) == 1, "it has no decomposition")
                waiting += _decomposed(op, callee(op.callees[0]))[::-1]
            elif constant := _constant(op):
                constants[op.outputs[0]] = constant
            else:
                operators.append(op)
    return replace(graph, operators=operators, outputs=[constants.get(x, x) for x in graph.outputs])


def _constant(op: Operator) -> Tensor | None:
    if op.is_custom or len(op.inputs) != 1 or len(op.outputs) != 1 or not (x := op.inputs[0]) or x.data is None:
        return None
    result = replace(op.outputs[0], shape=x.shape, signature=x.shape, data=x.data)
    if op.kind in (COPY, "DENSIFY") and x.kind == result.kind:
        return result
    if op.kind == "CAST" and x.kind == "float64":  # the graph would round it to float32 first
        with np.errstate(all="ignore"):
            return replace(result, data=x.data.astype(op.outputs[0].dtype))
    return None


def _decomposed(op: Operator, body: Subgraph) -> list[Operator]:
    """The body's operators, on copies of its tensors, since several composites may share one body."""
    arguments = [x for x in op.inputs if x]
    fits = (len(arguments), len(op.outputs)) == (len(body.inputs), len(body.outputs))
    require(fits, "its decomposition has other inputs or outputs")
    passed = dict(zip(body.inputs, arguments, strict=True))
    renamed = {inner: outer for inner, outer in passed.items() if inner.means_the_same_as(outer)}
    entry = {inner: outer for inner, outer in passed.items() if inner not in renamed}

    def own(x: Tensor) -> Tensor:
        if x not in renamed:
            renamed[x] = x if x.is_variable else replace(x, name=f"{op.location.name}/{x.name}")
        return renamed[x]

    def copies(sources: Sequence[Tensor], targets: Sequence[Tensor]) -> list[Operator]:
        return [Operator(COPY, False, [x], [y], {}, frozenset()) for x, y in zip(sources, targets, strict=True)]

    return [
        *copies([*entry.values()], [*map(own, entry)]),
        *(replace(x, inputs=[y and own(y) for y in x.inputs], outputs=[*map(own, x.outputs)]) for x in body.operators),
        *copies([*map(own, body.outputs)], op.outputs),
    ]
