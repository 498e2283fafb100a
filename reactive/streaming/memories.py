"""What lasts from one call of the model to the next: state ports and the file's own variables."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I8, I32, Array, Graph, Operation, Value
from midlevel_tosa.model import Model, Port
from midlevel_tosa.rewrite import inline
from reactive.lus import NodeBuilder
from reactive.streaming.detection.state_clues import unreshaped
from reactive.streaming.detection.state_pairs import Pairs

Memory: TypeAlias = tuple[int, int, str, Array]
"""Its place among the arguments and among the results, its name, and its first value."""


def memories_of(model: Model, pairs: Pairs) -> Iterator[Memory]:
    for i, o in sorted(pairs.items()):
        port, held = model.inputs[i], model.graph.arguments[i]
        yield i, o, port.name, np.full(held.type.static_shape, port.zero_point or 0, held.dtype)
    for index, variable in enumerate(model.variables):
        yield len(model.inputs) + index, len(model.outputs) + index, variable.name, variable.initial


def fed_back(b: Builder, new: Value, source: Port, target: Port) -> Value:
    """An output as the input that takes it back. A quantizer gives each port a scale and a zero point of its own.

    The result is the nearest integer that stands for the same real value, with halves rounded up, and it saturates.
    """
    if not source.scale or not target.scale or (source.scale, source.zero_point) == (target.scale, target.zero_point):
        return new
    fraction, exponent = math.frexp(min(max(source.scale / target.scale, 2**-31), 2**29))
    factor = b.const(min(round(fraction * 2**31), 2**31 - 1), I32), b.const(31 - exponent, I8)
    zero_points = {"input_zp": source.zero_point or 0, "output_zp": target.zero_point or 0}
    return b.op("rescale", new, *(b.with_rank(part, new.rank) for part in factor), dtype=new.dtype, **zero_points)


def with_feedback(model: Model, pairs: Pairs) -> tuple[Model, Pairs]:
    """The model with each state output quantized as its input is. Each input gets an output of its own."""
    ends = [(i, model.outputs[o], model.inputs[i]) for i, o in pairs.items()]
    if all((new.scale, new.zero_point) == (held.scale, held.zero_point) for _, new, held in ends):
        return model, pairs
    b, count = Builder(), len(model.outputs)
    results = inline(b, model.graph, [b.argument(value.type, value.name) for value in model.graph.arguments])
    kept = [o for o in range(count) if o not in pairs.values()]
    states = [fed_back(b, results[pairs[i]], new, held) for i, new, held in ends]
    graph = b.finish([*(results[o] for o in kept), *states, *results[count:]])
    outputs = [*(model.outputs[o] for o in kept), *(held for _, _, held in ends)]
    return replace(model, graph=graph, outputs=outputs), {i: len(kept) + k for k, i in enumerate(pairs)}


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
