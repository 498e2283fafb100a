"""The rules of the pointwise operators. Each gives an expression from its operands, which are scalars or vectors.

An operand is a variable or a constant, so it may be named more than once. Narrow integers are held in 32 bits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.kernels.kernel import Kernel, in_register
from codegen.kernels.pointwise import fixed_point, maths
from codegen.kernels.pointwise.intervals import Interval
from codegen.kernels.rules import RULES, PointwiseRule, pointwise, rule_for
from codegen.loops.expr import Expr, Op, apply, bitcast, clamp, const, convert, fence, maximum, minimum, number, select
from midlevel_tosa.ir import BOOL, F32, I32, I64, DType, Operation


def is_scalar_only(op: Operation) -> bool:
    rule = rule_for(op, PointwiseRule)
    assert rule
    return any(value.dtype.itemsize == 8 for value in (*op.operands, op.result)) or rule.is_scalar_only(op)


def compute(k: Kernel, op: Operation, args: list[Expr]) -> Expr:
    rule = rule_for(op, PointwiseRule)
    assert rule and rule.compute
    result = rule.compute(k, op, *args)
    # Each operator rounds its own result. A model may rely on that, as a compensated sum or a mask of -1e9 does.
    return fence(result) if op.result.dtype == F32 and rule.rounds else result


def wrapped(value: Expr, dtype: DType) -> Expr:
    """Brings a result that was computed in 32 bits back into a narrower integer type's range."""
    if in_register(dtype).itemsize == dtype.itemsize:
        return value
    spare = 32 - 8 * dtype.itemsize
    return value & int(np.iinfo(dtype).max) if dtype.kind == "u" else (value << spare) >> spare


def extreme(name: str, a: Expr, b: Expr) -> Expr:
    """ "min" or "max", passing on a NaN from either side."""
    result = apply(name, a, b)
    return select(apply("ne", a, a), a, result) if a.type.dtype == F32 else result


def _always(op: Operation) -> bool:
    return True


def _primitive(name: str, primitive: str, **fields: Any) -> None:
    pointwise(name, **fields)(lambda k, op, *args: apply(primitive, *args))


def _function(name: str, function: Callable[[Kernel, Expr], Expr]) -> None:
    pointwise(name)(lambda k, op, x: function(k, x))


_primitive("div", "div")
_primitive("sqrt", "sqrt")
_primitive("sin", "sin", is_scalar_only=_always)
_primitive("cos", "cos", is_scalar_only=_always)
_primitive("pow", "pow", is_scalar_only=_always)
_primitive("bitwise_and", "and")
_primitive("bitwise_or", "or")
_primitive("bitwise_xor", "xor")
_primitive("logical_and", "and")
_primitive("logical_or", "or")
_primitive("logical_xor", "xor")
_function("tanh", maths.tanh)
_function("erf", maths.erf)
_function("sigmoid", maths.sigmoid)
_function("exp", maths.exp)
_function("log", maths.log)
_function("round", maths.round_even)
_function("floor", maths.floor)
_function("ceil", maths.ceil)
_function("trunc", maths.trunc)
pointwise("reciprocal")(lambda k, op, x: 1.0 / x)
pointwise("rsqrt")(lambda k, op, x: 1.0 / apply("sqrt", x))
pointwise("greater")(lambda k, op, a, b: a > b)
pointwise("greater_equal")(lambda k, op, a, b: a >= b)
pointwise("select", rounds=False)(lambda k, op, *args: select(*args))
pointwise("logical_not")(lambda k, op, x: x ^ const(True, x.type))
pointwise("bitwise_not")(lambda k, op, x: wrapped(x ^ -1, op.result.dtype))
RULES.register("rescale")(PointwiseRule(None, is_scalar_only=fixed_point.needs_64_bits))
RULES.register("table")(PointwiseRule(None))


@pointwise("add", "sub", "mul")
def _arithmetic(k: Kernel, op: Operation, a: Expr, b: Expr) -> Expr:
    if op.name == "mul" and (shift := op.attrs["shift"]):
        return fixed_point.rounded_product(k, a, b, shift)
    return wrapped(apply(op.name, a, b), op.result.dtype)


@pointwise("intdiv", "rem", rounds=False, is_scalar_only=_always)
def _divide(k: Kernel, op: Operation, a: Expr, b: Expr) -> Expr:
    if op.result.dtype == F32:
        return a % b
    traps = k.let(apply("eq", b, 0) | apply("eq", b, -1), "traps")
    quotient = select(traps, a * b, a // select(traps, 1, b))
    return wrapped(quotient if op.name == "intdiv" else a - quotient * b, op.result.dtype)


@pointwise("negate", rounds=False)
def _negate(k: Kernel, op: Operation, x: Expr) -> Expr:
    return maths.negated(x) if op.result.dtype == F32 else wrapped(0 - x, op.result.dtype)


@pointwise("abs", rounds=False)
def _abs(k: Kernel, op: Operation, x: Expr) -> Expr:
    return maths.absolute(x) if op.result.dtype == F32 else wrapped(maximum(x, 0 - x), op.result.dtype)


@pointwise("equal")
def _equal(k: Kernel, op: Operation, a: Expr, b: Expr) -> Expr:
    return a ^ b ^ const(True, a.type) if op.operands[0].dtype == BOOL else apply("eq", a, b)


@pointwise("maximum", "minimum", rounds=False)
def _extreme(k: Kernel, op: Operation, a: Expr, b: Expr) -> Expr:
    """The primitive passes on a NaN from its second operand, which suffices if the other is known to be a number."""
    name, known = op.name[:3], [x.constant is not None and not np.isnan(x.constant).any() for x in op.operands]
    return apply(name, a, b) if known[0] else apply(name, b, a) if known[1] else extreme(name, a, b)


@pointwise("clamp", rounds=False)
def _clamp(k: Kernel, op: Operation, x: Expr) -> Expr:
    low, high, dtype = op.attrs["min"], op.attrs["max"], op.result.dtype
    if dtype == I32:
        return fixed_point.saturated(k, x, Interval.of_type(I32), low, high)
    bottom, top = (-np.inf, np.inf) if dtype == F32 else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = maximum(low, x) if low > bottom else x
    return minimum(high, x) if high < top else x


def _shift_count(k: Kernel, op: Operation, count: Expr) -> Expr:
    mask, known = 8 * op.result.dtype.itemsize - 1, number(count)
    return k.let(count & mask, "count") if known is None else const(int(known) & mask, count.type)


@pointwise("logical_left_shift")
def _left_shift(k: Kernel, op: Operation, a: Expr, count: Expr) -> Expr:
    return wrapped(a << _shift_count(k, op, count), op.result.dtype)


@pointwise("logical_right_shift")
def _logical_right_shift(k: Kernel, op: Operation, a: Expr, count: Expr) -> Expr:
    dtype = op.result.dtype
    bits = a & ((1 << 8 * dtype.itemsize) - 1) if dtype.itemsize < 4 else a
    return wrapped(apply("lshr", bits, _shift_count(k, op, count)), dtype)


@pointwise("arithmetic_right_shift")
def _arithmetic_right_shift(k: Kernel, op: Operation, a: Expr, count: Expr) -> Expr:
    count = _shift_count(k, op, count)
    return fixed_point.rounding_shift(k, a, count) if op.attrs["round"] else a >> count


@pointwise("clz")
def _leading_zeros(k: Kernel, op: Operation, a: Expr) -> Expr:
    if k.target.has("clz", a.type):
        return apply("clz", a)
    if a.type.lanes > 1:
        # A float's exponent tells. With the bit below each 1 cleared, the conversion cannot round up to the next.
        exponent = bitcast(convert(a & ((a >> 1) ^ -1), F32), I32) >> 23
        return select(a < 0, const(0, a.type), minimum(158 - exponent, 32))
    count: Expr = const(0, a.type)
    for bits in (16, 8, 4, 2, 1):
        step = k.let(select(apply("eq", apply("lshr", a, 32 - bits), 0), const(bits, a.type), 0), "step")
        a, count = k.let(a << step), k.let(count + step, "count")
    return select(apply("eq", a, 0), 32, count)


@pointwise("cast", rounds=False)
def _cast(k: Kernel, op: Operation, x: Expr) -> Expr:
    source, dtype = op.operands[0].dtype, op.result.dtype
    result = x.type.of(in_register(dtype))
    if dtype == BOOL:
        return apply("ne", x, 0)
    if source == BOOL:
        return select(x, const(1, result), 0)
    if source != F32:
        value = convert(x, result.dtype)
        return value if dtype == F32 or np.can_cast(source, dtype) else wrapped(value, dtype)
    limits = np.iinfo(dtype)
    if k.target.has("nearest", x.type) and np.can_cast(dtype, I32):
        whole = Op(result, "nearest", (x,))
        return fixed_point.saturated(k, whole, Interval.of_type(I32), int(limits.min), int(limits.max))
    # The largest float that still fits; wider types saturate above it.
    top = float(limits.max) if dtype.itemsize < 4 else float(np.nextafter(np.float32(limits.max), np.float32(0)))
    inside = k.let(clamp(select(apply("eq", x, x), x, 0.0), float(limits.min), top))
    value = convert(maths.round_even(k, inside), result.dtype)
    return select(x > top, int(limits.max), value) if dtype in (I32, I64) else value
