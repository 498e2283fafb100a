"""Operators that work element by element, reductions, and changes of type."""

from collections.abc import Callable

import numpy as np

from frontends.layers.tensors import fixed
from frontends.tosa.node import INTEGERS, NUMBERS, TosaNode, lowering, valid
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I8, I16, I32, I64, U8, DType, Value

_CASTS = " ".join(
    [f"{a}:{b}" for a in NUMBERS.split() for b in NUMBERS.split() if a != b]
    + [f"i1:{a} {a}:i1" for a in INTEGERS.split()]
)
_RESCALES = " ".join(
    f"{a}:{b}:{c}:i8" for a in [*INTEGERS.split(), "i48"] for b in INTEGERS.split() for c in ("i16", "i32")
)


@lowering("ceil cos erf exp floor log reciprocal rsqrt sin tanh", "a>a", "f32")
@lowering("abs", "a>a", "i32 f32")
@lowering("clz", "a>a", "i32")
@lowering("bitwise_not", "a>a", INTEGERS)
@lowering("logical_not", "a>a", "i1")
@lowering("add sub", "aa>a", "i32 f32")
@lowering("intdiv", "aa>a", "i32")
@lowering("pow", "aa>a", "f32")
@lowering("bitwise_and bitwise_or bitwise_xor", "aa>a", INTEGERS)
@lowering("arithmetic_right_shift logical_left_shift logical_right_shift", "aa>a", INTEGERS)
@lowering("logical_and logical_or logical_xor", "aa>a", "i1")
@lowering("equal greater greater_equal", "aa>b", "i32:i1 f32:i1")
@lowering("select", "baa>a", "i1:i1 i8:i1 i16:i1 i32:i1 f32:i1")
@lowering("reduce_all reduce_any", "a>a", "i1")
@lowering("reduce_product", "a>a", "f32")
@lowering("reduce_sum", "a>a", "i32 f32")
def _same(b: Builder, node: TosaNode) -> Value:
    return b.op(node.op.name, *node.operands, **node.attrs)


@lowering("sigmoid", "a>a", "f32")
def _sigmoid(b: Builder, node: TosaNode) -> Value:
    """Our kernel levels off at about the smallest normal float, where TOSA wants zero for minus infinity."""
    vanishes = b.pointwise("greater", np.log(np.finfo(F32).tiny), node[0])
    return b.pointwise("select", vanishes, 0, b.op("sigmoid", node[0]))


def _is_number(b: Builder, x: Value) -> Value:
    return b.op("equal", x, x)


def extreme_of_numbers(b: Builder, x: Value, loser: float, extreme: Callable[[Value], Value]) -> Value:
    """An `extreme` that passes over NaN, unless there is nothing else."""
    result = extreme(b.pointwise("select", _is_number(b, x), x, b.const(loser, F32)))
    found = extreme(b.pointwise("select", _is_number(b, x), b.const(0, F32), b.const(loser, F32)))
    return b.pointwise("select", b.pointwise("equal", found, 0), result, np.nan)


@lowering("maximum minimum", "aa>a", "i32 f32")
def _extreme(b: Builder, node: TosaNode) -> Value:
    x, y = node.operands
    if node.ignores_nan:
        x, y = b.op("select", _is_number(b, x), x, y), b.op("select", _is_number(b, y), y, x)
    return b.op(node.op.name, x, y)


@lowering("reduce_max reduce_min", "a>a", NUMBERS)
def _reduce_extreme(b: Builder, node: TosaNode) -> Value:
    def reduce(x: Value) -> Value:
        return b.op(node.op.name, x, axis=node.attrs["axis"])

    loser = -np.inf if node.op.name == "reduce_max" else np.inf
    return extreme_of_numbers(b, node[0], loser, reduce) if node.ignores_nan else reduce(node[0])


@lowering("argmax", "a>b", "i8:i32 i16:i32 f32:i32")
def _argmax(b: Builder, node: TosaNode) -> Value:
    x, axis = node[0], node.attrs["axis"]
    if node.ignores_nan:  # even minus infinity wins over NaN
        top = b.op("reduce_max", b.pointwise("select", _is_number(b, x), x, -np.inf), axis=axis)
        x = b.cast(b.op("equal", x, top), I8)
    return b.op("argmax", x, axis=axis)


@lowering("clamp", "a>a", "i8 i16 f32")
def _clamp(b: Builder, node: TosaNode) -> Value:
    x, low, high = node[0], node.attrs["min_val"], node.attrs["max_val"]
    valid(low <= high, f"{low} to {high} is no range")
    if node.ignores_nan:
        x = b.pointwise("select", _is_number(b, x), x, low)
    return b.op("clamp", x, min=low, max=high)


def saturated(b: Builder, x: Value, dtype: DType) -> Value:
    limits = np.iinfo(dtype)
    return b.cast(b.op("clamp", x, min=int(limits.min), max=int(limits.max)), dtype)


@lowering("negate", "aaa>a", NUMBERS)
def _negate(b: Builder, node: TosaNode) -> Value:
    x, offset = node[0], node.zero_point(1) + node.zero_point(2)
    return saturated(b, b.sub(offset, b.cast(x, I32)), x.dtype) if x.dtype in (I8, I16) else b.op("negate", x)


@lowering("mul", "aac>b", "i8:i32:i8 i16:i32:i8 i32:i32:i8 f32:f32:i8")
def _multiply(b: Builder, node: TosaNode) -> Value:
    (shift,) = node.sizes(2, 1)
    valid(0 <= shift <= (63 if node[0].dtype == I32 else 0), f"{node[0].dtype} cannot have a shift of {shift}")
    return b.op("mul", *(b.cast(x, node.result_dtype) for x in node.operands[:2]), shift=shift)


@lowering("table", "aa>b", "i8:i8 i16:i32")
def _table(b: Builder, node: TosaNode) -> Value:
    return b.op("table", node[0], table=node.constant(1, 256 if node[0].dtype == I8 else 513))


@lowering("cast", "a>b", _CASTS)
def _cast(b: Builder, node: TosaNode) -> Value:
    return b.cast(node[0], node.result_dtype)


def _rescale_zero_point(node: TosaNode, index: int, unsigned: bool) -> int:
    if not unsigned:
        return node.zero_point(index)
    dtype = node[index].dtype
    value: int = node.sizes(index, 1)[0] % (1 << 8 * dtype.itemsize)
    valid(dtype == I8 or value in (0, 1 << 15), f"the {node.role(index)} of uint16 is 0 or 32768, not {value}")
    return value


@lowering("rescale", "acdab>b", _RESCALES)
def _rescale(b: Builder, node: TosaNode) -> Value:
    x, dtype, attrs = node[0], node.result_dtype, node.attrs
    from_unsigned, to_unsigned, rounding = attrs["input_unsigned"], attrs["output_unsigned"], attrs["rounding_mode"]
    if rounding == "INEXACT_ROUND":
        raise Refusal("the inexact-round extension is not supported", "Use SINGLE_ROUND or DOUBLE_ROUND.")
    valid(node[1].dtype == (I32 if attrs["scale32"] else I16), "its multiplier's type does not match scale32")
    valid(not attrs["scale32"] or x.dtype != I64, "int48 takes a multiplier of 16 bits")
    valid(attrs["scale32"] or rounding == "SINGLE_ROUND", "DOUBLE_ROUND takes a multiplier of 32 bits")
    valid(not (from_unsigned and to_unsigned), "its input and its output are both unsigned")
    valid(not (from_unsigned or to_unsigned) or {x.dtype, dtype} <= {I8, I16}, "unsigned goes with 8 or 16 bits only")
    valid(x.rank or not attrs["per_channel"], "a scalar has no channels")
    count = fixed(x.shape[-1], "the number of channels") if attrs["per_channel"] else 1
    multiplier, shift = node.constant(1, count), node.constant(2, count)
    valid(multiplier.min() >= 0, "a multiplier is negative")
    valid(shift.min() >= 2 and shift.max() <= 62, "a shift is outside 2 to 62")
    input_zp, output_zp = _rescale_zero_point(node, 3, from_unsigned), _rescale_zero_point(node, 4, to_unsigned)
    if from_unsigned and x.dtype == I8:
        x = b.cast(x, U8)
    elif from_unsigned:
        x, input_zp = b.sub(b.pointwise("bitwise_and", b.cast(x, I32), 0xFFFF), input_zp), 0
    # An unsigned result is the signed one about a zero point that is lower by half the range, with its top bit flipped.
    lowest = int(np.iinfo(dtype).min) if to_unsigned else 0
    shape = (*[1] * (x.rank - 1), count)[: x.rank]
    scales = b.const(multiplier.reshape(shape), I32), b.const(shift.reshape(shape), I8)
    options = {"input_zp": input_zp, "output_zp": output_zp + lowest, "double_round": rounding == "DOUBLE_ROUND"}
    result = b.op("rescale", x, *scales, dtype=dtype, **options)
    return b.pointwise("bitwise_xor", result, lowest) if to_unsigned else result
