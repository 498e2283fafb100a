"""Tidies a file's subgraphs before they are lowered: joins operators that only make sense together, drops dead ones."""

from dataclasses import replace
from typing import TypeAlias

from frontends.tflite.files import DAMAGED, Operator, Subgraph, Tensor
from midlevel_tosa.errors import Refusal

Producers: TypeAlias = dict[Tensor | None, Operator]

SPLICE = "SLICE+CONCATENATION"
"""Takes a tensor, a new part, and the begin and size of the slices that are kept before and after that part."""
OWN_KINDS = {SPLICE}

MAX_NESTING = 16
_WITH_EFFECTS = ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "WHILE")
_WEIGHTED = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def tidied(subgraphs: list[Subgraph]) -> dict[int, Subgraph]:
    """The subgraphs that the first one reaches, by their indices."""
    found: dict[int, Subgraph] = {}

    def visit(index: int, callers: tuple[int, ...]) -> None:
        if index in callers or len(callers) > MAX_NESTING or not 0 <= index < len(subgraphs):
            raise Refusal(f"the file is damaged: subgraph {index} is missing or calls itself", DAMAGED)
        if index not in found:
            found[index] = _tidied(subgraphs[index])
            for op in found[index].operators:
                for callee in op.callees:
                    visit(callee, (*callers, index))

    visit(0, ())
    return found


def _tidied(graph: Subgraph) -> Subgraph:
    producers: Producers = {x: op for op in graph.operators for x in op.outputs}
    used: set[Tensor | None] = set(graph.outputs)
    kept = []
    for op in reversed(graph.operators):
        if op.kind in _WITH_EFFECTS or not op.outputs or used.intersection(op.outputs):
            kept.append(_splice(op, producers) or _stored_weights(op, producers) or op)
            used.update(kept[-1].inputs)
    return replace(graph, operators=kept[::-1])


def _made_by(x: Tensor | None, kind: str, count: int, producers: Producers) -> Operator | None:
    op = producers.get(x)
    return op if op and op.kind == kind and not op.is_custom and len(op.inputs) == count else None


def _splice(op: Operator, producers: Producers) -> Operator | None:
    """A loop writes element i of its output by joining x[:i], the element and x[i+1:]. Those slices have no shape."""
    if op.kind != "CONCATENATION" or len(op.inputs) != 3:
        return None
    head, tail = (_made_by(op.inputs[i], "SLICE", 3, producers) for i in (0, 2))
    alike = {(*x.scales, *x.zero_points) for x in (*op.inputs, *op.outputs) if x}
    if not head or not tail or head.inputs[0] is not tail.inputs[0] or len(alike) > 1:
        return None
    return replace(op, kind=SPLICE, inputs=[head.inputs[0], op.inputs[1], *head.inputs[1:], *tail.inputs[1:]])


def _stored_weights(op: Operator, producers: Producers) -> Operator | None:
    """A float layer reads symmetric int8 weights directly, so that they stay a quarter of the size."""
    source = _made_by(op.inputs[1], "DEQUANTIZE", 1, producers) if op.kind in _WEIGHTED and op.inputs[1:] else None
    weights = source.inputs[0] if source else None
    if not weights or weights.data is None or weights.kind not in ("int8", "int4") or weights.zero_points.any():
        return None
    return replace(op, inputs=[op.inputs[0], weights, *op.inputs[2:]])
