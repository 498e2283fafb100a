"""What an operator's definition holds, and the table of all of them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import Attrs, Operation, TensorType


def _mixes(op: Operation, operand: int, axis: int) -> int | None:
    return None


def _same_attrs(op: Operation, axis: int, length: Dim) -> Attrs:
    return op.attrs


@dataclass(frozen=True)
class OpDef:
    """Constant folding, the verifier, the interpreter and streaming all read this."""

    name: str
    infer: Callable[[Operation], list[TensorType]]
    """The type rule. Raises InvalidOperation."""
    evaluate: Callable[..., Any] | None = None
    """The meaning: takes the operation and its operands' arrays, gives an array or a list of them. Each region's
    callable comes in the keyword `regions`. Without it the operator is never folded or merged with its twin."""
    axis: Callable[[Operation, int, int], int | None] = _mixes
    """For an operand and one of its axes: the result axis whose element i depends on that operand's element i
    alone, or None if the operator mixes or moves elements along it."""
    resized: Callable[[Operation, int, Dim], Attrs] = _same_attrs
    """The attributes that give such a result axis another length."""
    defaults: Attrs = field(default_factory=dict)
    pointwise: bool = False
    symbolic: bool = False
    """Whether `evaluate` also works on object arrays of Lengths."""
    dialect: str = "tosa"
    """"tosa" for the specification's operators, "ext" for our composites."""
    macs: Callable[[Operation], Dim] | None = None
    """The multiply-adds of one run."""


DEFINITIONS: dict[str, OpDef] = {}


def define(name: str, infer: Callable[[Operation], list[TensorType]], *args: Any, **kwargs: Any) -> None:
    DEFINITIONS[name] = OpDef(name, infer, *args, **kwargs)


def definition(op: Operation) -> OpDef:
    return DEFINITIONS[op.name]
