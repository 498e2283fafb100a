"""Rewrites for uint32 and uint64, which kernels hold in signed registers.

Most operators give the same bits either way. Those here do not, and are written with signed ones.
"""

from collections.abc import Callable

import numpy as np

from codegen.kernels.rules import rewrite
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I32, I64, U32, U64, Operation, Value
from midlevel_tosa.ops import Trait

_SIGNED = {U32: I32, U64: I64}
_Rewrite = Callable[[Builder, Operation, list[Value]], Value | None]


def _if_unsigned(*keys: str) -> Callable[[_Rewrite], _Rewrite]:
    """Registers a rewrite for where the first operand or a result is one of those types."""

    def register(function: _Rewrite) -> _Rewrite:
        @rewrite(*keys)
        def rule(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
            return function(b, op, operands) if any(v.dtype in _SIGNED for v in (operands[0], *op.results)) else None

        return function

    return register


@_if_unsigned("max_pool2d", "avg_pool2d", "top_k", "rescale", "arithmetic_right_shift")
def _refuse(b: Builder, op: Operation, operands: list[Value]) -> Value:
    """Their kernels would take the top bit for a sign."""
    raise Refusal(f"{op.name} cannot be compiled for {operands[0].dtype}", "Cast to int64 first.")


@_if_unsigned("clamp")
def _clamp(b: Builder, op: Operation, operands: list[Value]) -> Value:
    (x,) = operands
    ordered, offset = _flipped(b, b.cast(x, _SIGNED[x.dtype])), 1 << (8 * x.dtype.itemsize - 1)
    held = b.op("clamp", ordered, min=op.attrs["min"] - offset, max=op.attrs["max"] - offset)
    return b.cast(_flipped(b, held), x.dtype)


@_if_unsigned(Trait.COMPARES)
def _in_signed_order(b: Builder, op: Operation, operands: list[Value]) -> Value:
    dtype = operands[0].dtype
    result = b.op(op.name, *(_flipped(b, b.cast(value, _SIGNED[dtype])) for value in operands), **op.attrs)
    return b.cast(_flipped(b, result), dtype) if op.result.dtype == dtype else result


@_if_unsigned("abs")
def _abs(b: Builder, op: Operation, operands: list[Value]) -> Value:
    return operands[0]


@_if_unsigned("intdiv", "rem")
def _divide(b: Builder, op: Operation, operands: list[Value]) -> Value:
    dtype, (dividend, divisor) = operands[0].dtype, (_widened(b, value) for value in operands)
    quotient = b.op("intdiv", dividend, divisor) if dtype == U32 else _quotient(b, dividend, divisor)
    return b.cast(quotient if op.name == "intdiv" else b.sub(dividend, b.mul(quotient, divisor)), dtype)


@_if_unsigned("cast")
def _cast(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    (x,), dtype = operands, op.result.dtype
    if x.dtype == F32:
        return b.cast(_from_float(b, x, dtype == U64), dtype)
    if x.dtype == U64 and dtype == F32:
        bits = b.cast(x, I64)
        half = b.op("bitwise_or", _halved(b, bits), b.pointwise("bitwise_and", bits, 1))  # it rounds alike
        return b.op("select", b.pointwise("greater", 0, bits), b.mul(b.cast(half, F32), 2), b.cast(bits, F32))
    return b.cast(_widened(b, x), dtype) if x.dtype == U32 and dtype in (F32, I64, U64) else None


def _flipped(b: Builder, x: Value) -> Value:
    """With the top bit flipped, signed order is unsigned order."""
    return b.pointwise("bitwise_xor", x, np.iinfo(x.dtype).min)


def _halved(b: Builder, x: Value) -> Value:
    return b.pointwise("logical_right_shift", x, 1)


def _widened(b: Builder, x: Value) -> Value:
    bits = b.cast(b.cast(x, _SIGNED[x.dtype]), I64)
    return b.pointwise("bitwise_and", bits, 0xFFFFFFFF) if x.dtype == U32 else bits


def _quotient(b: Builder, x: Value, divisor: Value) -> Value:
    """Half of `x` is not negative, and twice its quotient is at most one too small."""
    rough = b.mul(b.op("intdiv", _halved(b, x), b.pointwise("maximum", divisor, 0)), 2)
    short = b.op("greater_equal", _flipped(b, b.sub(x, b.mul(rough, divisor))), _flipped(b, divisor))
    return b.pointwise("select", b.pointwise("equal", divisor, 0), 0, b.add(rough, b.cast(short, I64)))


def _from_float(b: Builder, x: Value, has_64_bits: bool) -> Value:
    low = b.pointwise("maximum", b.cast(x, I64), 0)
    if not has_64_bits:
        return b.pointwise("minimum", low, 0xFFFFFFFF)
    high = _flipped(b, b.cast(b.sub(x, 2.0**63), I64))
    return b.op("select", b.pointwise("greater_equal", x, 2.0**63), high, low)
