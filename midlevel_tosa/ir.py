"""The SSA core: types, values, operations and graphs. Every dialect uses it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from midlevel_tosa.dims import Dim, Length, Shape
from midlevel_tosa.errors import NOWHERE, Location, Refusal

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Attrs: TypeAlias = dict[str, Any]

BOOL: DType = np.dtype("bool")
I8: DType = np.dtype("int8")
U8: DType = np.dtype("uint8")
I16: DType = np.dtype("int16")
I32: DType = np.dtype("int32")
I64: DType = np.dtype("int64")  # also holds TOSA's i48 accumulators
U16: DType = np.dtype("uint16")
U32: DType = np.dtype("uint32")
U64: DType = np.dtype("uint64")
F32: DType = np.dtype("float32")
DTYPE_NAMES = {BOOL: "i1", I8: "i8", U8: "ui8", I16: "i16", I32: "i32", I64: "i64", F32: "f32"}
DTYPE_NAMES |= {U16: "ui16", U32: "ui32", U64: "ui64"}


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def is_static(self) -> bool:
        return Length not in map(type, self.shape)

    @property
    def static_shape(self) -> tuple[int, ...]:
        if not self.is_static:
            raise Refusal(f"the shape {list(self.shape)} must be fixed here", "Fix the length with --input-shape.")
        return tuple([dim for dim in self.shape if isinstance(dim, int)])

    @property
    def size(self) -> int:
        return math.prod(self.static_shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_dim(self, axis: int, dim: Dim) -> TensorType:
        return TensorType(self.dtype, (*self.shape[:axis], dim, *self.shape[axis + 1 :]))

    def __str__(self) -> str:
        return f"tensor<{'x'.join([*map(str, self.shape), DTYPE_NAMES[self.dtype]])}>"


@dataclass(eq=False, slots=True)
class Value:
    """An operation's result, or a graph's argument (then `op` is None). `name` is only a hint for readers."""

    type: TensorType
    op: Operation | None = None
    name: str = ""

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    @property
    def constant(self) -> Array | None:
        """The contents, if known at convert time. Shape arithmetic on T gives an object array that holds Lengths."""
        return self.op.attrs["value"] if self.op and self.op.name == "const" else None

    def made_by(self, *names: str) -> Operation | None:
        return self.op if self.op and self.op.name in names else None

    def __repr__(self) -> str:
        return f"<{self.name or (self.op.name if self.op else 'argument')}: {self.type}>"


@dataclass(eq=False, slots=True)
class Operation:
    """Regions are isolated: all that they use comes in through their arguments."""

    name: str
    operands: list[Value]
    attrs: Attrs = field(default_factory=dict)
    regions: list[Graph] = field(default_factory=list)
    location: Location = NOWHERE
    results: list[Value] = field(default_factory=list)

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    def __repr__(self) -> str:
        return f"<{self.name} of {self.operands}>"


@dataclass(eq=False)
class Graph:
    """Operations in an order in which they can run. It serves as a function and as a region."""

    arguments: list[Value] = field(default_factory=list)
    ops: list[Operation] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Operation]:
        """Every operation, those in regions included."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def users(self) -> defaultdict[Value, list[Operation | None]]:
        """Each value's users, once per use. None stands for the graph's results."""
        users: defaultdict[Value, list[Operation | None]] = defaultdict(list)
        for op in self.ops:
            for operand in op.operands:
                users[operand].append(op)
        for result in self.results:
            users[result].append(None)
        return users


def types_of(values: Iterable[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _operands(value: Value) -> list[Value]:
    return value.op.operands if value.op else []


def ancestors(values: Sequence[Value], sources: Callable[[Value], list[Value]] = _operands) -> set[Value]:
    """`values` and all that they are computed from. `sources` says which operands to follow back from a value."""
    seen, stack = set(values), list(values)
    while stack:
        fresh = [source for source in sources(stack.pop()) if source not in seen]
        seen.update(fresh)
        stack += fresh
    return seen
