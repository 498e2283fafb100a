"""Reads ONNX files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import TensorProto

from frontends.onnx.external import load_external
from midlevel_tosa.errors import Refusal

DAMAGED = "Export or download the model again."


def read(path: Path) -> onnx.ModelProto:
    """The model, with its external weights in place."""
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise Refusal("the file is damaged, or is not an ONNX model", DAMAGED) from None
    if not _is_text(model):
        raise Refusal("the file is damaged: a name in it is not text", DAMAGED)
    load_external([x for x in _tensors(model) if x.data_location == TensorProto.EXTERNAL], path)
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


def walk(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from walk(graph.node)


def all_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [*walk(model.graph.node), *(node for function in model.functions for node in walk(function.node))]


def _tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    attributes = [attribute for node in all_nodes(model) for attribute in node.attribute]
    attributes += [attribute for function in model.functions for attribute in function.attribute_proto]
    sparse = [attribute.sparse_tensor for attribute in attributes if attribute.HasField("sparse_tensor")]
    for graph in (model.graph, *(attribute.g for attribute in attributes if attribute.HasField("g"))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    yield from (attribute.t for attribute in attributes if attribute.HasField("t"))
    yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))
