"""Weights of fewer than 8 bits. They are read as int8, which changes nothing if they are only dequantized."""

from collections.abc import Sequence

import onnx
from onnx import TensorProto, numpy_helper

from frontends.onnx.files import DAMAGED, array_of
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import I8, Array

_PACKED = (TensorProto.INT4, TensorProto.UINT4, TensorProto.INT2, TensorProto.UINT2)


def weights_of(tensor: TensorProto, nodes: Sequence[onnx.NodeProto], leaving: set[str]) -> Array:
    """`leaving` names the tensors that something other than `nodes` reads."""
    if tensor.data_type not in _PACKED or tensor.data_location == TensorProto.EXTERNAL or tensor.name in leaving:
        return array_of(tensor)
    if any(tensor.name in node.input and node.op_type != "DequantizeLinear" for node in nodes):
        return array_of(tensor)
    limits.check_tensor(list(tensor.dims))
    try:
        return numpy_helper.to_array(tensor).astype(I8)
    except (ValueError, TypeError):
        raise Refusal(f"the data of the tensor {tensor.name!r} does not match its shape", DAMAGED) from None
