"""TFLite's TOPK_V2."""

from frontends.layers.sorting import top_k
from frontends.layers.tensors import axis_of
from frontends.tflite.node import TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Value


@lowering("TOPK_V2", any_type=True)
def _top_k(b: Builder, node: TfliteNode) -> list[Value]:
    values, positions = top_k(b, node[0], node.integer(1, "k"), axis_of(-1, node[0].rank))
    return [values, b.cast(positions, node.output(1).dtype)]
