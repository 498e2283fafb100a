"""Tidies a file's subgraphs before they are lowered: joins operators that only make sense together, drops dead ones."""

from dataclasses import replace
from functools import cache
from typing import TypeAlias

import tflite

from frontends.tflite.files import DAMAGED, Operator, Subgraph
from frontends.tflite.inlining import COPY, inlined
from frontends.tflite.tensors import Tensor
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal

Producers: TypeAlias = dict[Tensor | None, Operator]

SPLICE = "SLICE+CONCATENATION"
"""Takes a tensor, a new part, and the begin and size of the slices that are kept before and after that part."""
MARGINS = "SPACE_TO_BATCH_ND+BATCH_TO_SPACE_ND"
"""Takes a tensor, what the first operator would pad, and what the second would crop. It pads the difference."""
OWN_KINDS = {SPLICE, MARGINS, COPY}

_WITH_EFFECTS = ("ASSIGN_VARIABLE", "CALL_ONCE", "IF", "WHILE")
_WEIGHTED = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


def tidied(subgraphs: list[Subgraph], main: int) -> dict[int, Subgraph]:
    """The subgraphs that the main one reaches, by their indices. Composites are no longer among them."""
    found: dict[int, Subgraph] = {}

    @cache
    def flat(index: int) -> Subgraph:
        return inlined(subgraphs[index], flat)

    def visit(index: int) -> None:
        if index not in found:
            found[index] = _tidied(flat(index))
            for op in found[index].operators:
                for callee in op.callees:
                    visit(callee)

    _check_calls(subgraphs, main)
    visit(main)
    return found


def _check_calls(subgraphs: list[Subgraph], main: int) -> None:
    sound: set[int] = set()

    def visit(index: int, callers: tuple[int, ...]) -> None:
        limits.check_nesting(len(callers))
        if index in callers or not 0 <= index < len(subgraphs):
            raise Refusal(f"the file is damaged: subgraph {index} is missing or calls itself", DAMAGED)
        if index not in sound:
            for callee in contents(index)[1]:
                visit(callee, (*callers, index))
            sound.add(index)

    def contents(index: int) -> tuple[int, list[int]]:
        ops = subgraphs[index].operators
        return len(ops), [x for op in ops for x in op.callees * (limits.LOOP_TRACES if op.kind == "WHILE" else 1)]

    visit(main, ())
    limits.check_expansion(main, contents)


def _tidied(graph: Subgraph) -> Subgraph:
    producers: Producers = {x: op for op in graph.operators for x in op.outputs}
    used: set[Tensor | None] = set(graph.outputs)
    kept = []
    for op in reversed(graph.operators):
        if op.kind in _WITH_EFFECTS or not op.outputs or used.intersection(op.outputs):
            for part in reversed(_dilated(op, producers) or [op]):
                kept.append(_splice(part, producers) or _stored_weights(part, producers) or part)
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


def _numbers(x: Tensor | None) -> list[int]:
    return [] if x is None or x.data is None else list(x.data.ravel().tolist())


def _drops_height(op: Operator) -> bool:
    if op.kind == "SQUEEZE":
        return op.options.get("squeeze_dims") in ([1], [-3])
    if op.kind != "RESHAPE" or len(op.inputs) != 2 or not op.inputs[0] or len(shape := _numbers(op.inputs[1])) != 3:
        return False
    return min(shape[::2]) > 0 and tuple(shape[::2]) == op.inputs[0].signature[::3]


def _dilated(last: Operator, producers: Producers) -> list[Operator] | None:
    """Over a free length, TensorFlow dilates by moving every n-th element into the batch and back. That cannot stream.

    A 1-D convolution also gains a height of 1 on the way, and loses it again.
    """
    if (
        last.kind != "BATCH_TO_SPACE_ND"
        or len(last.inputs) != 3
        or len(block := _numbers(last.inputs[1])) not in (1, 2)
    ):
        return None
    chain = [last]
    for _ in range(4 if len(block) == 1 else 2):
        op = producers.get(chain[0].inputs[0])
        if op is None or op.is_custom or not op.inputs or len(op.outputs) != 1:
            return None
        chain.insert(0, op)
    first, layer = chain[0], chain[len(chain) // 2]
    steps = [layer.options.get(name) for name in ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")]
    plain = steps == [1] * 4 and layer.options.get("padding") == tflite.Padding.VALID
    paired = first.kind == "SPACE_TO_BATCH_ND" and len(first.inputs) == 3 and _numbers(first.inputs[1]) == block
    if layer.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D") or not plain or not paired:
        return None
    dilations = dict(zip(("dilation_h_factor", "dilation_w_factor"), [1, *block][-2:], strict=True))
    middle = [replace(layer, options=layer.options | dilations)]
    if len(block) == 1:
        if chain[1].kind != "EXPAND_DIMS" or _numbers(chain[1].inputs[-1]) not in ([1], [-3]):
            return None
        if not _drops_height(chain[3]):
            return None
        middle = [
            chain[1],
            *middle,
            replace(chain[3], kind="SQUEEZE", options={"squeeze_dims": [1]}, altered=frozenset()),
        ]
    # The tensors in between are copies, since other operators may still read the originals.
    x = replace(first.outputs[0])
    joined = [replace(first, kind=MARGINS, inputs=[first.inputs[0], first.inputs[2], last.inputs[2]], outputs=[x])]
    for op in middle:
        outputs = last.outputs if op is middle[-1] else [replace(op.outputs[0])]
        joined.append(replace(op, inputs=[*joined[-1].outputs, *op.inputs[1:]], outputs=outputs))
    return joined


def _stored_weights(op: Operator, producers: Producers) -> Operator | None:
    """A float layer reads symmetric int8 weights directly, so that they stay a quarter of the size."""
    source = _made_by(op.inputs[1], "DEQUANTIZE", 1, producers) if op.kind in _WEIGHTED and op.inputs[1:] else None
    weights = source.inputs[0] if source else None
    if not weights or weights.data is None or weights.kind not in ("int8", "int4", "int2") or weights.zero_points.any():
        return None
    return replace(op, inputs=[op.inputs[0], weights, *op.inputs[2:]])
