"""Operators that have no lowering of their own, but that ONNX defines as a graph of simpler ones."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from onnx import helper

from frontends.onnx.files import subgraphs
from frontends.onnx.node import OPERATORS, OnnxNode
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import InvalidOperation, Refusal
from midlevel_tosa.ir import Value

EXPANDED = (
    "AffineGrid",
    "CausalConvWithState",
    "CenterCropPad",
    "GeGLU",
    "GroupedMatMul",
    "LinearAttention",
    "LogCumSumExp",
    "MeanVarianceNormalization",
    "NegativeLogLikelihoodLoss",
    "SoftmaxCrossEntropyLoss",
    "SwiGLU",
)


def _type(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)


def _definition(node: OnnxNode, schema: Any) -> onnx.FunctionProto:
    """The newest body that the model's opset knows. Some depend on the node's attributes and types."""
    plain, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    versions = [*plain, *dependent]
    if not versions:
        raise Refusal(f"it is not supported in opset {node.opset}", "Export the model with a newer opset.")
    version = max((version for version in versions if version <= node.opset), default=min(versions))
    try:
        if version in plain:
            content = schema.get_function_with_opset_version(version)
        else:
            types = [_type(value).SerializeToString() for value in node.inputs]
            build = schema.get_context_dependent_function_with_opset_version
            content = build(version, node.proto.SerializeToString(), types)
    except (RuntimeError, ValueError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise InvalidOperation(f"its attributes do not fit its inputs ({error})") from None
    if not content:
        raise InvalidOperation("its attributes do not fit its inputs")
    function = onnx.FunctionProto()
    function.ParseFromString(content)
    return function


def _bind(nodes: Iterable[onnx.NodeProto], attributes: Mapping[str, onnx.AttributeProto], absent: set[str]) -> None:
    """Puts the call's attributes where the body refers to them, and leaves out the inputs that the call does."""
    for inner in nodes:
        inner.input[:] = ["" if name in absent else name for name in inner.input]
        for attribute in list(inner.attribute):
            if (name := attribute.name) and attribute.ref_attr_name in attributes:
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                inner.attribute.remove(attribute)
        for graph in subgraphs(inner):
            _bind(graph.node, attributes, absent)


def expand(b: Builder, node: OnnxNode) -> list[Value | None]:
    """Lowers the body in place of the node."""
    schema = onnx.defs.get_schema(node.kind, node.opset)
    function = _definition(node, schema)
    attributes = {name: item.default_value for name, item in schema.attributes.items() if item.default_value.type}
    attributes |= {attribute.name: attribute for attribute in node.proto.attribute}
    for name, item in schema.attributes.items():
        if item.required:
            node.need(name)
    node.without_effect(*attributes)  # the body has taken them into account
    given = {name: value for i, name in enumerate(function.input) if (value := node.optional(i))}
    nodes = copy.deepcopy(list(function.node))
    _bind(nodes, attributes, set(function.input) - set(given))
    wanted = [name for name, used in zip(function.output, node.used, strict=False) if used]
    inputs, outputs = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (given, wanted))
    opset = max(entry.version for entry in function.opset_import if not entry.domain)
    results = node.function(b, helper.make_graph(nodes, node.kind, inputs, outputs), list(given.values()), opset)
    return [dict(zip(wanted, results, strict=True)).get(name) for name in function.output]


OPERATORS.update({kind: expand for kind in EXPANDED if kind not in OPERATORS})
