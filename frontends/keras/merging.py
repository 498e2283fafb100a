"""Layers that combine several tensors."""

from functools import reduce as fold

from frontends.keras.core import unit_length
from frontends.keras.layer import Call, Tensor, flatten, lowers
from frontends.layers import matmul
from frontends.layers.tensors import axis_of, convert, reduce
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, F32, Value

_OPERATORS = {"Add": "add", "Average": "add", "Subtract": "sub", "Multiply": "mul"}


def _values(b: Builder, call: Call) -> list[Value]:
    values = [tensor.value for tensor in call.tensors]
    return [convert(b, x, F32) for x in values] if len({x.dtype for x in values}) > 1 else values


@lowers(*_OPERATORS, "Maximum", "Minimum", mask="reads")
def _elementwise(b: Builder, call: Call) -> Tensor:
    values, masks = _values(b, call), [tensor.mask for tensor in call.tensors if tensor.mask]
    if masks and call.version == 3 and call.kind not in ("Add", "Average", "Subtract"):
        problem = "a mask reaches this layer, and releases of Keras 3 differ in what it then computes"
        raise Refusal(problem, "Remove the masking before it, or use the operator of `keras.ops`.")
    rank, name = max(x.rank for x in values), _OPERATORS.get(call.kind, call.kind.lower())
    values = [b.reshape(x, (x.shape[0], *(1,) * (rank - x.rank), *x.shape[1:])) for x in values]
    y = fold(lambda left, right: b.op(name, left, right), values)
    y = b.pointwise("div", convert(b, y, F32), len(values)) if call.kind == "Average" else y
    # Keras 2 keeps the steps that every mask keeps. Keras 3 keeps those that any input does.
    if not masks or (call.version == 3 and len(masks) < len(values)):
        return Tensor(y)
    join = "logical_and" if call.version == 2 else "logical_or"
    return Tensor(y, fold(lambda left, right: b.op(join, left, right), masks))


@lowers("Concatenate", mask="reads")
def _concatenate(b: Builder, call: Call) -> Tensor:
    values = _values(b, call)
    axis = axis_of(call.get("axis", -1), values[0].rank)
    y = b.concat(values, axis)
    if not any(tensor.mask for tensor in call.tensors):
        return Tensor(y)
    masks = []
    for tensor in call.tensors:
        mask = tensor.mask or b.broadcast(b.const(True, BOOL), tensor.value.shape[:-1])
        require(mask.rank == y.rank - 1, "the mask does not fit the data")
        masks.append(b.unsqueeze(mask, mask.rank))
    name = "reduce_all" if call.version == 2 else "reduce_any"
    return Tensor(y, reduce(b, name, b.concat(masks, axis), [y.rank - 1], keep=False))


@lowers("Dot", mask="ends")
def _dot(b: Builder, call: Call) -> Value:
    values, terms = _values(b, call), []
    require(len(values) == 2, "the layer takes two tensors")
    for i, (axis, letters) in enumerate(zip((flatten(call["axes"]) * 2)[:2], ("abcdefgh", "ijklmnop"), strict=True)):
        axis = axis_of(axis, values[i].rank)
        if call.get("normalize"):
            values[i] = unit_length(b, values[i], [axis], 1e-12 if call.version == 2 else 1e-14)
        terms.append("".join("y" if j == 0 else "z" if j == axis else letters[j] for j in range(values[i].rank)))
    kept = "".join(letter for letter in "".join(terms) if letter not in "yz")
    y = matmul.einsum(b, f"{terms[0]},{terms[1]}->y{kept}", values)
    return y if kept else b.unsqueeze(y, 1)
