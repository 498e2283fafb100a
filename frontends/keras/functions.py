"""The array functions of `keras.ops` and TensorFlow. An operand is a Value, an array or a number."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from frontends.keras.core import unit_length
from frontends.keras.layer import flatten
from frontends.keras.precision import HALVES
from frontends.keras.reshaping import repeat
from frontends.layers import activations, indexing, matmul, numeric, padding, tensors
from frontends.layers.tensors import axes_of, axis_of, convert, reduce
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, DTYPE_NAMES, F32, I32, I64, DType, Value

Function = Callable[..., Any]


def dtype_of(name: str) -> DType:
    if name in HALVES:
        return F32
    for dtype in DTYPE_NAMES:
        if dtype.name == name:
            return dtype
    raise Refusal(f"{name} tensors are not supported", "Build the model with float32 or integer tensors.")


def operands(b: Builder, *items: Any) -> list[Value]:
    """Values of one type: float32 if any is a float, or else the widest among the tensors."""
    dtypes = [item.dtype for item in items if isinstance(item, Value)]
    numbers = [np.asarray(item).dtype for item in items if not isinstance(item, Value)]
    dtype = np.result_type(*(dtypes or numbers))
    if not dtypes and dtype == I64 and not any(isinstance(item, np.ndarray) for item in items):
        dtype = I32
    if any(each.kind == "f" for each in dtypes + numbers):
        dtype = F32
    elif dtype == BOOL and any(each != BOOL for each in numbers):
        dtype = I32
    return [convert(b, item, dtype) if isinstance(item, Value) else b.const(item, dtype) for item in items]


def as_value(b: Builder, item: Any) -> Value:
    return operands(b, item)[0]


def known(item: Any) -> Any:
    """Python numbers, for an argument that must be known now, such as a shape."""
    if isinstance(item, Value):
        if item.constant is None:
            raise Refusal("a size or an index depends on the data", "Use constant ones.")
        item = item.constant
    return item.tolist() if isinstance(item, np.ndarray) else list(map(known, item)) if isinstance(item, list) else item


def listed_axes(axis: Any, rank: int) -> list[int]:
    return list(range(rank)) if axis is None else axes_of(flatten(known(axis)), rank)


def _unary(name: str) -> Function:
    if name in ("abs", "negate"):
        return lambda b, x: b.op(name, x)
    return lambda b, x: b.op(name, convert(b, x, BOOL if name == "logical_not" else F32))


def _binary(name: str) -> Function:
    return lambda b, left, right: b.pointwise(name, *operands(b, left, right))


def _comparison(name: str, swap: bool = False) -> Function:
    def function(b: Builder, left: Any, right: Any) -> Value:
        for x, number in ((left, right), (right, left)):
            is_narrow = isinstance(x, Value) and x.dtype.kind in "iu" and isinstance(number, int)
            if is_narrow and not np.iinfo(x.dtype).min <= number <= np.iinfo(x.dtype).max:
                left, right = (b.cast(as_value(b, item), I64) for item in (left, right))
        return b.pointwise(name, *operands(b, *((right, left) if swap else (left, right))))

    return function


def _logical(name: str) -> Function:
    return lambda b, left, right: b.pointwise(name, *(b.cast(as_value(b, item), BOOL) for item in (left, right)))


def _reduction(name: str) -> Function:
    def function(b: Builder, x: Value, axis: Any = None, keepdims: bool = False) -> Value:
        if name in ("mean", "any", "all"):
            x = convert(b, x, F32 if name == "mean" else BOOL)
        elif name in ("sum", "product") and x.dtype.itemsize < 4:
            x = b.cast(x, I32)
        return reduce(b, f"reduce_{name}", x, listed_axes(axis, x.rank), keepdims)

    return function


def _extreme(name: str) -> Function:
    def function(b: Builder, x: Value, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Value:
        found: Value = _reduction(name)(b, x, axis, keepdims)
        return found if initial is None else b.pointwise(f"{name}imum", *operands(b, found, initial))

    return function


def _in_own_type(name: str) -> Function:
    """TensorFlow does not widen an integer sum or product, so it wraps."""
    return lambda b, x, axis=None, keepdims=False: b.cast(_reduction(name)(b, x, axis, keepdims), x.dtype)


def _variance(b: Builder, x: Value, axis: Any = None, keepdims: bool = False) -> Value:
    x = convert(b, x, F32)
    centred = b.sub(x, reduce(b, "reduce_mean", x, listed_axes(axis, x.rank)))
    return reduce(b, "reduce_mean", b.mul(centred, centred), listed_axes(axis, x.rank), keepdims)


def _clip(b: Builder, x: Value, x_min: Any = None, x_max: Any = None) -> Value:
    """Where the bounds cross, the lower one wins."""
    bounds = [bound for bound in (x_min, x_max) if bound is not None]
    if all(isinstance(bound, int | float) for bound in bounds) and bounds == sorted(bounds):
        return activations.clip(b, x, x_min, x_max)
    for name, bound in (("minimum", x_max), ("maximum", x_min)):
        x = x if bound is None else b.pointwise(name, *operands(b, x, bound))
    return x


def _cast(b: Builder, x: Value, dtype: str | None = None) -> Value:
    return x if dtype is None else convert(b, x, dtype_of(dtype))


def _filled_like(number: int) -> Function:
    return lambda b, x, dtype=None: b.broadcast(b.const(number, dtype_of(dtype) if dtype else x.dtype), x.shape)


def flat_axis(b: Builder, x: Value, axis: int | None) -> tuple[Value, int]:
    """As in NumPy, no axis means the only axis of the flattened tensor."""
    return (b.reshape(x, [-1]), 0) if axis is None else (x, axis_of(axis, x.rank))


def _expand_dims(b: Builder, x: Value, axis: Any) -> Value:
    for position in sorted(listed_axes(axis, x.rank + len(flatten(axis)))):
        x = b.unsqueeze(x, position)
    return x


def _squeeze(b: Builder, x: Value, axis: Any = None) -> Value:
    axes = [i for i, size in enumerate(x.shape) if size == 1] if axis in (None, []) else listed_axes(axis, x.rank)
    return b.reshape(x, [size for i, size in enumerate(x.shape) if i not in axes])


def _swapaxes(b: Builder, x: Value, axis1: int, axis2: int) -> Value:
    swap = {axis1 % x.rank: axis2 % x.rank, axis2 % x.rank: axis1 % x.rank}
    return b.transpose(x, [swap.get(axis, axis) for axis in range(x.rank)])


def _concatenate(b: Builder, xs: list[Any], axis: int = 0) -> Value:
    parts = operands(b, *xs)
    return b.concat(parts, axis_of(axis, parts[0].rank))


def _stack(b: Builder, xs: list[Any], axis: int = 0) -> Value:
    return _concatenate(b, [_expand_dims(b, x, axis) for x in operands(b, *xs)], axis)


def _split(b: Builder, x: Value, indices_or_sections: Any, axis: int = 0) -> list[Value]:
    axis, where = axis_of(axis, x.rank), known(indices_or_sections)
    if isinstance(where, int):
        return tensors.split_evenly(b, x, axis, where)
    return [tensors.python_slice(b, x, axis, *ends) for ends in pairwise([None, *where, None])]


def _split_by_size(b: Builder, x: Value, num_or_size_splits: Any, axis: int = 0, num: Any = None) -> list[Value]:
    """`num` only repeats how many sizes there are."""
    axis, sizes = axis_of(axis, x.rank), known(num_or_size_splits)
    if isinstance(sizes, int):
        return tensors.split_evenly(b, x, axis, sizes)
    return tensors.split(b, x, axis, [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes])


def _unstack(b: Builder, x: Value, num: int | None = None, axis: int = 0) -> list[Value]:
    axis = axis_of(axis, x.rank)
    return [b.index(x, axis, i) for i in limits.unrolled(num or tensors.fixed(x.shape[axis], "the number of parts"))]


def _get_item(b: Builder, x: Value, key: Any = None, slice_spec: Any = None) -> Value:
    """A slice comes as a dictionary."""
    key = key if slice_spec is None else slice_spec
    items, axis = key if isinstance(key, list) else [key], 0
    for item in items:
        if item is ...:
            axis += x.rank - axis - sum(later is not None for later in items[items.index(...) + 1 :])
        elif item is None:
            x, axis = b.unsqueeze(x, axis), axis + 1
        elif isinstance(item, dict):
            start, stop, step = (known(item[name]) for name in ("start", "stop", "step"))
            x, axis = tensors.python_slice(b, x, axis, start, stop, step or 1), axis + 1
        else:
            position = known(item)
            require(isinstance(position, int), "indexing by an array is not supported")
            x = b.index(x, axis, x.shape[axis] + position if position < 0 else position)
    return x


def _strided_slice(
    b: Builder,
    x: Value,
    begin: Any,
    end: Any,
    strides: Any = None,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    items: list[Any] = []
    for i, (start, stop) in enumerate(zip(known(begin), known(end), strict=True)):
        span = {"start": None if begin_mask >> i & 1 else start, "stop": None if end_mask >> i & 1 else stop}
        item = start if shrink_axis_mask >> i & 1 else span | {"step": strides and known(strides)[i]}
        items.append(... if ellipsis_mask >> i & 1 else None if new_axis_mask >> i & 1 else item)
    return _get_item(b, x, items)


def _flip(b: Builder, x: Value, axis: Any = None) -> Value:
    for each in listed_axes(axis, x.rank):
        x = b.op("reverse", x, axis=each)
    return x


def _pad(b: Builder, x: Value, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Value:
    amounts = np.broadcast_to(known(pad_width), (x.rank, 2)).tolist()
    return padding.pad(b, x, amounts, mode.lower(), operands(b, x, constant_values)[1])


def _tile(b: Builder, x: Value, repeats: Any) -> Value:
    counts = flatten(known(repeats))
    x = b.with_rank(x, len(counts))
    for axis, count in enumerate(counts, x.rank - len(counts)):
        x = b.concat([x] * count, axis)
    return x


def _matmul(b: Builder, x: Any, y: Any, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    pairs = zip(operands(b, x, y), (transpose_a, transpose_b), strict=True)
    left, right = (_swapaxes(b, item, -1, -2) if turned else item for item, turned in pairs)
    return matmul.matmul(b, left, right)


def _where(b: Builder, condition: Value, left: Any, right: Any) -> Value:
    return b.pointwise("select", b.cast(condition, BOOL), *operands(b, left, right))


def _argmax(b: Builder, x: Value, axis: int | None = None, keepdims: bool = False) -> Value:
    flat, position = flat_axis(b, x, axis)
    found = b.cast(b.op("argmax", b.cast(flat, I32) if x.dtype == BOOL else flat, axis=position), I32)
    return b.with_rank(b.unsqueeze(found, position), x.rank) if keepdims else found


def _take(b: Builder, x: Any, indices: Any, axis: int | None = None) -> Value:
    x, axis = flat_axis(b, as_value(b, x), axis)
    return indexing.take(b, x, as_value(b, indices), axis)


def _repeat(b: Builder, x: Value, repeats: Any, axis: int | None = None) -> Value:
    (x, axis), counts = flat_axis(b, x, axis), flatten(known(repeats))
    if len(counts) == 1:
        return repeat(b, x, axis, counts[0])
    require(len(counts) == x.shape[axis], f"{len(counts)} counts cannot repeat {x.shape[axis]} elements")
    limits.check_tensor([sum(counts)], limits.MAX_GENERATED)
    return _take(b, x, np.repeat(np.arange(len(counts), dtype=I32), counts), axis)


def _gather(b: Builder, x: Value, indices: Any, axis: int = 0, batch_dims: int = 0) -> Value:
    if batch_dims:
        raise Refusal("a gather with batch_dims is not supported", "Gather along one axis.")
    return _take(b, x, indices, axis)


def _squared_difference(b: Builder, left: Any, right: Any) -> Value:
    difference = b.sub(*operands(b, left, right))
    return b.mul(difference, difference)


def _tensorflow_mean(b: Builder, x: Value, axis: Any = None, keepdims: bool = False) -> Any:
    require(x.dtype == F32, "the mean of integers is not supported")
    return FUNCTIONS["mean"](b, x, axis, keepdims)


def _tensorflow_running(multiply: bool) -> Function:
    def function(b: Builder, x: Value, axis: Any = 0, exclusive: bool = False, reverse: bool = False) -> Value:
        return numeric.running_sum(b, x, axis_of(known(axis), x.rank), exclusive, reverse, multiply)

    return function


_TWO_OPERANDS: dict[str, Function] = {
    **{name: _binary(name) for name in ("add", "maximum", "minimum")},
    **{name: _comparison(name) for name in ("equal", "greater", "greater_equal")},
    **{name: _logical(name) for name in ("logical_and", "logical_or", "logical_xor")},
    "subtract": _binary("sub"),
    "multiply": _binary("mul"),
    "less": _comparison("greater", swap=True),
    "less_equal": _comparison("greater_equal", swap=True),
    "not_equal": lambda b, left, right: b.op("logical_not", _comparison("equal")(b, left, right)),
    "divide": lambda b, left, right: b.pointwise("div", *operands(b, left, right, 1.0)[:2]),
    "power": lambda b, left, right: activations.power(b, *operands(b, left, right)),
    "squared_difference": _squared_difference,
}
BINARY = {name.replace("_", "") for name in _TWO_OPERANDS}
ON_LISTS = {"concatenate", "stack"}

FUNCTIONS: dict[str, Function] = {
    **_TWO_OPERANDS,
    **{name: _unary(name) for name in ("exp", "log", "sqrt", "rsqrt", "reciprocal", "sin", "cos", "erf")},
    **{name: _unary(name) for name in ("floor", "ceil", "logical_not")},
    **{name: _reduction(name) for name in ("sum", "mean", "any", "all")},
    **{name: _extreme(name) for name in ("max", "min")},
    "prod": _reduction("product"),
    "var": _variance,
    "std": lambda b, x, axis=None, keepdims=False: b.op("sqrt", _variance(b, x, axis, keepdims)),
    "absolute": _unary("abs"),
    "negative": _unary("negate"),
    "sign": activations.sign,
    "square": lambda b, x: b.mul(x, x),
    "identity": activations.identity,
    "cast": _cast,
    "zeros_like": _filled_like(0),
    "ones_like": _filled_like(1),
    "clip": _clip,
    "reshape": lambda b, x, shape: b.reshape(x, flatten(known(shape))),
    "transpose": lambda b, x, axes=None: b.transpose(x, listed_axes(axes, x.rank)[:: -1 if axes is None else 1]),
    "broadcast_to": lambda b, x, shape: b.broadcast(x, known(shape)),
    "repeat": _repeat,
    "einsum": lambda b, *xs, subscripts: matmul.einsum(b, subscripts, operands(b, *xs)),
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "swapaxes": _swapaxes,
    "concatenate": _concatenate,
    "stack": _stack,
    "split": _split,
    "unstack": _unstack,
    "get_item": _get_item,
    "flip": _flip,
    "pad": _pad,
    "tile": _tile,
    "matmul": _matmul,
    "where": _where,
    "argmax": _argmax,
    "take": _take,
}

KERAS_ONLY = {"hardsigmoid", "einsum"}
"""What these names mean in Keras 2 is something else."""

TENSORFLOW: dict[str, Function] = {
    "shape": lambda b, x, out_type="int32": tensors.shape_constant(b, x.shape, dtype_of(out_type)),
    "split": _split_by_size,
    "stridedslice": _strided_slice,
    "mean": _tensorflow_mean,
    "sum": _in_own_type("sum"),
    "prod": _in_own_type("product"),
    "transpose": lambda b, x, axes=None, conjugate=False: FUNCTIONS["transpose"](b, x, axes),  # all values are real
    "variance": _variance,
    "argmax": lambda b, x, axis=0, output_type=I64.name: b.cast(_argmax(b, x, axis), dtype_of(output_type)),
    "clip": lambda b, x, clip_value_min, clip_value_max: _clip(b, x, clip_value_min, clip_value_max),
    "pad": lambda b, x, paddings, mode="constant", constant_values=0: _pad(b, x, paddings, mode, constant_values),
    "gather": _gather,
    "cumsum": _tensorflow_running(multiply=False),
    "cumprod": _tensorflow_running(multiply=True),
    "l2normalize": lambda b, x, axis=None, epsilon=1e-12: unit_length(b, x, listed_axes(axis, x.rank), epsilon),
}
"""The functions that only TensorFlow has, or that take other arguments there."""
