"""A module of pure TOSA 1.0, as plain data. The writers take one and the readers give one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from midlevel_tosa.ir import Array, DType


class Element(IntEnum):
    """Element types, with the flatbuffer's numbers. A SHAPE is a list of sizes, not a tensor."""

    BOOL = 1
    INT4 = 2
    INT8 = 3
    INT16 = 4
    INT32 = 5
    INT48 = 6
    FP32 = 7
    FP16 = 8
    BF16 = 9
    SHAPE = 10
    FP8E4M3 = 11
    FP8E5M2 = 12


MLIR_NAMES = {
    Element.BOOL: "i1",
    Element.INT4: "i4",
    Element.INT8: "i8",
    Element.INT16: "i16",
    Element.INT32: "i32",
    Element.INT48: "i48",
    Element.FP32: "f32",
    Element.FP16: "f16",
    Element.BF16: "bf16",
    Element.FP8E4M3: "f8E4M3FN",
    Element.FP8E5M2: "f8E5M2",
}

# How `Tensor.data` holds each type that NumPy can hold.
STORAGE: dict[Element, DType] = {
    Element.BOOL: np.dtype("bool"),
    Element.INT4: np.dtype("int8"),
    Element.INT8: np.dtype("int8"),
    Element.INT16: np.dtype("int16"),
    Element.INT32: np.dtype("int32"),
    Element.INT48: np.dtype("int64"),
    Element.FP32: np.dtype("float32"),
    Element.FP16: np.dtype("float16"),
    Element.SHAPE: np.dtype("int64"),
}


@dataclass(eq=False)
class Tensor:
    """One SSA value. A list of n sizes has the element SHAPE and the shape (n,).

    `data` is set on the result of `const` and `const_shape`, and only there. `name` is a hint, and may be empty.
    """

    element: Element
    shape: tuple[int, ...]
    name: str = ""
    data: Array | None = None


@dataclass(eq=False)
class Operator:
    """`name` is a key of `operators.OPERATORS`, which gives the order of `inputs` and `regions`, and the `attrs`."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: list[Block] = field(default_factory=list)
    location: str = ""


@dataclass(eq=False)
class Block:
    """A function's body or a region, in an order in which it can run. Only MLIR text can use outer tensors."""

    inputs: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)

    def walk(self) -> Iterator[Operator]:
        for operator in self.operators:
            yield operator
            for region in operator.regions:
                yield from region.walk()


@dataclass(eq=False)
class Variable:
    """What the operator `variable` declares. `variable_read` and `variable_write` name it in `attrs["name"]`."""

    name: str
    element: Element
    shape: tuple[int, ...]
    initial: Array | None = None


@dataclass(eq=False)
class Module:
    main: Block
    variables: list[Variable] = field(default_factory=list)


def raw_bytes(tensor: Tensor) -> bytes:
    """A constant's elements, little-endian. An INT48 takes six bytes."""
    assert tensor.data is not None and tensor.element != Element.INT4
    data = np.ascontiguousarray(tensor.data, STORAGE[tensor.element].newbyteorder("<"))
    return (data.reshape(-1, 1).view(np.uint8)[:, :6] if tensor.element == Element.INT48 else data).tobytes()
