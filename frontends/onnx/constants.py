"""Reads the tensors that a file stores: dense, packed or sparse, and of any numeric type."""

import math

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from frontends.onnx.element_types import DOUBLE, Emulated, carrier_of, is_emulated, name_of
from frontends.onnx.files import DAMAGED
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, Array, Value


def constant(b: Builder, tensor: TensorProto | SparseTensorProto) -> Value:
    if isinstance(tensor, SparseTensorProto):
        return typed_constant(b, _dense(tensor), tensor.values.data_type)
    return typed_constant(b, _array(tensor), tensor.data_type)


def typed_constant(b: Builder, array: Array, code: int) -> Value:
    """`array` holds numbers that the file's type `code` can hold."""
    if not is_emulated(code):
        return b.const(array)
    with np.errstate(over="ignore"):
        return Emulated(b.const(array, carrier_of(code)), code, b.location, array if code == DOUBLE else None)


def _array(tensor: TensorProto) -> Array:
    code = tensor.data_type
    dtype = np.dtype("float64") if code == DOUBLE else carrier_of(code)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise Refusal(f"the external weights {tensor.name!r} are not loaded", "Give the model's path instead.")
    limits.check_tensor(list(tensor.dims))
    try:
        if code == TensorProto.BFLOAT16:  # the upper half of a float32
            bits = np.frombuffer(tensor.raw_data, "<u2") if tensor.raw_data else np.array(tensor.int32_data)
            return (bits.astype(np.uint32) << 16).view(F32).reshape(tensor.dims)
        array = numpy_helper.to_array(tensor)
        if array.dtype.fields and dtype == F32:  # this onnx gives the bits, not the numbers
            raise Refusal(f"the installed onnx cannot read {name_of(code)} tensors", "Upgrade onnx to 1.19 or later.")
        return array.astype(dtype, copy=False)
    except (ValueError, TypeError, IndexError):
        raise Refusal(f"the data of the tensor {tensor.name!r} does not match its shape", DAMAGED) from None


def _dense(tensor: SparseTensorProto) -> Array:
    """Each value has an index into the flattened tensor, or a row of coordinates."""
    shape, values = tuple(tensor.dims), _array(tensor.values)
    limits.check_tensor([abs(dim) for dim in shape], limits.MAX_GENERATED)
    try:
        dense = np.zeros(shape, values.dtype)
        if values.size:
            indices = _array(tensor.indices)
            rows, extent = (indices.T, shape) if indices.ndim == 2 else (indices[None], (math.prod(shape),))
            dense.flat[np.ravel_multi_index(tuple(rows), extent)] = values.reshape(len(indices))
    except (ValueError, TypeError, IndexError):
        raise Refusal(f"the indices of the sparse tensor {tensor.values.name!r} do not fit it", DAMAGED) from None
    return dense
