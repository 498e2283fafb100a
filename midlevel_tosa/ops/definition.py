"""What an operator's definition holds, and the table of all of them."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from midlevel_tosa.dims import Dim
from midlevel_tosa.ir import Attrs, Operation, TensorType, Value
from midlevel_tosa.ops import attributes
from midlevel_tosa.ops.traits import Trait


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
    attrs: Mapping[str, attributes.Attribute] = field(default_factory=dict)
    traits: Set[Trait] = frozenset()
    expansion: Callable[..., Value] | None = None
    """The operator in terms of simpler ones: takes a `Composer`, the operation and its operands. Code generation and
    export fall back on it where they have no rule of their own."""
    combiner: str = ""
    """For a reduction, the pointwise operator that combines two partial results."""
    weight_channels: tuple[int, ...] = (0,)
    """For a contraction, the axes of its second operand that are not summed over."""
    pad_value: Callable[[Operation], float] | None = None
    """For a sliding operator, the input value that acts as its padding does. None if there is none, as in a mean."""
    dialect: str = "tosa"
    """"tosa" for the specification's operators, "ext" for our composites."""
    macs: Callable[[Operation], Dim] | None = None
    """The multiply-adds of one run."""

    @cached_property
    def defaults(self) -> Attrs:
        return {key: item.default for key, item in self.attrs.items() if not item.is_required}

    def complete(self, given: Attrs) -> Attrs:
        """`given` with the defaults of what it leaves out. Raises WrongAttribute."""
        if not given and len(self.defaults) == len(self.attrs):
            return dict(self.defaults)
        attrs = self.defaults | {key: attributes.plain(item) for key, item in given.items()}
        attributes.check(self.name, self.attrs, attrs)
        return attrs


DEFINITIONS: dict[str, OpDef] = {}


def define(name: str, infer: Callable[[Operation], list[TensorType]], *args: Any, **kwargs: Any) -> None:
    DEFINITIONS[name] = OpDef(name, infer, *args, **kwargs)


def definition(op: Operation) -> OpDef:
    return DEFINITIONS[op.name]


def has(op: Operation | None, *traits: Trait) -> bool:
    """Whether the operator has any of these traits. None, which stands for a graph's argument or result, has none."""
    return op is not None and not DEFINITIONS[op.name].traits.isdisjoint(traits)


def maker(value: Value, *traits: Trait) -> Operation | None:
    """The operation that gives `value`, if its operator has any of these traits."""
    return value.op if has(value.op, *traits) else None


def behind_views(value: Value) -> Value:
    """The value whose memory this one shows."""
    while view := maker(value, Trait.VIEW):
        value = view.operands[0]
    return value
