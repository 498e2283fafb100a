"""One TFLite operator as a lowering sees it, and the tables of lowerings."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import tflite

from frontends.layers.tensors import axis_of, fixed
from frontends.tflite.files import DAMAGED, Operator, names_of
from frontends.tflite.tensors import Tensor
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim, Length
from midlevel_tosa.errors import InvalidOperation, Refusal, require
from midlevel_tosa.ir import Array, Value

State: TypeAlias = dict[Hashable, Value]
"""The present value of each variable: a variable tensor, or a resource."""

_ENUMS = {
    "fused_activation_function": tflite.ActivationFunctionType,
    "padding": tflite.Padding,
    "mode": tflite.MirrorPadMode,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
    "kernel_type": tflite.LSTMKernelType,
    "quantized_bias_type": tflite.TensorType,
}


@dataclass
class Context:
    """What the operators of one subgraph share."""

    call: Callable[[Builder, int, Sequence[Value], State], list[Value]]
    """Builds a subgraph on arguments, and updates the state that it is given."""
    state: State
    resources: list[str]
    """The names of all the file's resource variables."""
    notes: list[str]
    streaming: bool


class TfliteNode:
    """`node[i]` is an input's Value, and `node.input(i)` its description. Options left unread must be defaults."""

    def __init__(self, op: Operator, inputs: list[Value | None], used: list[bool], context: Context) -> None:
        self.kind, self.inputs, self.context = op.kind, inputs, context
        self.input_tensors, self.output_tensors = op.inputs, op.outputs
        self.is_quantized = op.is_quantized
        self.used = used
        """For each output, whether anything reads it."""
        self.unread = set(op.altered)
        self._options = op.options

    def get(self, name: str, default: Any = 0) -> Any:
        """An option, by its name in the schema. An enumeration gives its member's name, such as "RELU6" or "SAME".

        `default` serves if the operator has no options at all.
        """
        self.unread.discard(name)
        value = self._options.get(name, default)
        return names_of(_ENUMS[name]).get(value, value) if name in _ENUMS else value

    def one_of(self, name: str, *supported: Any) -> Any:
        """An option of which only some values can be compiled."""
        if (value := self.get(name)) not in supported:
            remedy = f"Export the model with {name} set to {' or '.join(map(str, supported))}."
            raise Refusal(f"{name}={value} is not supported", remedy)
        return value

    def without_effect(self, *names: str) -> None:
        """Accepts options that cannot change the result."""
        self.unread.difference_update(names)

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise InvalidOperation(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    @property
    def operands(self) -> list[Value]:
        return [self[index] for index in range(len(self.inputs))]

    def input(self, index: int) -> Tensor:
        if index >= len(self.input_tensors) or (tensor := self.input_tensors[index]) is None:
            raise InvalidOperation(f"input {index} is missing")
        return tensor

    def output(self, index: int = 0) -> Tensor:
        require(index < len(self.output_tensors), f"output {index} is missing")
        return self.output_tensors[index]

    def assign(self, index: int, value: Value) -> None:
        """Gives the variable tensor that is input `index` its next value. `node[index]` is its present one."""
        if (tensor := self.input(index)) not in self.context.state:
            raise Refusal(f"the state {tensor.name!r} is not marked as a variable", DAMAGED)
        require(value.type == self[index].type, f"the state {self[index].type} cannot hold {value.type}")
        self.context.state[tensor] = value

    def note(self, text: str) -> None:
        """Tells the user something about the import, once."""
        if text not in self.context.notes:
            self.context.notes.append(text)

    def constant(self, index: int, what: str) -> Array:
        if (array := self[index].constant) is None:
            remedy = "Make the input that it comes from a constant with --fix, or fix the shapes with --input-shape."
            raise Refusal(f"{what} must be known when converting, but depends on the data", remedy)
        return array

    def scalar(self, index: int, what: str) -> Any:
        array = self.constant(index, what)
        require(array.size == 1, f"{what} must be one number")
        return array.item()

    def dims(self, index: int, what: str) -> list[Dim]:
        require(self[index].dtype.kind == "i", f"{what} must be integers")
        return [n if isinstance(n, Length) else int(n) for n in self.constant(index, what).ravel().tolist()]

    def ints(self, index: int, what: str) -> list[int]:
        return [fixed(dim, what) for dim in self.dims(index, what)]

    def integer(self, index: int, what: str) -> int:
        numbers = self.ints(index, what)
        require(len(numbers) == 1, f"{what} must be one number")
        return numbers[0]

    def axis(self, index: int, rank: int) -> int:
        return axis_of(self.integer(index, "the axis"), rank)


Lowering: TypeAlias = Callable[[Builder, TfliteNode], Value | Sequence[Value | None]]
LOWERINGS: dict[str, Lowering] = {}
QUANTIZED_LOWERINGS: dict[str, Lowering] = {}
ANY_TYPE: set[str] = set()
"""The operators whose plain lowering is also right for quantized tensors."""


def lowering(*kinds: str, any_type: bool = False) -> Callable[[Lowering], Lowering]:
    """Registers a lowering for float, int32, int64 and bool activations, or with `any_type` for all."""

    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(kinds, function))
        ANY_TYPE.update(kinds if any_type else ())
        return function

    return register


def quantized_lowering(*kinds: str) -> Callable[[Lowering], Lowering]:
    """Registers a lowering that takes over if `node.is_quantized`. It may fall back on `LOWERINGS[node.kind]`."""

    def register(function: Lowering) -> Lowering:
        QUANTIZED_LOWERINGS.update(dict.fromkeys(kinds, function))
        return function

    return register


def lowering_of(op: Operator) -> Lowering | None:
    if op.is_quantized and op.kind in QUANTIZED_LOWERINGS:
        return QUANTIZED_LOWERINGS[op.kind]
    has_scales = op.is_quantized and any(x.is_quantized for x in (*op.inputs, *op.outputs) if x)
    return LOWERINGS.get(op.kind) if op.kind in ANY_TYPE or not has_scales else None
