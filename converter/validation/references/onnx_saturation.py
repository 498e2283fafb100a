"""Keeps onnxruntime's 8-bit products exact.

On x86 without VNNI, it adds pairs of uint8 * int8 products in 16 bits, which saturates. Its own switch against that
works only with its optimiser on. The same weights as uint8 take an exact kernel.
"""

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# The positions of the activations' zero point, and of each weight with its zero point.
_PRODUCTS: dict[str, tuple[int | None, list[tuple[int, int]]]] = {
    "ConvInteger": (2, [(1, 3)]),
    "DynamicQuantizeLSTM": (None, [(1, 9), (2, 11)]),
    "DynamicQuantizeMatMul": (None, [(1, 3)]),
    "MatMulInteger": (2, [(1, 3)]),
    "MatMulIntegerToFloat": (4, [(1, 5)]),
    "QGemm": (2, [(3, 5)]),
    "QLinearConv": (2, [(3, 5)]),
    "QLinearMatMul": (2, [(3, 5)]),
}


def without_saturation(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that means the same."""
    result = onnx.ModelProto()
    result.CopyFrom(model)
    _rewrite(result.graph, {})
    return result


def _rewrite(graph: onnx.GraphProto, outer: dict[str, int]) -> None:
    types = outer | {port.name: port.type.tensor_type.elem_type for port in graph.input}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    nodes: list[onnx.NodeProto] = []

    def unsigned(name: str, new: str) -> str:
        """`name` + 128. A zero point that is left out is 0."""
        if not name:
            nodes.append(helper.make_node("Constant", [], [new], value=numpy_helper.from_array(np.array(128, "u1"))))
            return new
        offset = numpy_helper.from_array(np.array(128, np.int32))
        nodes.append(helper.make_node("Constant", [], [f"{new}/offset"], value=offset))
        nodes.append(helper.make_node("Cast", [name], [f"{new}/wide"], to=TensorProto.INT32))
        nodes.append(helper.make_node("Add", [f"{new}/wide", f"{new}/offset"], [f"{new}/sum"]))
        nodes.append(helper.make_node("Cast", [f"{new}/sum"], [new], to=TensorProto.UINT8))
        return new

    for node in map(copy.deepcopy, graph.node):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rewrite(attribute.g, types)
            elif node.op_type == "Constant" and attribute.HasField("t"):
                types[node.output[0]] = attribute.t.data_type
        if node.op_type == "DynamicQuantizeLinear":
            types[node.output[0]] = TensorProto.UINT8
        zero, weights = _PRODUCTS.get(node.op_type, (None, []))
        if zero is None or TensorProto.UINT8 in map(types.get, [node.input[0], *node.input[zero : zero + 1]]):
            for pair in weights:
                if types.get(node.input[pair[0]]) == TensorProto.INT8:
                    node.input.extend([""] * (pair[1] + 1 - len(node.input)))
                    for i in pair:
                        node.input[i] = unsigned(node.input[i], f"{next(filter(None, node.output))}/unsigned{i}")
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)
