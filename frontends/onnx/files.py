"""Reads ONNX files, their external weights and their tensors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto, numpy_helper

from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, U8, U16, U32, U64, Array, DType

DAMAGED = "Export or download the model again."
_DTYPES: dict[int, DType] = {
    TensorProto.FLOAT: F32,
    TensorProto.BOOL: BOOL,
    TensorProto.INT8: I8,
    TensorProto.UINT8: U8,
    TensorProto.INT16: I16,
    TensorProto.INT32: I32,
    TensorProto.INT64: I64,
    TensorProto.UINT16: U16,
    TensorProto.UINT32: U32,
    TensorProto.UINT64: U64,
}
_OTHER_FLOATS = (TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def read(path: Path) -> onnx.ModelProto:
    """The model, with its external weights in place."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise Refusal("the file is damaged, or is not an ONNX model", DAMAGED) from None
    if not _is_text(model):
        raise Refusal("the file is damaged: a name in it is not text", DAMAGED)
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    external = [x for body in bodies for x in _tensors(body) if x.data_location == TensorProto.EXTERNAL]
    unpacked = limits.Unpacked()
    places = [_locate(tensor, path.parent, unpacked) for tensor in external]
    for tensor, place in zip(external, places, strict=True):
        _read_external(tensor, *place)
    return model


def _is_text(message: Any) -> bool:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for field, value in message.ListFields():
        if field.type == field.TYPE_STRING:
            if not isinstance(value, str) and not all(isinstance(item, str) for item in value):
                return False
        elif field.type == field.TYPE_MESSAGE and field.name != "value_info":
            parts = [value] if hasattr(value, "ListFields") else value
            if not all(map(_is_text, parts)):
                return False
    return True


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _tensors(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[TensorProto]:
    if isinstance(body, onnx.GraphProto):
        yield from body.initializer
    for node in body.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for graph in subgraphs(node):
            yield from _tensors(graph)


def _locate(tensor: TensorProto, folder: Path, unpacked: limits.Unpacked) -> tuple[Path, int, int]:
    """The file, offset and length of external weights."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    name = entries.get("location", "")
    try:
        path = (folder / name).resolve()
        if not path.is_relative_to(folder.resolve()):
            raise Refusal(f"the weights file {name!r} is outside the model's folder", "Keep it beside the model.")
        if not path.is_file():
            raise Refusal(f"the external weights file {name!r} is missing", "Put it in the same folder as the model.")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise Refusal(f"the external weights file {name!r} is too short for {tensor.name!r}", DAMAGED)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last is a cycle of symbolic links
        raise Refusal(f"cannot read the external weights file {name!r} ({error})", DAMAGED) from None
    unpacked.add(length, tensor.name)
    return path, offset, length


def _read_external(tensor: TensorProto, path: Path, offset: int, length: int) -> None:
    try:
        with path.open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
    except OSError as error:
        raise Refusal(f"cannot read the external weights file {path.name!r} ({error.strerror})", DAMAGED) from None
    tensor.data_location = TensorProto.DEFAULT


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else f"type {code}"
        raise Refusal(f"{name.lower()} tensors are not supported", "Export the model with float32 or integer tensors.")
    return _DTYPES[code]


def array_of(tensor: TensorProto) -> Array:
    """Constants of any float type become float32."""
    dtype = F32 if tensor.data_type in _OTHER_FLOATS else dtype_of(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise Refusal(f"the external weights {tensor.name!r} are not loaded", "Give the model's path instead.")
    limits.check_tensor(list(tensor.dims))
    try:
        with np.errstate(over="ignore"):
            return numpy_helper.to_array(tensor).astype(dtype, copy=False)
    except (ValueError, TypeError):
        raise Refusal(f"the data of the tensor {tensor.name!r} does not match its shape", DAMAGED) from None
