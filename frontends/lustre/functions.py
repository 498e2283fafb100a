"""The built-in functions. Each takes the builder and its arguments, and gives a value or a tuple of values."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from frontends.layers import audio, filters, fourier, indexing, tensors, transcendental
from frontends.layers.matmul import matmul, zero_bias
from frontends.lustre import fixed_point
from frontends.lustre.typing_rules import SCALARS, alike, known, mistyped, require_kind, spelled, whole
from midlevel_tosa.ir import F32, I16, I32, I64, Array, DType, TensorType, Value
from midlevel_tosa.limits import check_tensor
from midlevel_tosa.ops.pointwise import FLOAT, INTEGER, LOGICAL, NUMBER
from reactive.lus import NodeBuilder

Function: TypeAlias = Callable[..., Value | tuple[Value, ...]]

FUNCTIONS: dict[str, Function] = {function.__name__: function for function in fixed_point.FUNCTIONS}
WITH_MEMORY = {"window", "slide"}
"""These keep their argument, so it must be initialised."""
_MIN_BAND_MATRIX = 256
_MAX_SHIFTED_CHUNKS = 6  # up to here, shifting a window costs less than reading it out of a ring


def _function(function: Function) -> Function:
    FUNCTIONS[function.__name__.strip("_")] = function
    return function


def _tensor(x: Value, name: str, kinds: str = "fiub") -> Value:
    if not x.rank:
        raise mistyped(f"{name} cannot take one {spelled(x.type)}", "Give it a tensor.")
    return require_kind(x, kinds, name)


def _axis(b: NodeBuilder, x: Value, axis: Value | None) -> int:
    return tensors.axis_of(-1 if axis is None else whole(b, axis, "the axis"), x.rank)


def _conversion(dtype: DType) -> Function:
    return lambda b, x: tensors.convert(b, x, dtype)


def _unary(name: str, operator: str, kinds: str) -> Function:
    return lambda b, x: b.op(operator, require_kind(x, kinds, name))


def _binary(name: str, operator: str, kinds: str) -> Function:
    return lambda b, x, y: b.pointwise(operator, *alike(b, [require_kind(x, kinds, name), y], name))


def _composite(name: str) -> Function:
    return lambda b, x: getattr(transcendental, name)(b, require_kind(x, FLOAT, name))


def _reduction(name: str, operator: str, kinds: str) -> Function:
    def reduce(b: NodeBuilder, x: Value, axis: Value | None = None) -> Value:
        axes = range(x.rank) if axis is None else [_axis(b, x, axis)]
        return tensors.reduce(b, operator, _tensor(x, name, kinds), list(axes), keep=False)

    return reduce


FUNCTIONS |= {name: _conversion(dtype) for name, dtype in SCALARS.items()}
for _name in ("sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "erf", "floor", "ceil", "round", "trunc"):
    FUNCTIONS[_name] = _unary(_name, _name, FLOAT)
for _name in ("log1p", "expm1", "sinh", "cosh", "asin", "acos", "atan"):
    FUNCTIONS[_name] = _composite(_name)
FUNCTIONS |= {"abs": _unary("abs", "abs", NUMBER), "bit_not": _unary("bit_not", "bitwise_not", INTEGER)}
for _row in (
    ("min", "minimum", NUMBER),
    ("max", "maximum", NUMBER),
    ("pow", "pow", FLOAT),
    ("bit_and", "bitwise_and", INTEGER),
    ("bit_or", "bitwise_or", INTEGER),
    ("bit_xor", "bitwise_xor", INTEGER),
    ("shift_left", "logical_left_shift", INTEGER),
    ("shift_right", "arithmetic_right_shift", INTEGER),
):
    FUNCTIONS[_row[0]] = _binary(*_row)
for _row in (
    ("sum", "reduce_sum", NUMBER),
    ("product", "reduce_product", NUMBER),
    ("mean", "reduce_mean", FLOAT),
    ("largest", "reduce_max", NUMBER),
    ("smallest", "reduce_min", NUMBER),
    ("all", "reduce_all", LOGICAL),
    ("any", "reduce_any", LOGICAL),
):
    FUNCTIONS[_row[0]] = _reduction(*_row)


@_function
def _clamp(b: NodeBuilder, x: Value, low: Value, high: Value) -> Value:
    x, low, high = alike(b, [require_kind(x, NUMBER, "clamp"), low, high], "clamp")
    return b.pointwise("minimum", b.pointwise("maximum", x, low), high)


@_function
def _atan2(b: NodeBuilder, y: Value, x: Value) -> Value:
    return transcendental.atan2(b, require_kind(y, FLOAT, "atan2"), require_kind(x, FLOAT, "atan2"))


def _scatter(name: str, combine: str | None, kinds: str) -> Function:
    def scatter(b: NodeBuilder, x: Value, indices: Value, updates: Value) -> Value:
        """Along the outermost axis. An index out of range is clamped, as in a subscript."""
        x, updates = alike(b, [_tensor(x, name, kinds), updates], name)
        if updates.shape != (*require_kind(indices, INTEGER, name).shape, *x.shape[1:]):
            problem = f"{name} cannot put {spelled(updates.type)} in {spelled(x.type)} at {spelled(indices.type)}"
            raise mistyped(problem, "Give one element or row for each index.")
        wide = b.cast(indices, I32 if np.can_cast(indices.dtype, I32) else I64)
        inside = b.pointwise("minimum", b.pointwise("maximum", wide, 0), x.type.static_shape[0] - 1)
        return indexing.scatter_nd(b, x, b.unsqueeze(inside, inside.rank), updates, combine)

    return scatter


def _cosine_window(name: str) -> Function:
    return lambda b, size: b.const(audio.cosine_window(name, whole(b, size, "the window's length", 1)), F32)


FUNCTIONS |= {"scatter": _scatter("scatter", None, "fiub"), "scatter_add": _scatter("scatter_add", "add", NUMBER)}
FUNCTIONS |= {name: _cosine_window(name) for name in audio.COSINE_WINDOWS}


@_function
def _mel_matrix(b: NodeBuilder, bands: Value, length: Value, rate: Value, low: Value, high: Value) -> Value:
    if any(x.rank for x in (rate, low, high)):
        raise mistyped("a frequency of mel_matrix is a tensor", "Give one number, in hertz.")
    hertz = [float(known(b, require_kind(x, NUMBER, "mel_matrix"), "a frequency")) for x in (rate, low, high)]
    sizes = whole(b, bands, "the number of bands", 1), whole(b, length, "the transform's length", 1)
    return b.const(audio.mel_matrix(*sizes, *hertz), F32)


@_function
def _argmax(b: NodeBuilder, x: Value, axis: Value | None = None) -> Value:
    return b.op("argmax", _tensor(x, "argmax", NUMBER), axis=_axis(b, x, axis))


@_function
def _softmax(b: NodeBuilder, x: Value, axis: Value | None = None) -> Value:
    return b.op("softmax", _tensor(x, "softmax", FLOAT), axis=_axis(b, x, axis))


@_function
def _matmul(b: NodeBuilder, x: Value, y: Value) -> Value:
    x, y = alike(b, [_tensor(x, "matmul", NUMBER), _tensor(y, "matmul", NUMBER)], "matmul")
    matrix = y.constant if y.dtype in (F32, I32) and y.rank == 2 and x.shape[-1] == y.shape[0] else None
    if matrix is not None and _is_band(matrix):
        stored = I16 if y.dtype == I32 and np.array_equal(matrix.astype(I16), matrix) else y.dtype
        return b.op("sparse_linear", x, b.const(matrix.T, stored), zero_bias(b, x, matrix.shape[1]))
    return matmul(b, x, y)


def _is_band(matrix: Array) -> bool:
    """Whether each column is zero outside a short run, as in a filter bank. Skipping those zeros pays on any target."""
    used = matrix != 0
    runs = (len(matrix) - used[::-1].argmax(0) - used.argmax(0)) * used.any(0)
    return bool(matrix.size >= _MIN_BAND_MATRIX and runs.sum() <= matrix.size / 4)


@_function
def _correlate(b: NodeBuilder, x: Value, taps: Value, stride: Value | None = None) -> Value:
    """As numpy.correlate, at every stride-th place. Each column of a matrix of taps gives a column of the result."""
    x, taps = _tensor(x, "correlate", FLOAT), _tensor(taps, "correlate", FLOAT)
    length, *columns = taps.type.static_shape
    if x.rank > 1 or taps.rank > 2 or length > x.type.size:
        problem = f"correlate cannot slide {spelled(taps.type)} over {spelled(x.type)}"
        raise mistyped(problem, "Give one row of samples, and no more taps than samples.")
    step = 1 if stride is None else whole(b, stride, "the stride", 1)
    return b.reshape(filters.correlate(b, x, b.reshape(taps, (length, -1)), step), (-1, *columns))


@_function
def _size(b: NodeBuilder, x: Value, axis: Value | None = None) -> Value:
    """A constant, also for a stream."""
    return b.const(x.type.size if axis is None else x.type.static_shape[_axis(b, x, axis)], I32)


@_function
def _is_float(b: NodeBuilder, x: Value) -> Value:
    return b.const(x.dtype == F32)


@_function
def _range(b: NodeBuilder, count: Value) -> Value:
    length = whole(b, count, "the length", 1)
    check_tensor((length,))
    return b.const(np.arange(length), I32)


@_function
def _reshape(b: NodeBuilder, x: Value, *sizes: Value) -> Value:
    """The outermost size comes first."""
    return b.reshape(x, [whole(b, size, "a size", -1) for size in sizes])


@_function
def _transpose(b: NodeBuilder, x: Value, *axes: Value) -> Value:
    return b.transpose(x, [whole(b, axis, "an axis") for axis in axes] or range(x.rank)[::-1])


@_function
def _reverse(b: NodeBuilder, x: Value, axis: Value | None = None) -> Value:
    return b.op("reverse", _tensor(x, "reverse"), axis=_axis(b, x, axis))


@_function
def _concat(b: NodeBuilder, x: Value, y: Value, axis: Value | None = None) -> Value:
    return b.concat(alike(b, [_tensor(x, "concat"), y], "concat"), _axis(b, x, axis))


def _complex(real: Value, imaginary: Value, name: str) -> fourier.Complex:
    if _tensor(real, name, FLOAT).type != imaginary.type:
        raise mistyped(f"{name} cannot mix {spelled(real.type)} and {spelled(imaginary.type)}", "Give them one type.")
    return real, imaginary


@_function
def _fft(b: NodeBuilder, real: Value, imaginary: Value) -> fourier.Complex:
    return fourier.fft(b, _complex(real, imaginary, "fft"), real.rank - 1)


@_function
def _ifft(b: NodeBuilder, real: Value, imaginary: Value) -> tuple[Value, ...]:
    parts = fourier.fft(b, _complex(real, imaginary, "ifft"), real.rank - 1, inverse=True)
    return tuple(b.mul(part, 1 / real.type.static_shape[-1]) for part in parts)


@_function
def _rfft(b: NodeBuilder, x: Value) -> fourier.Complex:
    return fourier.rfft(b, _tensor(x, "rfft", FLOAT), x.rank - 1)


@_function
def _irfft(b: NodeBuilder, real: Value, imaginary: Value, samples: Value | None = None) -> Value:
    parts = _complex(real, imaginary, "irfft")
    length = 2 * (real.type.static_shape[-1] - 1) if samples is None else whole(b, samples, "the length", 1)
    return b.mul(fourier.irfft(b, parts, real.rank - 1, length), b.const(1 / length, F32))


@_function
def _window(b: NodeBuilder, x: Value, count: Value) -> Value:
    """The last `count` values of a stream, oldest first, after zeros."""
    return _latest(b, b.unsqueeze(x, 0), whole(b, count, "the window's length", 1))


@_function
def _slide(b: NodeBuilder, x: Value, count: Value) -> Value:
    """The last `count` elements of a stream of chunks, oldest first, after zeros."""
    size, *rest = _tensor(x, "slide").type.static_shape
    length = whole(b, count, "the window's length", 1)
    if not size < length <= _MAX_SHIFTED_CHUNKS * size:
        return _latest(b, x, length)
    past = b.fby(b.zeros(TensorType(x.dtype, (length - size, *rest))), name=b.location.name)
    latest = b.concat([past, x], 0)
    b.feed(past, b.slice(latest, 0, size, length - size))
    return latest


@_function
def _slice(b: NodeBuilder, x: Value, start: Value, count: Value) -> Value:
    """`count` rows from a start that may be computed at run time. It is clamped so that they all exist."""
    length, size = whole(b, count, "the slice's length", 1), _tensor(x, "slice").type.static_shape[0]
    if length > size or start.type != TensorType(I32, ()):
        problem = f"slice cannot take {length} rows of {spelled(x.type)} from a start of {spelled(start.type)}"
        raise mistyped(problem, f"Give one int, and at most {size} rows.")
    return b.op("dynamic_slice", x, start, axis=0, size=length)


def _latest(b: NodeBuilder, chunk: Value, count: int) -> Value:
    size, *rest = chunk.type.static_shape
    shape = (-(-count // size) * size, *rest)  # a ring holds whole chunks
    check_tensor(shape)
    ring = b.history(chunk, np.zeros(shape, chunk.dtype))
    ring.name = b.location.name
    return b.slice(ring, 0, shape[0] - count, count)
