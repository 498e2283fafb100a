"""ONNX's sequences and optionals, whose number of tensors must be known when converting."""

from frontends.layers import tensors
from frontends.layers.tensors import axis_of, fixed
from frontends.onnx.control import copy_body
from frontends.onnx.node import Bundle, OnnxNode, lowers
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import BOOL, I64, Value


def _position(node: OnnxNode, index: int, default: int, last: int) -> int:
    count = len(node.sequence(0))
    position: int = node.scalar(index, "a position in a sequence") if node.optional(index) else default
    require(-count <= position <= last, f"a sequence of {count} has no position {position}")
    return position + count if position < 0 else position


@lowers("SequenceEmpty", "SequenceConstruct")
def _construct(b: Builder, node: OnnxNode) -> Value:
    node.without_effect("dtype")
    return Bundle(node.operands)


@lowers("SequenceLength")
def _length(b: Builder, node: OnnxNode) -> Value:
    return b.const(len(node.sequence(0)), I64)


@lowers("SequenceAt", "SequenceErase")
def _pick(b: Builder, node: OnnxNode) -> Value:
    items = node.sequence(0)
    picked = items.pop(_position(node, 1, -1, len(items) - 1))
    return picked if node.kind == "SequenceAt" else Bundle(items)


@lowers("SequenceInsert")
def _insert(b: Builder, node: OnnxNode) -> Value:
    items = node.sequence(0)
    items.insert(_position(node, 2, len(items), len(items)), node[1])
    return Bundle(items)


@lowers("SplitToSequence")
def _split(b: Builder, node: OnnxNode) -> Value:
    x, axis, sizes, keep = node[0], node.axis(0), node.dims(1, "split"), node.get("keepdims", 1)
    if sizes is not None and node[1].rank:
        return Bundle(tensors.split(b, x, axis, sizes))
    length, size = (fixed(dim, "the length of a sequence") for dim in (x.shape[axis], sizes[0] if sizes else 1))
    require(size > 0, "the size of the parts is positive")
    parts = [b.slice(x, axis, i * size, min(size, length - i * size)) for i in limits.unrolled(-(-length // size))]
    return Bundle(parts if keep or sizes else [b.squeeze(part, axis) for part in parts])


@lowers("ConcatFromSequence")
def _concat(b: Builder, node: OnnxNode) -> Value:
    items, stacked = node.sequence(0), node.one_of("new_axis", 0, 1)
    require(items, "the sequence is empty")
    axis = axis_of(node.need("axis"), items[0].rank + stacked)
    return b.concat([b.unsqueeze(item, axis) for item in items] if stacked else items, axis)


@lowers("SequenceMap")
def _map(b: Builder, node: OnnxNode) -> list[Value]:
    graph, count = node.need("body"), len(node.sequence(0))
    columns = [
        node.sequence(i) if isinstance(x, Bundle) else [node.typed(i)] * count for i, x in enumerate(node.inputs)
    ]
    require(all(len(column) == count for column in columns), "the sequences differ in length")
    rows = [copy_body(b, node, [column[i] for column in columns]) for i in range(count)]
    return [Bundle([row[i] for row in rows]) for i in range(len(graph.output))]


@lowers("Optional")
def _optional(b: Builder, node: OnnxNode) -> Value:
    node.without_effect("type")
    return Bundle([x for x in node.inputs if x], optional=True)


@lowers("OptionalHasElement", "OptionalGetElement")
def _element(b: Builder, node: OnnxNode) -> Value:
    """Anything but an optional stands for itself."""
    items = [x for x in node.inputs if x]
    if items and isinstance(items[0], Bundle) and items[0].optional:
        items = items[0].items
    if node.kind == "OptionalHasElement":
        return b.const(bool(items), BOOL)
    require(items, "the optional is empty")
    return items[0]
