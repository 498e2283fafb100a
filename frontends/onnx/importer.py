"""Walks an ONNX graph and lowers its nodes. Of the file's shape annotations, only the inputs' are read."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias

import onnx

from frontends import inputs, outputs
from frontends.declared import Declared
from frontends.onnx import (  # noqa: F401
    attention,
    classical,
    control,
    dynamic,
    elementwise,
    expansion,
    fused,
    indexing,
    network,
    norms,
    pooling,
    precision,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    shapes,
    signals,
    sorting,
    support_vectors,
)
from frontends.onnx.constants import constant
from frontends.onnx.element_types import Emulated, dtype_of, unsupported
from frontends.onnx.files import DAMAGED, subgraphs
from frontends.onnx.functions import MIXED_NOTE, check_expansion, inline_functions, mixes_opsets, own_opset
from frontends.onnx.labels import with_tensor_outputs
from frontends.onnx.node import ML, OPERATORS, Bundle, OnnxNode, tensor_only
from frontends.onnx.tracking import TrackingBuilder
from frontends.onnx.versions import STANDARD, newer_format, opset_of
from frontends.options import ImportOptions
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Location, Refusal, require
from midlevel_tosa.ir import TensorType, Value
from midlevel_tosa.model import Model, Port

Scope: TypeAlias = ChainMap[str, Value]
# onnxruntime's optimiser writes these into the standard domain of any opset. Each has the form of a later operator.
_EARLY = {"LayerNormalization": ("LayerNormalization", 17), "SimplifiedLayerNormalization": ("RMSNormalization", 23)}


def import_model(model: onnx.ModelProto, options: ImportOptions) -> Model:
    if not model.graph.output:
        raise Refusal("the file is damaged, or is not an ONNX model: it has no graph with outputs", DAMAGED)
    if not model.opset_import:
        raise Refusal("the file is damaged: it names no operator set", DAMAGED)
    opset = opset_of(model.opset_import)
    check_expansion(model)
    function_notes = [MIXED_NOTE] * mixes_opsets(model)
    if model.functions:
        model = inline_functions(model)
    model, label_notes = with_tensor_outputs(model)
    names = [output.name for output in model.graph.output]

    def attempt(kept: Collection[int]) -> Model:
        part = without_outputs(model, set(names) - {names[index] for index in kept})
        return _imported(part, opset, function_notes + label_notes, options)

    return outputs.importable([*map(Port, names)], options, attempt)


def without_outputs(model: onnx.ModelProto, dropped: Collection[str]) -> onnx.ModelProto:
    """A copy without them and the nodes that only they need; or the model itself, if there are none."""
    if not dropped:
        return model
    part = onnx.ModelProto()
    part.CopyFrom(model)
    del part.graph.output[:], part.graph.node[:]
    part.graph.output.extend(output for output in model.graph.output if output.name not in dropped)
    part.graph.node.extend(_live(onnx.GraphProto(node=model.graph.node, output=part.graph.output))[0])
    return part


def _imported(model: onnx.ModelProto, opset: int, remarks: list[str], options: ImportOptions) -> Model:
    graph = model.graph
    _check_operators(graph)
    weights = _weights(graph)
    declared = [_declared(value) for value in graph.input if value.name not in weights]

    def build(binding: inputs.Binding) -> Model:
        b = TrackingBuilder()
        b.facts.streaming = options.streaming
        scope = {name: b.argument(x, name) if isinstance(x, TensorType) else b.const(x) for name, x in binding.items()}
        results = _lower_graph(b, graph, ChainMap(scope), opset, options.streaming)
        ports = [_port(b, name, scope[name]) for name, x in binding.items() if isinstance(x, TensorType)]
        for output, result in zip(graph.output, results, strict=True):
            tensor_only(result, f"the output {output.name!r}")
            if isinstance(result, Emulated):
                refusal = unsupported(result.code)
                raise Refusal(f"{refusal.problem} as outputs", "Cast the output to float32.", result.location)
            if code := output.type.tensor_type.elem_type:
                dtype_of(code)
        given = [_port(b, output.name, result) for output, result in zip(graph.output, results, strict=True)]
        notes, warnings = precision.remarks(b.facts.halves)
        notes += remarks + [dynamic.NOTE] * b.facts.dynamic
        warnings += [*newer_format(model), *dict.fromkeys(b.facts.warnings)]
        return Model(b.finish(results), ports, given, [], notes, b.layers, warnings, shortest=b.shortest)

    return inputs.resolve(declared, options, build)


def _port(b: TrackingBuilder, name: str, value: Value) -> Port:
    meaning = b.facts.meanings.get(value)
    return Port(name, meaning.scale, meaning.zero_point) if meaning else Port(name)


def _weights(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto | onnx.SparseTensorProto]:
    return {**{x.name: x for x in graph.initializer}, **{x.values.name: x for x in graph.sparse_initializer}}


def _declared(value: onnx.ValueInfoProto) -> Declared:
    if not value.type.HasField("tensor_type"):
        raise Refusal(f"the input {value.name!r} is not a tensor", "Export the model with tensors as its inputs.")
    tensor = value.type.tensor_type
    shape = tuple(dim.dim_value if dim.dim_value > 0 else dim.dim_param.strip("?") for dim in tensor.shape.dim)
    try:
        return Declared(value.name, dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None)
    except Refusal as refusal:
        refusal.location = Location(value.name, "input")
        raise


def _live(graph: onnx.GraphProto) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs need, and the names that those read."""
    used, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if any(name and name in used for name in node.output):
            nodes.append(node)
            used.update(node.input, *(_live(inner)[1] for inner in subgraphs(node)))
    return nodes[::-1], used - {""}


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in _live(graph)[0]:
        yield node
        for inner in subgraphs(node):
            yield from _all_nodes(inner)


def _location(node: onnx.NodeProto) -> Location:
    return Location(node.name or next(filter(None, node.output), ""), node.op_type)


def _kind(node: onnx.NodeProto) -> str:
    return str(node.op_type) if node.domain in STANDARD else f"{node.domain}.{node.op_type}"


def _check_operators(graph: onnx.GraphProto) -> None:
    missing: dict[str, list[str]] = {}
    for node in _all_nodes(graph):
        if _kind(node) not in OPERATORS:
            missing.setdefault(_kind(node), []).append(_location(node).name)
    if missing:
        kinds = [
            f"{kind} (layer {names[0]!r}{f' and {len(names) - 1} more' if names[1:] else ''})"
            for kind, names in missing.items()
        ]
        remedy = "Replace those layers, or cut them off the model and compute them outside it."
        raise Refusal(f"unsupported operator{'s' if kinds[1:] else ''}: {', '.join(kinds)}", remedy)


def _check_schema(node: onnx.NodeProto, opset: int) -> None:
    try:
        if node.domain in STANDARD:
            schema = onnx.defs.get_schema(*_EARLY.get(node.op_type, (node.op_type, opset)))
        else:  # these operators have only one version
            schema = onnx.defs.get_schema(node.op_type, node.domain)
    except onnx.defs.SchemaError:
        raise Refusal(f"opset {opset} has no such operator", "Export the model with an opset that has it.") from None
    require(schema.min_input <= len(node.input) <= schema.max_input, f"it cannot take {len(node.input)} inputs")
    for attribute in node.attribute:
        if attribute.name not in schema.attributes:
            raise Refusal(f"opset {opset} gives it no attribute {attribute.name!r}", "Export the layer without it.")
        require(not attribute.ref_attr_name, f"the attribute {attribute.name!r} has no value")
        expected: Any = schema.attributes[attribute.name].type
        require(attribute.type == int(expected), f"the attribute {attribute.name!r} has the wrong type")


def _lookup(scope: Scope, name: str) -> Value:
    if name not in scope:
        raise Refusal(f"the tensor {name!r} is used before anything computes it", DAMAGED)
    return scope[name]


def _lower_graph(b: Builder, graph: onnx.GraphProto, scope: Scope, opset: int, streaming: bool) -> list[Value]:
    nodes, used = _live(graph)
    is_main = len(scope.maps) == 1
    leaving = {output.name for output in graph.output}
    leaving.update(*(_live(inner)[1] for proto in nodes for inner in subgraphs(proto)))
    for name, tensor in _weights(graph).items():
        if name in used:
            with b.at(Location(name, "weights")):
                scope[name] = constant(b, tensor)

    def subgraph(inner: Builder, body: onnx.GraphProto, arguments: Sequence[Value]) -> list[Value]:
        weights = _weights(body)
        names = [value.name for value in body.input if value.name not in weights]
        require(len(names) == len(arguments), f"its graph takes {len(names)} values, not {len(arguments)}")
        return _lower_graph(inner, body, scope.new_child(dict(zip(names, arguments, strict=True))), opset, streaming)

    def function(inner: Builder, body: onnx.GraphProto, arguments: Sequence[Value], version: int) -> list[Value]:
        _check_operators(body)
        own = {value.name: argument for value, argument in zip(body.input, arguments, strict=True)}
        for step in body.node:
            step.name = inner.location.name
        return _lower_graph(inner, body, ChainMap(own, {}), version, streaming)

    in_float = dynamic.staying_in_float(nodes, leaving)
    for proto in nodes:
        with b.at(_location(proto)):
            kind, version = _kind(proto), own_opset(proto, opset)
            if proto.domain in STANDARD or kind.startswith(ML):
                _check_schema(proto, version)
            operands = [_lookup(scope, name) if name else None for name in proto.input]
            node = OnnxNode(proto, version, operands, [name in used for name in proto.output], subgraph, function)
            node.streaming = streaming
            node.stays_in_float = proto.output[0] in in_float
            results = precision.lower(kind, b, node)
            if node.unread:
                names = ", ".join(sorted(node.unread))
                raise Refusal(f"the attribute {names} is not supported", "Export the layer without it.")
            for i, name in enumerate(proto.output):
                if node.used[i]:
                    if i >= len(results) or (result := results[i]) is None:
                        raise Refusal(f"its output {name!r} is not supported", "Export the model without using it.")
                    scope[name] = result
                    if is_main and not node.stays_in_float and not isinstance(result, (Bundle, Emulated)):
                        b.mark(name, result)
    return [_lookup(scope, output.name) for output in graph.output]
