"""ONNX's TopK."""

from frontends.layers.sorting import top_k
from frontends.layers.tensors import fixed
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I64, Value


@lowers("TopK")
def _top_k(b: Builder, node: OnnxNode) -> list[Value]:
    node.without_effect("sorted")  # without it, any order will do
    k = node.need("k") if node.opset < 10 else fixed(node.scalar(1, "k"), "k")
    values, positions = top_k(b, node[0], k, node.axis(-1), bool(node.get("largest", 1)))
    return [values, b.cast(positions, I64)]
