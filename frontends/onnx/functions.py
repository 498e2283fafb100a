"""Replaces calls of a model's own functions with their bodies."""

import copy

import onnx
import onnx.inliner

from frontends.onnx.files import DAMAGED, subgraphs, walk
from frontends.onnx.versions import opset_of
from midlevel_tosa import limits
from midlevel_tosa.errors import Location, Refusal

MIXED_NOTE = (
    "Some of the model's functions have another opset than the model, and are read at their own. onnxruntime reads "
    "them at the model's, which can change an operator's meaning."
)
_OPSET = "tosa_convert.opset"
_VERSIONS = {str(version) for version in range(onnx.defs.onnx_opset_version() + 1)}


def check_expansion(model: onnx.ModelProto) -> None:
    """Bounds what inlining the functions and tracing the loops will make."""
    graphs: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    functions = {(f.domain, f.name, f.overload): i + 1 for i, f in enumerate(model.functions)}

    def contents(index: int) -> tuple[int, list[int]]:
        callees: list[int] = []
        for node in graphs[index].node:
            for graph in subgraphs(node):
                callees += [len(graphs)] * (limits.LOOP_TRACES if node.op_type == "Loop" else 1)
                graphs.append(graph)
            if callee := functions.get((node.domain, node.op_type, node.overload)):
                callees.append(callee)
        return len(graphs[index].node), callees

    limits.check_expansion(0, contents)


def with_defaults(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each call spells out its function's default attributes, which ONNX's inliner would drop."""
    model = copy.deepcopy(model)
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    maybe_unset, forwarded = set(), []
    for caller, nodes in [(None, model.graph.node), *((key, f.node) for key, f in functions.items())]:
        for node in walk(nodes):
            if function := functions.get(key := (node.domain, node.op_type, node.overload)):
                given = {attribute.name: attribute.ref_attr_name for attribute in node.attribute}
                node.attribute.extend(default for default in function.attribute_proto if default.name not in given)
                maybe_unset |= {(key, name) for name in function.attribute if given.get(name) != ""}
                forwarded += [(node, (caller, given.get(default.name))) for default in function.attribute_proto]
    for node, source in forwarded:
        if source in maybe_unset:
            problem = f"the attribute {source[1]!r} may be unset, and is passed on to a function that has a default"
            raise Refusal(problem, "Export the model with its functions inlined.", Location(node.name, node.op_type))
    return model


def mixes_opsets(model: onnx.ModelProto) -> bool:
    version = opset_of(model.opset_import)
    return any(opset_of(function.opset_import, version) != version for function in model.functions)


def inline_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    model = with_defaults(model)
    for function in model.functions:
        _keep_opset(function, model)
    try:
        return onnx.inliner.inline_local_functions(model)
    except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise Refusal(f"the model's functions are damaged ({error})", DAMAGED) from None


def _keep_opset(function: onnx.FunctionProto, model: onnx.ModelProto) -> None:
    """The inliner skips a function whose opsets are not the model's. So each node takes its own along instead."""
    version = opset_of(function.opset_import, opset_of(model.opset_import))
    for node in walk(function.node):
        del node.metadata_props[:]
        node.metadata_props.add(key=_OPSET, value=str(version))
    del function.opset_import[:]
    function.opset_import.extend(model.opset_import)


def own_opset(node: onnx.NodeProto, default: int) -> int:
    """That of the function which the node came from, if any."""
    for entry in node.metadata_props:
        if entry.key == _OPSET and entry.value in _VERSIONS:
            return int(entry.value)
    return default
