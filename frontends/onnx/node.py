"""One ONNX node as a lowering sees it, and the table of lowerings."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import onnx

from frontends.layers.tensors import axis_of, fixed
from frontends.onnx.element_types import Emulated, unsupported
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import InvalidOperation, Refusal, require
from midlevel_tosa.ir import BOOL, Array, TensorType, Value

Subgraph: TypeAlias = Callable[[Builder, onnx.GraphProto, Sequence[Value]], list[Value]]
Function: TypeAlias = Callable[[Builder, onnx.GraphProto, Sequence[Value], int], list[Value]]
MICROSOFT = "com.microsoft."
ML = "ai.onnx.ml."


class Bundle(Value):
    """A sequence or an optional. It exists only while importing: its tensors go into the graph one by one."""

    def __init__(self, items: Sequence[Value], optional: bool = False) -> None:
        super().__init__(TensorType(BOOL, (0,)))
        self.items, self.optional = list(items), optional


def flattened(values: Sequence[Value]) -> list[Value]:
    if Bundle not in map(type, values):
        return list(values)
    return [x for value in values for x in (flattened(value.items) if isinstance(value, Bundle) else [value])]


def refilled(like: Sequence[Value], tensors: Iterator[Value]) -> list[Value]:
    """The same sequences and optionals, with other tensors."""
    return [Bundle(refilled(x.items, tensors), x.optional) if isinstance(x, Bundle) else next(tensors) for x in like]


def tensor_only(value: Value, what: str) -> Value:
    if isinstance(value, Bundle):
        raise Refusal(f"{what} is a sequence or an optional, not a tensor", "Join its tensors, as torch.stack does.")
    return value


class OnnxNode:
    """Remembers which attributes were read, so that the importer can refuse any other."""

    def __init__(
        self,
        proto: onnx.NodeProto,
        opset: int,
        inputs: list[Value | None],
        used: list[bool],
        subgraph: Subgraph,
        function: Function,
    ) -> None:
        self.proto, self.kind, self.opset, self.inputs = proto, proto.op_type, opset, inputs
        self.used = used
        """For each output, whether anything reads it."""
        self.subgraph = subgraph
        """Builds a graph attribute on arguments, in this node's scope."""
        self.function = function
        """Builds a graph of the given opset on arguments, in a scope of its own."""
        self.streaming = False
        self.stays_in_float = False
        """Whether this is a dynamic quantization that can be left out."""
        self._attributes = {attribute.name: attribute for attribute in proto.attribute}
        self.unread = set(self._attributes)

    def get(self, name: str, default: Any) -> Any:
        if name not in self._attributes:
            return default
        self.unread.discard(name)
        value = onnx.helper.get_attribute_value(self._attributes[name])
        return [_decoded(item) for item in value] if isinstance(value, list) else _decoded(value)

    def need(self, name: str) -> Any:
        require(name in self._attributes, f"the attribute {name!r} is missing")
        return self.get(name, None)

    def one_of(self, name: str, *supported: Any) -> Any:
        """An attribute of which only some values can be compiled. The first is its default."""
        value = self.get(name, supported[0])
        if value not in supported:
            remedy = f"Export the model with {name} set to {' or '.join(map(repr, supported))}."
            raise Refusal(f"{name}={value!r} is not supported", remedy)
        return value

    def without_effect(self, *names: str) -> None:
        """Accepts attributes that cannot change the result."""
        self.unread.difference_update(names)

    def axis(self, default: int, rank: int | None = None) -> int:
        return axis_of(self.get("axis", default), self[0].rank if rank is None else rank)

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise InvalidOperation(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        value = self.inputs[index] if index < len(self.inputs) else None
        if isinstance(value, Emulated):
            raise unsupported(value.code)
        return tensor_only(value, f"input {index}") if value else None

    def typed(self, index: int) -> Value:
        """An input for a lowering that handles the types which the graph lacks."""
        value = self.inputs[index] if index < len(self.inputs) else None
        return value if isinstance(value, Emulated) else self[index]

    def sequence(self, index: int) -> list[Value]:
        value = self.inputs[index]
        if not isinstance(value, Bundle) or value.optional:
            raise InvalidOperation(f"input {index} is not a sequence")
        return list(value.items)

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(len(self.inputs))]

    def constant(self, index: int, what: str) -> Array:
        if (array := self[index].constant) is None:
            remedy = "Make the input that it comes from a constant with --fix, or fix the shapes with --input-shape."
            raise Refusal(f"{what} must be known when converting, but depends on the data", remedy)
        return array

    def scalar(self, index: int, what: str) -> Any:
        array = self.constant(index, what)
        require(array.size == 1, f"{what} must be one number")
        return array.item()

    def dims(self, index: int, name: str) -> list[Dim] | None:
        """Integers that newer opsets take as an input, and older ones as the attribute `name`."""
        if self.optional(index) is None:
            attribute: list[Dim] | None = self.get(name, None)
            return attribute
        return [n if isinstance(n, Length) else int(n) for n in self.constant(index, f"the {name}").ravel().tolist()]

    def need_dims(self, index: int, name: str) -> list[Dim]:
        if (found := self.dims(index, name)) is None:
            raise InvalidOperation(f"the {name} is missing")
        return found

    def ints(self, index: int, name: str) -> list[int] | None:
        found = self.dims(index, name)
        return None if found is None else [fixed(dim, f"the {name}") for dim in found]


def _decoded(item: Any) -> Any:
    return item.decode(errors="replace") if isinstance(item, bytes) else item


Lowering: TypeAlias = Callable[[Builder, OnnxNode], Value | Sequence[Value | None]]
OPERATORS: dict[str, Lowering] = {}


def lowers(*kinds: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        OPERATORS.update(dict.fromkeys(kinds, lowering))
        return lowering

    return register


def lower_as(kind: str, b: Builder, node: OnnxNode, *inputs: Value | None) -> list[Value]:
    """The node as another operator, on other inputs. Its attributes still count as read."""
    twin = copy.copy(node)
    twin.kind, twin.inputs = kind, list(inputs)
    results = OPERATORS[kind](b, twin)
    return [results] if isinstance(results, Value) else [result for result in results if result]
