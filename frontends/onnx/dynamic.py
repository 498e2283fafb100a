"""Finds the activations that a model quantizes on the fly only to multiply them, which can stay in float."""

from collections import defaultdict
from collections.abc import Sequence

import onnx

NOTE = (
    "The model quantizes its activations on the fly. They stay in float here, with the weights still stored as "
    "integers, so the results differ slightly from the source runtime's."
)


def _casts_to_float(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and any(a.name == "to" and a.i == onnx.TensorProto.FLOAT for a in node.attribute)


def staying_in_float(nodes: Sequence[onnx.NodeProto], leaving: set[str]) -> set[str]:
    """The first output of each DynamicQuantizeLinear that may give its input back, with scale 1 and zero point 0.

    That holds if all that it feeds is a product, a cast to float, and a multiplication by its scale. `leaving` names
    the tensors that something other than `nodes` reads.
    """
    users: defaultdict[str, list[onnx.NodeProto]] = defaultdict(list)
    for node in nodes:
        for name in node.input:
            users[name].append(node)
    for name in leaving:
        users[name].append(onnx.NodeProto(output=[""]))

    def only_scaled(q: str, scale: str, zero: str) -> bool:
        fused = [node for node in users[q] if node.op_type == "MatMulIntegerToFloat"]
        plain = [node for node in users[q] if node.op_type in ("MatMulInteger", "ConvInteger")]
        paired = all(node.input[0:5:2] == [q, scale, zero] for node in fused) and all(
            [q, zero] in (node.input[0::2], node.input[1::2]) for node in plain
        )
        if not paired or not len(users[q]) == len(users[zero]) == len(fused) + len(plain):
            return False
        casts = [user for node in plain for user in users[node.output[0]]]
        if not all(map(_casts_to_float, casts)):
            return False
        ends = [user for node in casts for user in users[node.output[0]]]
        # The scale gets there directly, or in a product with the other side's.
        scalers = [node for node in users[scale] if node not in fused]
        arrivals = [user for node in scalers for user in ([node] if node in ends else users[node.output[0]])]
        same = sorted(node.output[0] for node in arrivals) == sorted(node.output[0] for node in ends)
        return same and all(node.op_type == "Mul" for node in ends + scalers)

    dynamic = [node for node in nodes if node.op_type == "DynamicQuantizeLinear" and len(node.output) == 3]
    return {node.output[0] for node in dynamic if only_scaled(*node.output)}
