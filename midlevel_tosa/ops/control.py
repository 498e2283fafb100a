"""Operators with regions: `scan`, `cond_if` and `while_loop`."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from midlevel_tosa import dims
from midlevel_tosa.errors import require
from midlevel_tosa.ir import BOOL, Array, Operation, TensorType, types_of
from midlevel_tosa.ops.attributes import optional, required
from midlevel_tosa.ops.definition import define

Region: TypeAlias = Callable[[list[Array]], list[Array]]
Item = TypeVar("Item")
CONDITION = TensorType(BOOL, ())


def scan_parts(op: Operation, items: Sequence[Item]) -> tuple[list[Item], list[Item], list[Item]]:
    """Splits a scan's operands, or its body's arguments, into carries, sequences and captured values."""
    first, second = op.attrs["carries"], op.attrs["carries"] + op.attrs["sequences"]
    return list(items[:first]), list(items[first:second]), list(items[second:])


def _scan_type(op: Operation) -> list[TensorType]:
    """Runs its body `length` times along axis 0 of the sequences, from their end if `reverse`.

    The body takes the carries, one element of each sequence and the captured values. It gives the new carries, then
    output elements. The results are the last carries, then the stacked outputs, each element where its input was.
    """
    (body,), length = op.regions, op.attrs["length"]
    carries, sequences, captures = scan_parts(op, types_of(op.operands))
    fits = all(sequence.shape and dims.common(sequence.shape[0], length) is not None for sequence in sequences)
    require(fits, f"a sequence does not have the loop's length, {length}")
    elements = [TensorType(sequence.dtype, sequence.shape[1:]) for sequence in sequences]
    require(types_of(body.arguments) == carries + elements + captures, "the loop's body takes other types")
    results = types_of(body.results)
    require(results[: len(carries)] == carries, "a value changes its shape or type from one iteration to the next")
    return carries + [TensorType(output.dtype, (length, *output.shape)) for output in results[len(carries) :]]


def _scan(op: Operation, *operands: Array, regions: list[Region]) -> list[Array]:
    carries, sequences, captures = scan_parts(op, operands)
    length, count = op.attrs["length"], len(carries)
    stacks = [np.zeros(value.type.static_shape, value.dtype) for value in op.results[count:]]
    for i in reversed(range(length)) if op.attrs["reverse"] else range(length):
        results = regions[0](carries + [sequence[i, ...] for sequence in sequences] + captures)
        carries = results[:count]
        for stack, element in zip(stacks, results[count:], strict=True):
            stack[i] = element
    return carries + stacks


def _if_type(op: Operation) -> list[TensorType]:
    """A scalar condition picks the first region or the second. Both take the remaining operands."""
    (condition, *arguments), (then, otherwise) = types_of(op.operands), op.regions
    require(condition == CONDITION, "a condition is one boolean")
    require(types_of(then.arguments) == types_of(otherwise.arguments) == arguments, "a branch takes other types")
    require(types_of(then.results) == types_of(otherwise.results), "the branches give different shapes or types")
    return types_of(then.results)


def _while_type(op: Operation) -> list[TensorType]:
    """While the first region gives true for the carried values, the second replaces them. `macs` is for `cost`."""
    carried, (test, body) = types_of(op.operands), op.regions
    require(types_of(test.results) == [CONDITION], "a condition is one boolean")
    same = types_of(test.arguments) == types_of(body.arguments) == types_of(body.results) == carried
    require(same, "a value changes its shape or type from one iteration to the next")
    return carried


def _while(op: Operation, *operands: Array, regions: list[Region]) -> list[Array]:
    carried = list(operands)
    while regions[0](carried)[0]:
        carried = regions[1](carried)
    return carried


define(
    "scan",
    _scan_type,
    _scan,
    attrs={
        "carries": required(int),
        "sequences": required(int),
        "length": required(int | dims.Length),
        "reverse": optional(bool, False),
    },
    dialect="ext",
)
define("cond_if", _if_type, lambda op, condition, *operands, regions: regions[0 if condition else 1](list(operands)))
define("while_loop", _while_type, _while, attrs={"macs": optional(int | dims.Length, 0)})
