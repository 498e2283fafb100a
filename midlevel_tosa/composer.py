"""Shorthands for building operations. Operators' expansions and the simplifier are written against this class."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from midlevel_tosa.dims import Dim, Length, quotient, replaced
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import DTYPE_NAMES, Array, Attrs, DType, Graph, TensorType, Value


class Composer(ABC):
    @abstractmethod
    def build(
        self, name: str, operands: Sequence[Value], attrs: Attrs | None = None, regions: Sequence[Graph] = ()
    ) -> list[Value]:
        """The results of one operation."""

    def const(self, value: Any, dtype: DType | None = None) -> Value:
        """`value` may hold Lengths, if `dtype` is given."""
        array = np.asarray(value)
        dtype = array.dtype if dtype is None else dtype
        if dtype not in DTYPE_NAMES:
            remedy = "Export the model with float32, or with integers of 8, 16 or 32 bits."
            raise Refusal(f"{dtype} tensors are not supported", remedy)
        if array.dtype != object or not any(isinstance(item, Length) for item in array.flat):
            if array.dtype == object and dtype == np.int64:  # a product of lengths wraps around, like any other
                array = np.asarray((array + 2**63) % 2**64 - 2**63)
            array = array.astype(dtype, copy=False)
        return self.op("const", value=array, dtype=dtype)

    def op(self, name: str, *operands: Value, **attrs: Any) -> Value:
        (result,) = self.build(name, operands, attrs)
        return result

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

    def where(self, condition: Value, chosen: Value | float, other: Value) -> Value:
        return self.pointwise("select", condition, chosen, other)

    def cast(self, x: Value, dtype: DType) -> Value:
        return self.op("cast", x, dtype=dtype)

    def zeros(self, type: TensorType) -> Value:
        return self.broadcast(self.const(0, type.dtype), type.shape)

    def reshape(self, x: Value, shape: Sequence[Dim]) -> Value:
        """One dimension may be -1."""
        new = tuple(shape)
        if -1 in new:
            rest = tuple(dim for dim in new if dim != -1)
            require(new.count(-1) == 1 and 0 not in rest, f"cannot reshape {list(x.shape)} to {list(new)}")
            new = replaced(new, new.index(-1), quotient(x.shape, rest))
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
