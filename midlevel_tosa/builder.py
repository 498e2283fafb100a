"""Builds graphs. Each operation is type-checked, folded, simplified and merged with its twin as it is added."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from midlevel_tosa.dims import Dim, Length, product
from midlevel_tosa.errors import NOWHERE, Location, Refusal, require
from midlevel_tosa.interpreter import evaluate
from midlevel_tosa.ir import DTYPE_NAMES, Array, Attrs, DType, Graph, Operation, TensorType, Value
from midlevel_tosa.limits import MAX_GENERATED, check_tensor
from midlevel_tosa.model import LayerResult
from midlevel_tosa.ops import definition
from midlevel_tosa.ops.layout import replaced
from midlevel_tosa.simplify import simplify

# Folding must not turn a small constant into a large one: that would cost flash for nothing.
MAX_FOLDED_GROWTH = 4096


class Builder:
    """Appends to one graph. A builder made by `nested` builds a region, and may use its parents' values."""

    def __init__(self, parent: Builder | None = None) -> None:
        self.graph = Graph()
        self.parent = parent
        self.location: Location = parent.location if parent else NOWHERE
        self.layers: list[LayerResult] = []
        self._known: dict[Hashable, list[Value]] = {}

    def nested(self) -> Builder:
        return Builder(self)

    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Gives its location to the operations built inside, and to a refusal that has none."""
        outer, self.location = self.location, location
        try:
            yield
        except Refusal as refusal:
            refusal.location = refusal.location or location
            raise
        finally:
            self.location = outer

    def mark(self, key: str, value: Value) -> None:
        """Notes a result of the present layer, so that `check` can compare it with the source runtime's."""
        self.layers.append(LayerResult(key, self.location, value))

    def argument(self, type: TensorType, name: str = "") -> Value:
        check_tensor(type.shape)
        self.graph.arguments.append(Value(type, name=name))
        return self.graph.arguments[-1]

    def finish(self, results: Sequence[Value]) -> Graph:
        """The graph, without the operations that `results` do not need. The builder stays usable."""
        needed, kept = set(results), []
        for op in reversed(self.graph.ops):
            if not op.results or needed.intersection(op.results):
                needed.update(op.operands)
                kept.append(op)
        return Graph(list(self.graph.arguments), kept[::-1], list(results))

    def const(self, value: Any, dtype: DType | None = None) -> Value:
        """`value` may hold Lengths, if `dtype` is given."""
        array = np.asarray(value)
        dtype = array.dtype if dtype is None else dtype
        if dtype not in DTYPE_NAMES:
            remedy = "Export the model with float32, or with integers of 8, 16 or 32 bits."
            raise Refusal(f"{dtype} tensors are not supported", remedy)
        if array.dtype != object or not any(isinstance(item, Length) for item in array.flat):
            array = array.astype(dtype, copy=False)
        return self.op("const", value=array, dtype=dtype)

    def op(self, name: str, *operands: Value, **attrs: Any) -> Value:
        (result,) = self.build(name, operands, attrs)
        return result

    def build(
        self, name: str, operands: Sequence[Value], attrs: Attrs | None = None, regions: Sequence[Graph] = ()
    ) -> list[Value]:
        op = Operation(name, list(operands), {}, list(regions), self.location)
        rules = definition(op)
        op.attrs = {key: _plain(item) for key, item in (rules.defaults | (attrs or {})).items()}
        op.results = [Value(type, op) for type in rules.infer(op)]
        for result in op.results:
            check_tensor(result.shape)
        if rules.evaluate is None:
            self.graph.ops.append(op)
            return op.results
        key = (name, *operands, *regions, *[(key, _hashable(item)) for key, item in sorted(op.attrs.items())])
        if (known := self._known.get(key)) is None:
            results = self._fold(op) or simplify(self, op)
            if results is None:
                self.graph.ops.append(op)
            known = self._known[key] = results or op.results
        return list(known)

    def _fold(self, op: Operation) -> list[Value] | None:
        if op.name == "const" or op.regions or not all(result.type.is_static for result in op.results):
            return None
        if all(0 in result.shape for result in op.results):
            return [self.const(np.zeros(result.type.static_shape, result.dtype)) for result in op.results]
        arrays = [array for operand in op.operands if (array := operand.constant) is not None]
        if len(arrays) < len(op.operands) or _holds_length(tuple(op.attrs.values())):
            return None
        if not definition(op).symbolic and any(array.dtype == object for array in arrays):
            return None
        grows = op.name in ("broadcast", "tile") or definition(op).pointwise
        growth = sum(result.type.size for result in op.results) - sum(array.size for array in arrays)
        if growth > (MAX_FOLDED_GROWTH if grows else MAX_GENERATED):
            return None
        return [self.const(array, value.dtype) for array, value in zip(evaluate(op, arrays), op.results, strict=True)]

    def pointwise(self, name: str, *operands: Value | Array | float, **attrs: Any) -> Value:
        """Broadcasts as NumPy does. Numbers and arrays take the type of the last Value."""
        dtype = [operand for operand in operands if isinstance(operand, Value)][-1].dtype
        values = [operand if isinstance(operand, Value) else self.const(operand, dtype) for operand in operands]
        rank = max(value.rank for value in values)
        return self.op(name, *(self.with_rank(value, rank) for value in values), **attrs)

    def add(self, a: Value | Array | float, b: Value | Array | float) -> Value:
        return self.pointwise("add", a, b)

    def sub(self, a: Value | Array | float, b: Value | Array | float) -> Value:
        return self.pointwise("sub", a, b)

    def mul(self, a: Value | Array | float, b: Value | Array | float) -> Value:
        return self.pointwise("mul", a, b)

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.op("cast", x, dtype=dtype)

    def zeros(self, type: TensorType) -> Value:
        return self.broadcast(self.const(0, type.dtype), type.shape)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """One dimension may be -1."""
        new = tuple(shape)
        if -1 in new:
            rest = product(dim for dim in new if dim != -1)
            require(new.count(-1) == 1 and rest != 0, f"cannot reshape {list(x.shape)} to {list(new)}")
            new = replaced(new, new.index(-1), product(x.shape) // rest)
        return self.op("reshape", x, shape=new)

    def with_rank(self, x: Value, rank: int) -> Value:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape) if x.rank < rank else x

    def squeeze(self, x: Value, axis: int) -> Value:
        return self.reshape(x, x.shape[:axis] + x.shape[axis + 1 :])

    def unsqueeze(self, x: Value, axis: int) -> Value:
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return self.op("transpose", x, perm=tuple(perm))

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        perm = [axis for axis in range(x.rank) if axis != source]
        return self.transpose(x, [*perm[:destination], source, *perm[destination:]])

    def broadcast(self, x: Value, shape: Sequence[Dim]) -> Value:
        return self.op("broadcast", self.with_rank(x, len(shape)), shape=tuple(shape))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.op("concat", *parts, axis=axis)

    def slice(self, x: Value, axis: int, start: Dim, size: Dim, stride: int = 1) -> Value:
        starts, strides = replaced((0,) * x.rank, axis, start), replaced((1,) * x.rank, axis, stride)
        return self.op("slice", x, start=starts, size=replaced(x.shape, axis, size), stride=strides)

    def index(self, x: Value, axis: int, position: Dim) -> Value:
        """One element along `axis`, which is dropped."""
        return self.squeeze(self.slice(x, axis, position, 1), axis)


def _plain(item: Any) -> Any:
    """Attributes hold Python numbers and tuples, so that they compare and print alike wherever they came from."""
    if isinstance(item, (list, tuple)):
        return tuple([part if type(part) is int else _plain(part) for part in item])
    return item.item() if isinstance(item, np.generic) else item


def _holds_length(item: Any) -> bool:
    return any(map(_holds_length, item)) if isinstance(item, tuple) else isinstance(item, Length)


def _hashable(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, tuple(item.flat) if item.dtype == object else item.tobytes()
    return repr(item) if isinstance(item, float) else item  # keeps -0.0 apart from 0.0
