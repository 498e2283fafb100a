"""Reads the inputs of a `torch.export.ExportedProgram`, and refuses one that was captured in training mode."""

from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, TensorArgument
from torch.utils import _pytree as pytree

from frontends.pytorch.functions import Function, as_leaf
from frontends.third_party import refusing_failures
from midlevel_tosa.errors import Refusal

_ANY_LENGTH = 16


def function_of(program: Any) -> Function:
    _require_inference(program)
    specs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT]
    values = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    examples = pytree.tree_leaves(program.example_inputs) if program.example_inputs else [None] * len(specs)
    leaves, inputs, free = [], [], {}
    for spec, example in zip(specs, examples, strict=True):
        if isinstance(spec, ConstantArgument):
            leaves.append(spec.value)
            continue
        if not isinstance(spec, TensorArgument):
            raise Refusal(f"the input {spec.name!r} is no tensor", "Export it as a tensor, or as a constant.")
        value = values[spec.name]
        if example is None:
            sizes = [size if isinstance(size, int) else size.node.hint or _ANY_LENGTH for size in value.shape]
            example = torch.zeros(sizes, dtype=value.dtype)
        leaves.append(as_leaf(spec.name, example))
        inputs.append(spec.name)
        if axes := {axis: str(size) for axis, size in enumerate(value.shape) if not str(size).isdigit()}:
            free[spec.name] = axes
    with refusing_failures("PyTorch cannot run the exported program", "Export it again with this version of PyTorch."):
        return Function(program.module(), program.call_spec.in_spec, leaves, inputs, free, program)


def length_notes(function: Function) -> list[str]:
    """ONNX has no place for the ranges that the program was exported for."""
    ranges = {str(size): bounds for size, bounds in function.program.range_constraints.items()}
    return [
        f"The program was exported for sizes up to {ranges[size].upper} along axis {axis} of {name!r}. "
        "The code applies the same layers beyond that."
        for name, axes in function.free_axes.items()
        for axis, size in axes.items()
        if size in ranges and ranges[size].upper < np.iinfo(np.int32).max
    ]


def _require_inference(program: Any) -> None:
    """The mode is part of the graph, and cannot be changed after the export."""
    graphs = (part.graph for part in program.graph_module.modules() if isinstance(part, torch.fx.GraphModule))
    for node in (node for graph in graphs for node in graph.nodes if hasattr(node.target, "_schema")):
        names = [argument.name for argument in node.target._schema.arguments]
        given = dict(zip(names, node.args, strict=False)) | node.kwargs
        drops = given.get("dropout_p") or (given.get("train") and given.get("p", given.get("dropout")))
        # Without running statistics, a batch norm has `training` set in either mode.
        learns = (given.get("training") or given.get("use_input_stats")) and given.get("running_mean", 0) is not None
        if drops or learns:
            problem = f"the program was exported in training mode, which changes {node.name!r} ({node.target})"
            raise Refusal(problem, "Call `module.eval()` before `torch.export.export`.")
