"""Activation functions and other element-wise mathematics that TOSA has no single operator for."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from frontends.layers.tensors import convert
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I64, Value

Activation: TypeAlias = Callable[[Builder, Value], Value]


def identity(b: Builder, x: Value) -> Value:
    return x


def sigmoid(b: Builder, x: Value) -> Value:
    return b.op("sigmoid", x)


def tanh(b: Builder, x: Value) -> Value:
    return b.op("tanh", x)


def relu(b: Builder, x: Value) -> Value:
    return clip(b, x, 0, None)


def clip(b: Builder, x: Value, low: float | None, high: float | None) -> Value:
    least, most = (-math.inf, math.inf) if x.dtype == F32 else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    number = float if x.dtype == F32 else int
    return b.op("clamp", x, min=number(least if low is None else low), max=number(most if high is None else high))


def _where_above(b: Builder, x: Value, threshold: float, above: Value | float, below: Value | float) -> Value:
    sides = [side if isinstance(side, Value) else b.const(side, x.dtype) for side in (above, below)]
    return b.pointwise("select", b.pointwise("greater", x, threshold), *sides)


def leaky_relu(b: Builder, x: Value, slope: Value | float) -> Value:
    return _where_above(b, x, 0, x, b.mul(x, slope))


def thresholded_relu(b: Builder, x: Value, threshold: float) -> Value:
    return _where_above(b, x, threshold, x, 0)


def affine(b: Builder, x: Value, scale: float, offset: float) -> Value:
    return b.add(b.mul(x, scale), offset)


def scaled_tanh(b: Builder, x: Value, outer: float, inner: float) -> Value:
    return b.mul(tanh(b, b.mul(x, inner)), outer)


def hard_sigmoid(b: Builder, x: Value, slope: float, offset: float = 0.5) -> Value:
    return clip(b, affine(b, x, slope, offset), 0, 1)


def hard_swish(b: Builder, x: Value) -> Value:
    return b.mul(x, hard_sigmoid(b, x, 1 / 6))


def swish(b: Builder, x: Value, beta: float = 1) -> Value:
    return b.mul(x, sigmoid(b, b.mul(x, beta)))


def _exp_less_one(b: Builder, x: Value) -> Value:
    """Near 0 the subtraction would cancel every digit. This costs half of `expm1`, and is good to 4e-6."""
    series = b.mul(x, b.add(b.mul(x, affine(b, x, 1 / 6, 0.5)), 1))
    return _where_above(b, b.op("abs", x), 0.04, b.sub(b.op("exp", x), 1), series)


def elu(b: Builder, x: Value, alpha: float = 1) -> Value:
    return _where_above(b, x, 0, x, b.mul(_exp_less_one(b, x), alpha))


def selu(b: Builder, x: Value, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Value:
    return b.mul(elu(b, x, alpha), scale)


def celu(b: Builder, x: Value, alpha: float = 1) -> Value:
    return _where_above(b, x, 0, x, b.mul(_exp_less_one(b, b.pointwise("div", x, alpha)), alpha))


def softsign(b: Builder, x: Value) -> Value:
    return b.pointwise("div", x, b.add(b.op("abs", x), 1))


def softplus(b: Builder, x: Value) -> Value:
    """Neither overflows for large inputs nor, thanks to the series, rounds to zero for very negative ones."""
    small = b.op("exp", b.op("negate", b.op("abs", x)))
    series = b.mul(small, b.sub(1, b.mul(small, affine(b, small, -1 / 3, 0.5))))
    return b.add(relu(b, x), _where_above(b, small, 0.02, b.op("log", b.add(small, 1)), series))


def mish(b: Builder, x: Value) -> Value:
    return b.mul(x, tanh(b, softplus(b, x)))


def gelu(b: Builder, x: Value, approximate: bool = False) -> Value:
    if approximate:
        curve = tanh(b, b.mul(b.mul(x, affine(b, b.mul(x, x), 0.044715, 1)), math.sqrt(2 / math.pi)))
    else:
        curve = b.op("erf", b.mul(x, math.sqrt(0.5)))
    return b.mul(x, affine(b, curve, 0.5, 0.5))


def shrink(b: Builder, x: Value, threshold: float, bias: float) -> Value:
    if x.dtype != F32:
        raise Refusal(f"shrinking {x.dtype} is not supported", "Cast it to float32 first.")
    lower = _where_above(b, b.op("negate", x), threshold, b.add(x, bias), 0)
    return _where_above(b, x, threshold, b.sub(x, bias), lower)


def sign(b: Builder, x: Value) -> Value:
    if x.dtype.kind == "u":
        return b.pointwise("minimum", x, 1)
    return _where_above(b, x, 0, 1, b.pointwise("select", b.pointwise("greater", 0, x), np.array(-1), x))


def softmax(b: Builder, x: Value, axis: int = -1) -> Value:
    return b.op("softmax", x, axis=axis % x.rank)


def log_softmax(b: Builder, x: Value, axis: int = -1) -> Value:
    shifted = b.sub(x, b.op("reduce_max", x, axis=axis % x.rank))
    return b.sub(shifted, b.op("log", b.op("reduce_sum", b.op("exp", shifted), axis=axis % x.rank)))


def power(b: Builder, x: Value, exponent: Value) -> Value:
    """Small constant exponents become products, which are faster and exact."""
    known = exponent.constant
    number = known.item() if known is not None and known.size == 1 else math.nan
    x = b.with_rank(x, exponent.rank)
    if number in (1, 2, 3, 4) or (x.dtype != F32 and number in range(1, 64)):
        result = x
        for _ in range(int(number) - 1):
            result = b.mul(result, x)
        return result
    if x.dtype == F32 and number in (0.5, -0.5, -1):
        return b.op({0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}[number], x)
    if x.dtype == F32:
        return b.pointwise("pow", x, convert(b, exponent, F32))
    if known is not None and x.constant is not None and object not in (known.dtype, x.constant.dtype):
        return b.const(np.power(x.constant.astype(np.float64), known), x.dtype)
    if exponent.dtype == F32:
        # float32 cannot hold every integer, so whole exponents take the exact way.
        rough = convert(b, b.pointwise("pow", b.cast(x, F32), exponent), x.dtype)
        is_whole = b.op("equal", b.op("floor", exponent), exponent)
        return b.pointwise("select", is_whole, _integer_power(b, x, exponent), rough)
    return _integer_power(b, x, exponent)


def _integer_power(b: Builder, x: Value, exponent: Value) -> Value:
    """By squaring. Six bits of the exponent suffice: above that, every base but 0, 1 and -1 overflows."""
    exponent, one = b.cast(exponent, I64), b.const(1, x.dtype)
    parity = b.pointwise("bitwise_and", exponent, 1)
    in_range = b.op("equal", b.pointwise("bitwise_and", exponent, 63), exponent)
    bits, result, square = b.op("select", in_range, exponent, b.add(parity, 62)), one, x
    for bit in range(6):
        is_clear = b.pointwise("equal", b.pointwise("bitwise_and", bits, 1 << bit), 0)
        result, square = b.pointwise("select", is_clear, result, b.mul(result, square)), b.mul(square, square)
    is_fraction = b.pointwise(
        "logical_and", b.pointwise("greater", 0, exponent), b.pointwise("greater", b.op("abs", x), 1)
    )
    return b.pointwise("select", is_fraction, 0, result)
