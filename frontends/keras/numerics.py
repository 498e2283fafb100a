"""The functions of `keras.ops` that Keras 2 lacks, or whose namesakes in TensorFlow take other arguments."""

import math
from collections.abc import Callable
from string import ascii_letters
from typing import Any

import numpy as np

from frontends.keras import functions
from frontends.keras.core import unit_length
from frontends.keras.functions import Function, as_value, dtype_of, flat_axis, known, listed_axes, operands
from frontends.layers import activations, indexing, matmul, normalization, numeric, sorting, transcendental
from frontends.layers.tensors import arange, axis_of, convert, fixed, python_slice, reduce
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, F32, I32, Value

_EPSILON = 1e-7


def _on_floats(function: Callable[[Builder, Value], Value]) -> Function:
    return lambda b, x: function(b, convert(b, x, F32))


def _on_two_floats(function: Callable[[Builder, Value, Value], Value]) -> Function:
    return lambda b, left, right: function(b, *operands(b, left, right, 1.0)[:2])


def _running(multiply: bool) -> Function:
    def function(b: Builder, x: Value, axis: int | None = None, dtype: str | None = None) -> Value:
        x = convert(b, x, dtype_of(dtype)) if dtype else x
        return numeric.running_sum(b, *flat_axis(b, b.cast(x, I32) if x.dtype == BOOL else x, axis), multiply=multiply)

    return function


def _logsumexp(b: Builder, x: Value, axis: Any = None, keepdims: bool = False) -> Value:
    x, axes = convert(b, x, F32), listed_axes(axis, x.rank)
    peak = activations.clip(b, reduce(b, "reduce_max", x, axes), float(np.finfo(F32).min), float(np.finfo(F32).max))
    total = b.op("log", reduce(b, "reduce_sum", b.op("exp", b.sub(x, peak)), axes, keepdims))
    return b.add(total, b.reshape(peak, total.shape))


def _logaddexp(b: Builder, x: Value, y: Value) -> Value:
    gap = b.pointwise("select", b.pointwise("equal", x, y), 0, b.op("abs", b.sub(x, y)))
    return b.add(b.pointwise("maximum", x, y), transcendental.log1p(b, b.op("exp", b.op("negate", gap))))


def _divide_no_nan(b: Builder, x: Value, y: Value) -> Value:
    return b.pointwise("select", b.pointwise("equal", y, 0), 0, b.pointwise("div", x, y))


def _round(b: Builder, x: Value, decimals: int = 0) -> Value:
    if x.dtype != F32:
        require(decimals >= 0, "rounding integers is not supported")
        return x
    scale = 10.0 ** abs(decimals)
    there, back = ("mul", "div") if decimals >= 0 else ("div", "mul")
    return b.pointwise(back, b.op("round", b.pointwise(there, x, scale)), scale)


def _diff(b: Builder, x: Value, n: int = 1, axis: int = -1) -> Value:
    axis = axis_of(axis, x.rank)
    for _ in limits.unrolled(n):
        x = b.sub(python_slice(b, x, axis, 1, None), python_slice(b, x, axis, None, -1))
    return x


def _roll(b: Builder, x: Value, shift: Any, axis: Any = None) -> Value:
    if axis is None:
        return b.reshape(_roll(b, b.reshape(x, [-1]), shift, 0), x.shape)
    for count, each in np.broadcast(known(shift), known(axis)):
        along = axis_of(int(each), x.rank)
        length = x.shape[along]
        if cut := -int(count) % length if isinstance(length, int) else -int(count):
            x = b.concat([python_slice(b, x, along, cut, None), python_slice(b, x, along, None, cut)], along)
    return x


def _moveaxis(b: Builder, x: Value, source: Any, destination: Any) -> Value:
    placed = dict(zip(listed_axes(destination, x.rank), listed_axes(source, x.rank), strict=True))
    rest = (axis for axis in range(x.rank) if axis not in placed.values())
    return b.transpose(x, [placed[axis] if axis in placed else next(rest) for axis in range(x.rank)])


def _slice(b: Builder, x: Value, start_indices: Any, shape: list[int | None]) -> Value:
    for axis, (start, size) in enumerate(zip(known(start_indices), shape, strict=True)):
        x = b.slice(x, axis, start, x.shape[axis] - start if size in (-1, None) else size or 0)
    return x


def _offsets(b: Builder, x: Value) -> Value:
    """For the last two axes: the column's number less the row's."""
    rows, columns = (arange(b, 0, size, 1, I32) for size in x.shape[-2:])
    return b.sub(b.unsqueeze(columns, 0), b.unsqueeze(rows, 1))


def _triangle(lower: bool) -> Function:
    def function(b: Builder, x: Value, k: int = 0) -> Value:
        offsets = _offsets(b, x)
        kept = b.pointwise("greater_equal", k, offsets) if lower else b.pointwise("greater_equal", offsets, k)
        return b.pointwise("select", kept, x, 0)

    return function


def _tensordot(b: Builder, left: Any, right: Any, axes: Any = 2) -> Value:
    x, y = operands(b, left, right)
    ours, theirs = (list(range(x.rank - axes, x.rank)), list(range(axes))) if isinstance(axes, int) else axes
    first, second = ascii_letters[: x.rank], list(ascii_letters[x.rank : x.rank + y.rank])
    for i, j in zip(listed_axes(ours, x.rank), listed_axes(theirs, y.rank), strict=True):
        second[j] = first[i]
    labels = first + "".join(second)
    kept = "".join(label for label in labels if labels.count(label) == 1)
    return matmul.einsum(b, f"{first},{''.join(second)}->{kept}", [x, y])


def _dot(b: Builder, left: Any, right: Any) -> Value:
    x, y = operands(b, left, right)
    return _tensordot(b, x, y, [-1, max(y.rank - 2, 0)]) if x.rank and y.rank else b.mul(x, y)


def _outer(b: Builder, left: Any, right: Any) -> Value:
    x, y = operands(b, left, right)
    return b.mul(b.reshape(x, (-1, 1)), b.reshape(y, (1, -1)))


def _take_along_axis(b: Builder, x: Any, indices: Any, axis: int | None = None) -> Value:
    (data, along), at = flat_axis(b, as_value(b, x), axis), as_value(b, indices)
    shape = [ours if ours != 1 else theirs for ours, theirs in zip(data.shape, at.shape, strict=True)]
    data, at = (b.broadcast(part, [*shape[:along], part.shape[along], *shape[along + 1 :]]) for part in (data, at))
    return indexing.take_along(b, data, at, along)


def _one_hot(
    b: Builder, x: Value, num_classes: int, axis: int = -1, dtype: str = "float32", sparse: bool = False
) -> Value:
    require(not sparse, "a sparse result is not supported")
    off, on = (b.const(number, dtype_of(dtype)) for number in (0, 1))
    return indexing.one_hot(b, convert(b, x, I32), num_classes, axis_of(axis, x.rank + 1), off, on)


def _top_k(b: Builder, x: Value, k: int, sorted: bool = True, is_stable: bool = True) -> list[Value]:
    """Sorted and stable either way, which the other settings allow."""
    values, places = sorting.top_k(b, x, k, x.rank - 1)
    return [values, b.cast(places, I32)]


def _argmin(b: Builder, x: Value, axis: int | None = None, keepdims: bool = False) -> Any:
    opposite = b.op({"f": "negate", "b": "logical_not"}.get(x.dtype.kind, "bitwise_not"), x)
    return functions.FUNCTIONS["argmax"](b, opposite, axis, keepdims)


def _norm(b: Builder, x: Value, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Value:
    size, axes = b.op("abs", convert(b, x, F32)), listed_axes(axis, x.rank)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return b.op("sqrt", reduce(b, "reduce_sum", b.mul(size, size), axes, keepdims))
    if len(axes) > 1 or ord not in (1, math.inf):
        raise Refusal(f"the norm of order {ord} over {len(axes)} axes is not supported", "Use the Euclidean norm.")
    return reduce(b, "reduce_sum" if ord == 1 else "reduce_max", size, axes, keepdims)


def _normalize(b: Builder, x: Value, axis: Any = -1, order: int = 2, epsilon: float = _EPSILON) -> Value:
    x = convert(b, x, F32)
    if order == 2:
        return unit_length(b, x, listed_axes(axis, x.rank), epsilon**2)
    return b.op("div", x, b.pointwise("maximum", _norm(b, x, order, axis, True), epsilon))


def _moments(b: Builder, x: Value, axes: Any, keepdims: bool = False, synchronized: bool = False) -> list[Any]:
    return [functions.FUNCTIONS[name](b, x, axes, keepdims) for name in ("mean", "var")]


def _last_axis(x: Value, axis: Any) -> list[int]:
    if listed_axes(axis, x.rank) != [x.rank - 1]:
        raise Refusal("this operator is supported on the last axis only", "Use the layer of the same name.")
    return [x.rank - 1]


def _scaled(b: Builder, x: Value, *factors: Any) -> Value:
    return normalization.scale_and_shift(b, x, *(None if item is None else as_value(b, item) for item in factors))


def _rms_norm(b: Builder, x: Value, scale: Any = None, axis: Any = -1, epsilon: float = _EPSILON) -> Value:
    return _scaled(b, b.mul(x, normalization.inverse_rms(b, x, _last_axis(x, axis), epsilon)), scale, None)


def _layer_norm(
    b: Builder,
    x: Value,
    gamma: Any = None,
    beta: Any = None,
    axis: Any = -1,
    epsilon: float = _EPSILON,
    rms_scaling: bool = False,
) -> Value:
    require(not rms_scaling, "rms_scaling is not supported")
    return _scaled(b, normalization.standardize(b, x, _last_axis(x, axis), epsilon)[0], gamma, beta)


def _attention(
    b: Builder,
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool = False,
) -> Value:
    """All are [batch, time, heads, channels]."""
    q, k, v = operands(b, query, key, value)
    heads, groups = (fixed(x.shape[2], "the number of heads") for x in (q, k))
    if heads != groups:
        k, v = (numeric.repeat(b, x, 2, heads // groups) for x in (k, v))
    factor = fixed(k.shape[3], "a head's size") ** -0.5 if scale is None else scale
    scores = b.mul(matmul.einsum(b, "btnh,bsnh->bnts", [q, k]), factor)
    scores = scores if bias is None else b.add(scores, as_value(b, bias))
    masks = [] if mask is None else [b.cast(as_value(b, mask), BOOL)]
    for kept in masks + ([b.pointwise("greater_equal", 0, _offsets(b, scores))] if is_causal else []):
        scores = b.pointwise("select", kept, scores, -0.7 * float(np.finfo(F32).max))
    return matmul.einsum(b, "bnts,bsnh->btnh", [activations.softmax(b, scores), v])


FUNCTIONS: dict[str, Function] = {
    **{name: _on_floats(getattr(transcendental, name)) for name in ("log1p", "expm1", "sinh", "cosh")},
    **{f"arc{name}": _on_floats(getattr(transcendental, f"a{name}")) for name in ("sin", "cos", "tan")},
    **{f"arc{name}": _on_floats(getattr(transcendental, f"a{name}")) for name in ("sinh", "cosh", "tanh")},
    "tan": _on_floats(lambda b, x: b.op("div", b.op("sin", x), b.op("cos", x))),
    "log2": _on_floats(lambda b, x: b.mul(b.op("log", x), 1 / math.log(2))),
    "log10": _on_floats(lambda b, x: b.mul(b.op("log", x), 1 / math.log(10))),
    "exp2": _on_floats(lambda b, x: b.op("exp", b.mul(x, math.log(2)))),
    "arctan2": _on_two_floats(transcendental.atan2),
    "hypot": _on_two_floats(lambda b, x, y: b.op("sqrt", b.add(b.mul(x, x), b.mul(y, y)))),
    "logaddexp": _on_two_floats(_logaddexp),
    "divide_no_nan": _on_two_floats(_divide_no_nan),
    "floor_divide": lambda b, left, right: numeric.floor_divide(b, *operands(b, left, right)),
    "mod": lambda b, left, right: numeric.floor_mod(b, *operands(b, left, right)),
    "round": _round,
    "trunc": lambda b, x: b.op("trunc", x) if x.dtype == F32 else x,
    "cumsum": _running(multiply=False),
    "cumprod": _running(multiply=True),
    "logsumexp": _logsumexp,
    "argmin": _argmin,
    "top_k": _top_k,
    "norm": _norm,
    "normalize": _normalize,
    "moments": _moments,
    "rms_norm": _rms_norm,
    "layer_norm": _layer_norm,
    "diff": _diff,
    "roll": _roll,
    "moveaxis": _moveaxis,
    "ravel": lambda b, x: b.reshape(x, [-1]),
    "slice": _slice,
    "tril": _triangle(lower=True),
    "triu": _triangle(lower=False),
    "dot": _dot,
    "tensordot": _tensordot,
    "outer": _outer,
    "take_along_axis": _take_along_axis,
    "one_hot": _one_hot,
    "dot_product_attention": _attention,
}
