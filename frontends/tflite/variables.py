"""Finds the state that a file declares: variable tensors, and resources."""

import math
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from frontends.tflite.files import Operator, Subgraph
from frontends.tflite.tensors import Tensor
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import I8
from midlevel_tosa.model import Variable

_ACCESSES = ("READ_VARIABLE", "ASSIGN_VARIABLE")


def resource_name(container: bytes | None, shared_name: bytes | None) -> str:
    return b"/".join(part for part in (container, shared_name) if part).decode(errors="replace")


def _name(handle: Operator) -> str:
    return resource_name(handle.options.get("container"), handle.options.get("shared_name"))


def resources_of(graphs: dict[int, Subgraph]) -> list[str]:
    handles = [op for graph in graphs.values() for op in graph.operators if op.kind == "VAR_HANDLE"]
    return list(dict.fromkeys(map(_name, handles)))


def written_resources(graphs: dict[int, Subgraph]) -> set[str]:
    """The resources that these graphs may assign. A handle that comes as an argument may be any of theirs."""
    operators = [op for graph in graphs.values() for op in graph.operators]
    names: dict[Tensor | None, str] = {x: _name(op) for op in operators if op.kind == "VAR_HANDLE" for x in op.outputs}
    handles = [x for op in operators if op.kind == "ASSIGN_VARIABLE" for x in op.inputs[:1]]
    passed = [x for op in operators if op.callees for x in op.inputs if x in names]
    return {names[x] for handle in handles for x in ([handle] if handle in names else passed)}


def unset_resources(main: Subgraph, setup: dict[int, Subgraph]) -> list[str]:
    """The resources that the main graph reads, or hands to another, before anything has assigned them."""
    names: dict[Tensor | None, str] = {}
    assigned, unset = written_resources(setup), []
    for op in main.operators:
        if op.kind == "VAR_HANDLE":
            names |= dict.fromkeys(op.outputs, _name(op))
        touched = [names[x] for x in op.inputs if x in names and names[x] not in assigned]
        assigned.update(touched)
        unset += touched if op.kind != "ASSIGN_VARIABLE" else []
    return unset


def declared_variables(graphs: dict[int, Subgraph]) -> dict[Hashable, Variable]:
    """Each variable as the runtime clears it. A resource's key is its name, and a variable tensor is its own."""
    found: dict[Hashable, Variable] = {}
    for graph in graphs.values():
        names: dict[Tensor | None, str] = {}
        for op in graph.operators:
            tensors = [*op.inputs, *op.outputs]
            found |= {x: _cleared(x.name, x) for x in op.inputs if x and x.is_variable}
            if op.kind == "VAR_HANDLE":
                names |= dict.fromkeys(op.outputs, _name(op))
            elif op.kind in _ACCESSES and len(tensors) == 2 and tensors[0] in names and (content := tensors[1]):
                # Only a constant is sure to have the true shape.
                name = names[tensors[0]]
                if name not in found or content.data is not None:
                    found[name] = _cleared(name, content)
    return found


def _cleared(name: str, x: Tensor) -> Variable:
    limits.check(math.prod(x.shape), limits.MAX_GENERATED, "elements", f"the variable {name!r}", "Use a smaller state.")
    return Variable(name, np.full(x.shape, np.int64(x.zero_point if x.dtype == I8 else 0).astype(x.dtype)))


def reached(subgraphs: Sequence[Subgraph], roots: Iterable[int]) -> dict[int, Subgraph]:
    """These subgraphs, and all that they call."""
    found: dict[int, Subgraph] = {}
    waiting = list(roots)
    while waiting:
        if (index := waiting.pop()) not in found and 0 <= index < len(subgraphs):
            found[index] = subgraphs[index]
            waiting += [callee for op in found[index].operators for callee in op.callees]
    return found


def setup_subgraphs(graphs: dict[int, Subgraph], main: int) -> list[int]:
    """What CALL_ONCE runs. It has to come before anything else that can touch a variable."""
    found: list[int] = []
    for index, graph in graphs.items():
        in_time = index == main
        for op in graph.operators:
            if op.kind == "CALL_ONCE":
                if not in_time:
                    problem = "variables are initialised after the model has begun to use them"
                    raise Refusal(problem, "Export the model with TensorFlow's converter.", op.location)
                found += op.callees
            elif op.callees or op.kind in _ACCESSES:
                in_time = False
    return list(dict.fromkeys(found))
