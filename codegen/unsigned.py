"""uint32 and uint64. Kernels compute only on signed registers, so they just move these bits and cast them."""

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I32, I64, U32, U64, Operation, Value

_SIGNED = {U32: I32, U64: I64}
_ORDERING = {"greater", "greater_equal", "maximum", "minimum", "reduce_max", "reduce_min", "argmax"}
# These would take the top bit for a sign.
_UNSUPPORTED = {"max_pool2d", "avg_pool2d", "top_k", "rescale", "arithmetic_right_shift"}


def as_signed(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """A rule for `rewrite`, for the operators whose result depends on the operands' being unsigned."""
    if not operands or not any(value.dtype in _SIGNED for value in (operands[0], *op.results)):
        return None
    x = operands[0]
    if op.name in _UNSUPPORTED:
        raise Refusal(f"{op.name} cannot be compiled for {x.dtype}", "Cast to int64 first.")
    if op.name in _ORDERING:
        result = b.op(op.name, *(_flipped(b, b.cast(value, _SIGNED[x.dtype])) for value in operands), **op.attrs)
        return b.cast(_flipped(b, result), x.dtype) if op.result.dtype == x.dtype else result
    match op.name:
        case "abs":
            return x
        case "clamp":
            ordered, offset = _flipped(b, b.cast(x, _SIGNED[x.dtype])), 1 << (8 * x.dtype.itemsize - 1)
            held = b.op("clamp", ordered, min=op.attrs["min"] - offset, max=op.attrs["max"] - offset)
            return b.cast(_flipped(b, held), x.dtype)
        case "intdiv" | "rem":
            dividend, divisor = (_widened(b, value) for value in operands)
            quotient = b.op("intdiv", dividend, divisor) if x.dtype == U32 else _quotient(b, dividend, divisor)
            return b.cast(quotient if op.name == "intdiv" else b.sub(dividend, b.mul(quotient, divisor)), x.dtype)
        case "cast" if x.dtype == F32:
            return b.cast(_from_float(b, x, op.result.dtype == U64), op.result.dtype)
        case "cast" if x.dtype == U64 and op.result.dtype == F32:
            bits = b.cast(x, I64)
            half = b.op("bitwise_or", _halved(b, bits), b.pointwise("bitwise_and", bits, 1))  # it rounds alike
            return b.op("select", b.pointwise("greater", 0, bits), b.mul(b.cast(half, F32), 2), b.cast(bits, F32))
        case "cast" if x.dtype == U32 and op.result.dtype in (F32, I64, U64):
            return b.cast(_widened(b, x), op.result.dtype)
    return None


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
