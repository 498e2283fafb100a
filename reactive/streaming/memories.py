"""What lasts from one call of the model to the next: state ports and the file's own variables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Array, Graph, Operation, Value
from midlevel_tosa.model import Model
from midlevel_tosa.rewrite import inline
from reactive.lus import NodeBuilder
from reactive.streaming.state_pairs import Pairs, unreshaped

Memory: TypeAlias = tuple[int, int, str, Array]
"""Its place among the arguments and among the results, its name, and its first value."""


def memories_of(model: Model, pairs: Pairs) -> Iterator[Memory]:
    for i, o in sorted(pairs.items()):
        port, held = model.inputs[i], model.graph.arguments[i]
        yield i, o, port.name, np.full(held.type.static_shape, port.zero_point or 0, held.dtype)
    for index, variable in enumerate(model.variables):
        yield len(model.inputs) + index, len(model.outputs) + index, variable.name, variable.initial


def lasting_scans(b: NodeBuilder, graph: Graph, memories: list[Memory]) -> dict[Operation, list[Value]]:
    """Scans whose carries all start from variables and end in the same ones, with the carries' first values.

    Such a scan just goes on, and the variables' own copies are dropped unless something else reads them.
    """
    variables = {(graph.arguments[i], unreshaped(graph.results[o])): initial for i, o, _, initial in memories}
    lasting = {}
    for op in graph.ops:
        carries = op.operands[: op.attrs["carries"]] if op.name == "scan" else []
        loops = [(unreshaped(carry), last) for carry, last in zip(carries, op.results, strict=False)]
        if loops and all(loop in variables for loop in loops):
            lasting[op] = [b.reshape(b.const(variables[loop]), loop[1].shape) for loop in loops]
    return lasting


def without_variables(model: Model) -> Model:
    """The model as it runs when it is reset before each call."""
    b, count = Builder(), len(model.inputs)
    arguments = [b.argument(value.type, value.name) for value in model.graph.arguments[:count]]
    results = inline(b, model.graph, arguments + [b.const(variable.initial) for variable in model.variables])
    return replace(model, graph=b.finish(results[: len(model.outputs)]), variables=[])
