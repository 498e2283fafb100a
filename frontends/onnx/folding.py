"""Computes constants when converting: those that the builder leaves to run time, and any in float64."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from frontends.onnx.element_types import DOUBLE, Emulated, plain
from frontends.onnx.tracking import TrackingBuilder
from midlevel_tosa import limits
from midlevel_tosa.dims import Length
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import F32, Array, DType, Graph, Operation, TensorType, Value
from midlevel_tosa.ops import Trait, definition, has
from midlevel_tosa.ordering import post_order

F64: DType = np.dtype("float64")
_MAX_STEPS = 1 << 18
"""The operations that a loop may run in all, to be folded."""


def known(b: TrackingBuilder, x: Value) -> Array | None:
    """The contents, unless they depend on the data or its length, or would take too long to compute."""
    if isinstance(x, Emulated) and x.code == DOUBLE:
        return x.exact
    x, unknown = plain(x), b.facts.unknown
    seen, stack = {x}, [x]
    while stack:
        value = stack.pop()
        if value in unknown or not value.op or not _can_fold(value.op):
            unknown.add(x)
            return None
        stack += [operand for operand in value.op.operands if operand not in seen]
        seen.update(value.op.operands)
    arrays: dict[Value, Array] = {}
    for op in post_order([x.op] if x.op else [], lambda op: [v.op for v in op.operands if v.op]):
        arrays.update(zip(op.results, evaluate(op, [arrays[v] for v in op.operands]), strict=True))
    return arrays[x]


def _can_fold(op: Operation) -> bool:
    if op.name == "const":
        return bool(op.attrs["value"].dtype != object)
    if definition(op).evaluate is None or _holds_length(list(op.attrs.values())):
        return False
    if not all(x.type.is_static and x.type.size <= limits.MAX_GENERATED for x in op.results):
        return False
    inside = [inner for region in op.regions for inner in region.ops]
    is_short = op.name == "scan" and op.attrs["length"] * len(inside) <= _MAX_STEPS
    return not op.regions or (is_short and all(not inner.regions and _can_fold(inner) for inner in inside))


def _holds_length(item: Any) -> bool:
    return any(map(_holds_length, item)) if isinstance(item, tuple | list) else isinstance(item, Length)


class DoubleBuilder(TrackingBuilder):
    """Its float constants have the type float32 but hold float64, so that any lowering can fold them unrounded."""

    def const(self, value: Any, dtype: DType | None = None) -> Value:
        array = np.asarray(value)
        if (array.dtype if dtype is None else dtype) not in (F32, F64):
            return super().const(array, dtype)
        return self.op("const", value=array.astype(F64, copy=False), dtype=F32)

    def _fold(self, op: Operation) -> list[Value] | None:
        arrays = [array for operand in op.operands if (array := operand.constant) is not None]
        if op.name == "const" or len(arrays) < len(op.operands) or not _can_fold(op):
            return None
        if has(op, Trait.IMAGE) and has(op, Trait.CONTRACTION):  # their meaning is float32's
            return None
        return [self.const(array, x.dtype) for array, x in zip(_in_double(op, arrays), op.results, strict=True)]


def _in_double(op: Operation, arrays: Sequence[Array]) -> list[Array]:
    types = [TensorType(F64, x.shape) if x.dtype == F32 else x.type for x in op.results]
    if op.name == "cast":
        return [converted(arrays[0], types[0].dtype)]
    if op.name in ("linear", "matmul") and types[0].dtype == F64:
        x, y = arrays[0] - op.attrs["input_zp"], arrays[1].astype(F64) - op.attrs["weight_zp"]
        return [x @ y.T + arrays[2] if op.name == "linear" else x @ y]
    wide = replace(op, results=[Value(type) for type in types])
    if op.regions and (meaning := definition(op).evaluate):
        return list(meaning(wide, *arrays, regions=[partial(_run, region) for region in op.regions]))
    return evaluate(wide, arrays)


def _run(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    arrays = dict(zip(graph.arguments, inputs, strict=True))
    for op in graph.ops:
        arrays.update(zip(op.results, _in_double(op, [arrays[x] for x in op.operands]), strict=True))
    return [arrays[result] for result in graph.results]


def converted(array: Array, dtype: DType) -> Array:
    """As the graph's `cast`: floats round to the nearest integer and saturate, and NaN gives 0."""
    with np.errstate(all="ignore"):
        if array.dtype.kind != "f" or dtype.kind not in "iu":
            return array.astype(dtype)
        bounds, whole = np.iinfo(dtype), np.rint(np.nan_to_num(array))
        return np.where(whole >= bounds.max, bounds.max, np.maximum(whole, bounds.min).astype(dtype))
