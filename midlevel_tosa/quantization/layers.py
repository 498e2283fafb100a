"""Rules for sums of products."""

from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I8, I16, Array, Operation, Value
from midlevel_tosa.ops import Trait
from midlevel_tosa.ops.contraction import accumulator
from midlevel_tosa.quantization import arithmetic
from midlevel_tosa.quantization.formats import Fixed, Format, compact, normalised, shift_right
from midlevel_tosa.quantization.lowering import RULES, Lowering
from midlevel_tosa.quantization.statistics import Layer
from midlevel_tosa.quantization.weights import Rounded, rounded, row_steps

_MOST_INT8_TERMS = 1 << 15  # their sum and its bias still fit 32 bits


def _sums(b: Builder, op: Operation, x: Fixed, weights: Fixed, bias: Array | None, bound: int) -> Fixed:
    """`weights` has the scale of the sums, for an input of scale 1."""
    operands = [x.value, weights.value, *([] if bias is None else [b.const(bias, accumulator(x.value.dtype))])]
    value = b.op(op.name, *operands, **op.attrs | {"input_zp": x.zero_point, "weight_zp": weights.zero_point})
    return arithmetic.from_sums(b, value, weights.scale, bound)


def _in_blocks(b: Builder, x: Fixed, axes: list[int], halves: int = 1) -> tuple[list[Fixed], Value]:
    """As int16, with one exponent for all that one sum reads. A second half has the next 14 bits."""
    x = normalised(b, x)
    exponent = x.exponent
    assert exponent
    for axis in axes:
        exponent = b.op("reduce_max", exponent, axis=axis)
    whole = arithmetic.at_exponent(b, x, exponent, 0).value
    high = shift_right(b, whole, 16, rounds=halves == 1)
    low = shift_right(b, b.pointwise("bitwise_and", whole, 0xFFFF), 2)
    parts = [Fixed(b.cast(value, I16), np.array(scale), 1 << 14) for value, scale in ((high, 2.0**16), (low, 4.0))]
    return parts[:halves], exponent


def _rounded(q: Lowering, layer: Layer, scale: Array) -> tuple[Rounded, float]:
    """The weights for an input of this scale, and the factor that their sums' scale lacks."""
    top, unit = float(scale.max()), float(q.storage.wishes[layer].best.scale.max())
    key = layer, compact(scale / top).tobytes()
    if key not in q.shared.weights:
        biases = (op.operands[2].constant for op in layer.ops)
        largest = np.zeros(layer.weights.shape[:2]).ravel()
        for bias in (bias for bias in biases if bias is not None):
            largest = np.maximum(largest, np.abs(bias))
        q.shared.weights[key] = rounded(layer.weights, largest, q.ranges.moments(layer), scale / top, unit)
    return q.shared.weights[key], top


@RULES.register(Trait.WEIGHTED)
def _with_constant_weights(q: Lowering, op: Operation) -> Fixed | None:
    if not (layer := q.storage.layers.get(op)):
        return None
    b, (source, _, bias), wish = q.b, op.operands, q.storage.wishes[layer].best
    exponent = None
    if source in q.flow.growth or source in q.storage.squares:
        axes = [source.rank - 1] if op.name == "linear" else [1, 2, 3]
        inputs, exponent = _in_blocks(b, q.kept(source), axes, 1 + (op.result in q.storage.squares))
    elif wish.bits == 8 and layer.weights[0, 0].size > _MOST_INT8_TERMS:
        inputs = [q.at(source, q.storage.uniform(source, 16))]
    elif wish.scale.ndim or wish.bits == 8 or len(layer.ops) > 1:
        inputs = [q.at(source, wish)]
    else:
        inputs = [q.narrow(source)]
    total = None
    for x in inputs:
        found, factor = _rounded(q, layer, x.scale)
        weights = Fixed(b.const(layer.in_layout(found.weights)), found.scale * factor, 127)
        offsets = np.zeros(len(found.scale))
        if bias.constant is not None:
            offsets = np.rint((bias.constant + found.bias_change) / weights.scale)
        is_folded = bias.constant is not None and not exponent and np.abs(offsets).max() < 1 << 30
        sizes = np.abs(found.weights.astype(np.int64)).reshape(len(found.scale), -1).sum(1)
        offsets = offsets * is_folded
        part = _sums(b, op, x, weights, offsets, int((sizes * x.bound + np.abs(offsets)).max()))
        part = replace(part, exponent=exponent)
        total = arithmetic.add(b, total, part) if total else part
    assert total
    return total if is_folded else _biased(q, total, bias)


def _biased(q: Lowering, total: Fixed, bias: Value) -> Fixed:
    if bias.constant is not None and not bias.constant.any():
        return total
    term = q.kept(bias)
    value, *exponent = (q.b.with_rank(part, total.value.rank) for part in term.parts)
    return arithmetic.add(q.b, total, replace(term, value=value, exponent=next(iter(exponent), None)))


@RULES.register(Trait.CONTRACTION)
def _with_other_weights(q: Lowering, op: Operation) -> Fixed:
    """Attention's products, and layers whose weights are chosen or computed at run time."""
    b, (left, right, *bias), exponents = q.b, op.operands, []
    is_matmul, terms = op.name == "matmul", right.type.size // op.result.type.static_shape[-1]
    terms //= right.type.static_shape[0] if is_matmul else 1

    def operand(x: Value, bits: int, axes: list[int]) -> Fixed:
        if x in q.flow.growth:
            (block,), exponent = _in_blocks(b, q.kept(x), axes)
            exponents.append(exponent if x is left or is_matmul else b.reshape(exponent, [1] * op.result.rank))
            return block
        kept = q.narrow(x, bits)
        return q.at(x, q.storage.uniform(x, bits)) if kept.scale.ndim else kept

    bits = q.storage.default if terms <= _MOST_INT8_TERMS // 2 else 16
    x = operand(
        left, 16 if is_matmul else bits, [1, 2, 3] if left.rank == 4 and op.name != "linear" else [left.rank - 1]
    )
    weights = _stored_weights(q, op) or operand(right, bits, [1] if is_matmul else list(range(right.rank)))
    if weights.value.dtype == I16 and x.value.dtype == I8:
        x = replace(x, value=b.sub(b.cast(x.value, I16), x.zero_point), zero_point=0)
    zeros = np.zeros(op.result.type.static_shape[-1]) if bias else None
    total = _sums(b, op, x, weights.times(x.scale), zeros, x.bound * weights.bound * terms)
    if exponents:
        total = replace(total, exponent=b.add(*exponents) if exponents[1:] else exponents[0])
    return _biased(q, total, bias[0]) if bias else total


def _stored_weights(q: Lowering, op: Operation) -> Fixed | None:
    """Constant ones, or those that a frame's position picks from a stack of such. Each output channel has a scale."""
    source = op.operands[1]
    take = source.made_by("take")
    stack = (take.operands[0] if take else source).constant
    if stack is None or op.name not in ("linear", "matmul") or (take and (take.attrs["axis"] or take.operands[1].rank)):
        return None
    axis = stack.ndim - (1 if op.name == "matmul" else 2)
    steps = row_steps(np.moveaxis(stack, axis, 0).reshape(stack.shape[axis], -1).astype(np.float64))
    (whole,) = Format(I8, steps).encode(np.moveaxis(stack, axis, -1))
    value = q.b.const(np.moveaxis(whole, -1, axis))
    return Fixed(q.b.op("take", value, q.plain[take.operands[1]], axis=0) if take else value, compact(steps), 127)
