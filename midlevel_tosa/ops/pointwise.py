"""Operators that work element by element. Operands have equal ranks, and a dimension of 1 broadcasts.

Integer arithmetic wraps. `maximum`, `minimum` and `clamp` propagate NaN.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from midlevel_tosa import dims
from midlevel_tosa.composer import Composer
from midlevel_tosa.dims import Dim, Shape
from midlevel_tosa.errors import InvalidOperation, require
from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, Array, DType, Operation, TensorType, Value
from midlevel_tosa.ops.attributes import optional, required
from midlevel_tosa.ops.definition import define
from midlevel_tosa.ops.traits import Trait

FLOAT, INTEGER, NUMBER, LOGICAL, ANY = "f", "iu", "fiu", "b", "fiub"


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    result: list[Dim] = []
    require(len({len(shape) for shape in shapes}) == 1, f"the shapes {list(shapes)} differ in rank")
    for sizes in zip(*shapes, strict=True):
        size: Dim | None = 1
        for other in sizes:
            if other != 1 and size is not None:
                size = other if size == 1 else dims.common(size, other)
        if size is None:
            raise InvalidOperation(f"the shapes {' and '.join(str(list(shape)) for shape in shapes)} do not broadcast")
        result.append(size)
    return tuple(result)


def _same_axis(op: Operation, operand: int, axis: int) -> int | None:
    return axis


def _define(
    name: str, dtype: Callable[[Operation], DType], evaluate: Callable[..., Any], *traits: Trait, **options: Any
) -> None:
    def infer(op: Operation) -> list[TensorType]:
        return [TensorType(dtype(op), broadcast_shape([operand.shape for operand in op.operands]))]

    define(name, infer, evaluate, _same_axis, traits={Trait.POINTWISE, *traits}, **options)


def _uniform(count: int, kinds: str, result: DType | None = None) -> Callable[[Operation], DType]:
    def dtype(op: Operation) -> DType:
        require(len(op.operands) == count, f"{op.name} takes {count} operands")
        first = op.operands[0].dtype
        if first.kind not in kinds or any(operand.dtype != first for operand in op.operands):
            raise InvalidOperation(f"{op.name} cannot take {[str(v.dtype) for v in op.operands]}")
        return first if result is None else result

    return dtype


def _plain(name: str, count: int, kinds: str, function: Callable[..., Any], *traits: Trait, **options: Any) -> None:
    _define(name, _uniform(count, kinds), lambda op, *arrays: function(*arrays), *traits, **options)


def _truncating_divide(a: Array, b: Array) -> Array:
    """Division by zero gives 0, so that no input can trap."""
    if object in (a.dtype, b.dtype):
        return np.asarray(np.frompyfunc(dims.truncated, 2, 1)(a, b), object)
    safe = np.where(b == 0, 1, b).astype(b.dtype)
    return np.where(b == 0, 0, (a - np.fmod(a, safe)) // safe)


def _remainder(a: Array, b: Array) -> Array:
    """Has the dividend's sign. An integer remainder by zero is the dividend."""
    return np.asarray(np.fmod(a, b) if a.dtype.kind == "f" else a - _truncating_divide(a, b) * b)


def _shift_count(a: Array, count: Array) -> Array:
    return np.asarray(count & (8 * a.dtype.itemsize - 1))


def _logical_right_shift(a: Array, count: Array) -> Array:
    unsigned = np.dtype(f"u{a.dtype.itemsize}")
    return np.asarray(a.astype(unsigned) >> _shift_count(a, count).astype(unsigned))


def _leading_zeros(a: Array) -> Array:
    return np.asarray(32 - np.frexp(a.astype(np.uint32).astype(np.float64))[1])


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays: function(*(array.astype(np.float64) for array in arrays))


def _truncate(b: Composer, op: Operation, x: Value) -> Value:
    return b.where(b.pointwise("greater", x, 0), b.op("floor", x), b.op("ceil", x))


def is_odd(b: Composer, whole: Value) -> Value:
    half = b.mul(whole, 0.5)
    return b.op("greater", half, b.op("floor", half))


def _round(b: Composer, op: Operation, x: Value) -> Value:
    """Ties go to even."""
    below = b.op("floor", x)
    rest = b.sub(x, below)
    up = b.where(is_odd(b, below), b.pointwise("greater_equal", rest, 0.5), b.pointwise("greater", rest, 0.5))
    return b.where(up, b.op("ceil", x), below)


def _extreme(function: Callable[..., Any], pick: Callable[[Any, Any], Any]) -> Callable[[Array, Array], Any]:
    of_lengths = np.frompyfunc(lambda left, right: dims.extreme(left, right, pick), 2, 1)
    return lambda a, b: of_lengths(a, b) if object in (a.dtype, b.dtype) else function(a, b)


_EXTREME = (Trait.COMMUTATIVE, Trait.COMPARES, Trait.SELECTS, Trait.SYMBOLIC)
_plain("add", 2, NUMBER, np.add, Trait.COMMUTATIVE, Trait.ADDITIVE, Trait.RING, Trait.SYMBOLIC)
_plain("sub", 2, NUMBER, np.subtract, Trait.ADDITIVE, Trait.RING, Trait.SYMBOLIC)
_plain("maximum", 2, NUMBER, _extreme(np.maximum, max), *_EXTREME)
_plain("minimum", 2, NUMBER, _extreme(np.minimum, min), *_EXTREME)
_plain("negate", 1, NUMBER, np.negative, Trait.SYMBOLIC)
_plain("abs", 1, NUMBER, np.abs)
_plain("intdiv", 2, INTEGER, _truncating_divide, Trait.SYMBOLIC)
_plain("rem", 2, NUMBER, _remainder, Trait.SYMBOLIC, dialect="ext")
_plain("div", 2, FLOAT, np.divide, dialect="ext")
_plain("pow", 2, FLOAT, _in_double(np.power))
_plain("reciprocal", 1, FLOAT, np.reciprocal)
_plain("sqrt", 1, FLOAT, np.sqrt, dialect="ext")
_plain("rsqrt", 1, FLOAT, _in_double(lambda a: 1 / np.sqrt(a)))
_plain("exp", 1, FLOAT, _in_double(np.exp))
_plain("log", 1, FLOAT, _in_double(np.log))
_plain("sin", 1, FLOAT, _in_double(np.sin))
_plain("cos", 1, FLOAT, _in_double(np.cos))
_plain("tanh", 1, FLOAT, _in_double(np.tanh))
_plain("sigmoid", 1, FLOAT, _in_double(lambda a: 1 / (1 + np.exp(-a))), Trait.GATE)
_plain("erf", 1, FLOAT, np.vectorize(math.erf, otypes=[float]))
_plain("floor", 1, FLOAT, np.floor, Trait.ROUNDS)
_plain("ceil", 1, FLOAT, np.ceil, Trait.ROUNDS)
_plain("trunc", 1, FLOAT, np.trunc, Trait.ROUNDS, dialect="ext", expansion=_truncate)
_plain("round", 1, FLOAT, np.rint, Trait.ROUNDS, dialect="ext", expansion=_round)
# total * exp(rate) + term: one step of a linear recurrence. In a long stream it is compensated, as a running sum is.
_plain(
    "decay_add",
    3,
    FLOAT,
    _in_double(lambda total, rate, term: total * np.exp(rate) + term),
    dialect="ext",
    expansion=lambda b, op, total, rate, term: b.add(b.mul(total, b.op("exp", rate)), term),
)
_plain("bitwise_and", 2, INTEGER, np.bitwise_and, Trait.COMMUTATIVE)
_plain("bitwise_or", 2, INTEGER, np.bitwise_or, Trait.COMMUTATIVE)
_plain("bitwise_xor", 2, INTEGER, np.bitwise_xor, Trait.COMMUTATIVE)
_plain("bitwise_not", 1, INTEGER, np.invert)
_plain("logical_and", 2, LOGICAL, np.logical_and, Trait.COMMUTATIVE)
_plain("logical_or", 2, LOGICAL, np.logical_or, Trait.COMMUTATIVE)
_plain("logical_xor", 2, LOGICAL, np.logical_xor, Trait.COMMUTATIVE)
_plain("logical_not", 1, LOGICAL, np.logical_not)
_plain("logical_left_shift", 2, INTEGER, lambda a, count: a << _shift_count(a, count), Trait.REQUANTIZES)
_plain("logical_right_shift", 2, INTEGER, _logical_right_shift)
_plain("clz", 1, INTEGER, _leading_zeros)


def _comparison(name: str, kinds: str, compare: Callable[[Any, Any], Any], trait: Trait) -> None:
    def evaluate(op: Operation, a: Array, b: Array) -> Any:
        if object in (a.dtype, b.dtype):
            return np.frompyfunc(lambda left, right: dims.decide(compare, left, right), 2, 1)(a, b)
        return compare(a, b)

    _define(name, _uniform(2, kinds, BOOL), evaluate, trait, Trait.SYMBOLIC)


_comparison("equal", ANY, operator.eq, Trait.COMMUTATIVE)
_comparison("greater", NUMBER, operator.gt, Trait.COMPARES)
_comparison("greater_equal", NUMBER, operator.ge, Trait.COMPARES)


def _multiply(op: Operation, a: Array, b: Array) -> Any:
    """`shift` is for int32: the 64-bit product is shifted right, with halves rounded up."""
    shift = op.attrs["shift"]
    return (a.astype(I64) * b + (1 << (shift - 1))) >> shift if shift else a * b


def _arithmetic_right_shift(op: Operation, a: Array, count: Array) -> Any:
    count = _shift_count(a, count)
    return (a >> count) + ((count > 0) & (a >> np.maximum(count - 1, 0)) & op.attrs["round"])


def _select_dtype(op: Operation) -> DType:
    condition, a, b = op.operands
    require(condition.dtype == BOOL and a.dtype == b.dtype, "select takes a condition and two values of one type")
    return a.dtype


def _cast(op: Operation, a: Array) -> Any:
    """Floats round to the nearest integer, ties to even, and saturate; NaN gives 0. Integers wrap."""
    dtype = op.attrs["dtype"]
    if a.dtype == object:
        return np.frompyfunc(lambda n: dims.decide(operator.ne, n, 0), 1, 1)(a) if dtype == BOOL else a
    if a.dtype == F32 and dtype.kind in INTEGER:
        limits, whole = np.iinfo(dtype), np.rint(np.nan_to_num(a.astype(np.float64)))
        return np.where(whole >= limits.max, limits.max, np.maximum(whole, limits.min).astype(dtype))
    return a.astype(dtype)


_define(
    "mul",
    _uniform(2, NUMBER),
    _multiply,
    Trait.COMMUTATIVE,
    Trait.RING,
    Trait.SYMBOLIC,
    attrs={"shift": optional(int, 0)},
)
_define(
    "arithmetic_right_shift",
    _uniform(2, INTEGER),
    _arithmetic_right_shift,
    Trait.REQUANTIZES,
    attrs={"round": optional(bool, False)},
)
_define("select", _select_dtype, lambda op, condition, a, b: np.where(condition, a, b), Trait.SYMBOLIC)
_define(
    "cast",
    lambda op: op.attrs["dtype"],
    _cast,
    Trait.ROUNDS,
    Trait.REQUANTIZES,
    Trait.SYMBOLIC,
    attrs={"dtype": required(np.dtype)},
)
_define(
    "clamp",
    _uniform(1, NUMBER),
    lambda op, a: np.minimum(np.maximum(a, op.attrs["min"]), op.attrs["max"]),
    Trait.COMPARES,
    Trait.SELECTS,
    Trait.REQUANTIZES,
    attrs={"min": required(int | float), "max": required(int | float)},
)


def _rescale_dtype(op: Operation) -> DType:
    x, multiplier, shift = op.operands
    dtype: DType = op.attrs["dtype"]
    require(x.dtype.kind in INTEGER and dtype.kind in INTEGER and dtype != I64, "rescale maps integers to integers")
    require(multiplier.dtype == I32 and shift.dtype == I8, "rescale takes an int32 multiplier and an int8 shift")
    return dtype


def _rescale(op: Operation, x: Array, multiplier: Array, shift: Array) -> Any:
    """(x - input_zp) * multiplier / 2**shift + output_zp, saturated. The shift is from 1 to 62.

    Halves round up. `double_round` first rounds to 31 fraction bits, as TFLite Micro does. An int64 input holds
    48 bits, and its multiplier 16.
    """
    value, count = x.astype(I64) - op.attrs["input_zp"], shift.astype(I64)
    nudge = np.int64(1) << (count - 1)
    if op.attrs["double_round"]:
        nudge = nudge + np.where(count > 31, np.where(value >= 0, 1 << 30, -(1 << 30)), 0)
    limits = np.iinfo(op.attrs["dtype"])
    return np.clip(((value * multiplier + nudge) >> count) + op.attrs["output_zp"], limits.min, limits.max)


def _table_dtype(op: Operation) -> DType:
    table: Array = op.attrs["table"]
    source = op.operands[0].dtype
    require((source, table.shape) in ((I8, (256,)), (I16, (513,))), "a table has 256 entries for int8, 513 for int16")
    return table.dtype if source == I8 else I32


def _table(op: Operation, x: Array) -> Any:
    """int8 picks entry x + 128, of any type. int16 interpolates between entries, and keeps 7 fraction bits."""
    table = op.attrs["table"]
    if x.dtype == I8:
        return table[x.astype(I32) + 128]
    index, fraction = np.divmod(x.astype(I32) + 32768, 128)
    low, high = table[index].astype(I32), table[index + 1].astype(I32)
    return low * 128 + (high - low) * fraction


_define(
    "rescale",
    _rescale_dtype,
    _rescale,
    Trait.REQUANTIZES,
    attrs={
        "dtype": required(np.dtype),
        "input_zp": optional(int, 0),
        "output_zp": optional(int, 0),
        "double_round": optional(bool, False),
    },
)
_define("table", _table_dtype, _table, attrs={"table": required(np.ndarray)})
