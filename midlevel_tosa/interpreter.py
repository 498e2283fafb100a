"""Runs a graph on NumPy arrays. It is the meaning that every later stage has to keep."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from midlevel_tosa.dims import Length
from midlevel_tosa.ir import Array, Graph, Operation
from midlevel_tosa.ops import custom, definition


def evaluate(op: Operation, operands: Sequence[Array]) -> list[Array]:
    """One operation with static shapes."""
    meaning = custom.call if op.name == "custom" else definition(op).evaluate
    assert meaning, f"{op.name} has no meaning on its own"
    regions = {"regions": [partial(run, region) for region in op.regions]} if op.regions else {}
    with np.errstate(all="ignore"):
        results = meaning(op, *operands, **regions)
        arrays = map(np.asarray, results if isinstance(results, list) else [results])
        return [_typed(array, value.dtype) for array, value in zip(arrays, op.results, strict=True)]


def _typed(array: Array, dtype: np.dtype[np.generic]) -> Array:
    symbolic = array.dtype == object and any(isinstance(item, Length) for item in array.flat)
    return array if symbolic else array.astype(dtype, copy=False)


def run(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """The graph's results. Its shapes must be static: see `rewrite.with_length`."""
    values = {}
    for argument, array in zip(graph.arguments, inputs, strict=True):
        if (array.dtype, array.shape) != (argument.dtype, argument.shape):
            raise ValueError(f"expected {argument.type}, got {array.dtype}{list(array.shape)}")
        values[argument] = array
    for op in graph.ops:
        values.update(zip(op.results, evaluate(op, [values[operand] for operand in op.operands]), strict=True))
    return [values[result] for result in graph.results]
