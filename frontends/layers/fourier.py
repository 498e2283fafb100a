"""Fourier transforms of any length along any axis. Complex tensors are pairs of real ones. No transform is scaled."""

import math
from typing import TypeAlias

import numpy as np

from frontends.layers.matmul import dense
from frontends.layers.tensors import fixed
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import replaced
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, Array, Value
from midlevel_tosa.ops.fourier import is_fft_length
from midlevel_tosa.progressions import is_zero

Complex: TypeAlias = tuple[Value, Value]
# Up to this length a product with the transform's matrix is as fast as an FFT, and its weights are few.
MAX_BY_MATRIX = 16
# From this length on, one that is no power of two is split into its factors.
MIN_FACTORED = 64
# An odd length is mostly what such a split leaves, with many rows to share each kernel. Below this, vectors
# multiply by the matrix faster.
MIN_ODD_FACTORED = 25


def fft(b: Builder, x: Complex, axis: int, inverse: bool = False) -> Complex:
    if inverse:
        return fft(b, x[::-1], axis)[::-1]
    (real, imaginary), last = (b.move_axis(part, axis, part.rank - 1) for part in x), x[0].rank - 1
    n = _length(real, last)
    if is_fft_length(n):
        both = b.op("fft", real, imaginary)
    elif rows := _factor(n):
        real, imaginary = (b.move_axis(part, last, axis) for part in _factored(b, (real, imaginary), rows, n // rows))
        return real, imaginary
    else:
        w = _matrix(n, n)
        matrix = np.block([[w.real, -w.imag], [w.imag, w.real]])
        both = b.reshape(_times(b, b.concat([real, imaginary], last), matrix), (*real.shape[:-1], 2, n))
    return _parts(b, both, axis)


def rfft(b: Builder, x: Value, axis: int) -> Complex:
    """The first N // 2 + 1 elements of a real signal's transform. The others mirror them."""
    n, last = _length(x, axis), x.rank - 1
    x, half = b.move_axis(x, axis, last), n // 2
    if not _is_worth_halving(n):
        w = _matrix(half + 1, n)
        return _parts(b, b.reshape(_times(b, x, np.vstack([w.real, w.imag])), (*x.shape[:-1], 2, half + 1)), axis)
    # One transform of half the length takes the even samples as real parts, and the odd ones as imaginary parts.
    z = fft(b, (b.slice(x, last, 0, half, 2), b.slice(x, last, 1, half, 2)), last)
    inner = _untangled(b, (b.slice(z[0], last, 1, half - 1), b.slice(z[1], last, 1, half - 1)), _turns(n)[1:half], 0.5)
    even, odd = (b.slice(part, last, 0, 1) for part in z)
    real = b.concat([b.add(even, odd), inner[0], b.sub(even, odd)], last)
    imaginary = b.concat([b.zeros(even.type), inner[1], b.zeros(even.type)], last)
    return b.move_axis(real, last, axis), b.move_axis(imaginary, last, axis)


def irfft(b: Builder, x: Complex, axis: int, n: int) -> Value:
    """N times the real signal of length N whose `rfft` is `x`. Imaginary parts that must be zero are ignored."""
    half, last = n // 2, x[0].rank - 1
    require(n > 0 and x[0].shape[axis] == half + 1, f"{x[0].shape[axis]} frequencies do not give {n} samples")
    real, imaginary = (b.move_axis(part, axis, last) for part in x)
    if not _is_worth_halving(n):
        w = _matrix(half + 1, n).T * np.where(2 * np.arange(half + 1) % n, 2, 1)
        return b.move_axis(_times(b, b.concat([real, imaginary], last), np.hstack([w.real, w.imag])), last, axis)
    inner = b.slice(real, last, 1, half - 1), b.slice(imaginary, last, 1, half - 1)
    inner = _untangled(b, inner, -_turns(n)[1:half].conj(), 1)
    first, middle = b.slice(real, last, 0, 1), b.slice(real, last, half, 1)
    z = b.concat([b.add(first, middle), inner[0]], last), b.concat([b.sub(first, middle), inner[1]], last)
    pairs = b.concat([b.unsqueeze(part, last + 1) for part in fft(b, z, last, inverse=True)], last + 1)
    return b.move_axis(b.reshape(pairs, (*real.shape[:-1], n)), last, axis)


def samples(b: Builder, x: Complex, axis: int, n: int) -> Value:
    """The real signal of length N with these frequencies. Missing ones are zero, and surplus ones are dropped."""
    real, imaginary = (with_length(b, part, axis, n // 2 + 1) for part in x)
    return b.mul(irfft(b, (real, imaginary), axis, n), 1 / n)


def fft2d(b: Builder, x: Complex, inverse: bool = False) -> Complex:
    """Along the last two axes."""
    return fft(b, fft(b, x, x[0].rank - 1, inverse), x[0].rank - 2, inverse)


def rfft2d(b: Builder, x: Value) -> Complex:
    """Along the last two axes, of which the last is halved."""
    return fft(b, rfft(b, x, x.rank - 1), x.rank - 2)


def with_length(b: Builder, x: Value, axis: int, n: int) -> Value:
    """Cut to `n` elements, or followed by zeros."""
    missing = n - _length(x, axis)
    if missing <= 0:
        return b.slice(x, axis, 0, n)
    return b.op("pad", x, padding=replaced(((0, 0),) * x.rank, axis, (0, missing)))


def magnitude(b: Builder, x: Complex) -> Value:
    return b.op("sqrt", b.add(b.mul(x[0], x[0]), b.mul(x[1], x[1])))


def multiply(b: Builder, x: Complex, y: Complex) -> Complex:
    for z, factor in ((x, y), (y, x)):
        if is_zero(factor[1]):
            return b.mul(z[0], factor[0]), b.mul(z[1], factor[0])
    return b.sub(b.mul(x[0], y[0]), b.mul(x[1], y[1])), b.add(b.mul(x[0], y[1]), b.mul(x[1], y[0]))


def divide(b: Builder, x: Complex, y: Complex) -> Complex:
    divisor = y[0]
    if not is_zero(y[1]):
        # Scaled first, so that the squares neither overflow nor vanish.
        size = b.pointwise("maximum", b.op("abs", y[0]), b.op("abs", y[1]))
        real, imaginary = (b.op("div", part, size) for part in y)
        x = multiply(b, x, (real, b.op("negate", imaginary)))
        divisor = b.add(b.mul(real, y[0]), b.mul(imaginary, y[1]))
    return b.pointwise("div", x[0], divisor), b.pointwise("div", x[1], divisor)


def exp(b: Builder, x: Complex) -> Complex:
    size = b.op("exp", x[0])
    return b.mul(size, b.op("cos", x[1])), b.mul(size, b.op("sin", x[1]))


def _factor(n: int) -> int | None:
    """One to split by, if that pays: the power of two, which gets an FFT, or else the nearest to the square root."""
    if n < (MIN_ODD_FACTORED if n % 2 else MIN_FACTORED):
        return None
    if 4 <= (twos := n & -n) < n:
        return twos
    return max((rows for rows in range(3, math.isqrt(n) + 1) if n % rows == 0), default=None)


def _is_worth_halving(n: int) -> bool:
    return n > MAX_BY_MATRIX and n % 2 == 0 and (is_fft_length(n) or _factor(n // 2) is not None)


def _factored(b: Builder, x: Complex, rows: int, columns: int) -> Complex:
    """A Cooley-Tukey step: transforms down the columns, applies the twiddles, and transforms along the rows."""
    shape, last = x[0].shape, x[0].rank - 1
    real, imaginary = (b.reshape(part, (*shape[:-1], rows, columns)) for part in x)
    turns = _turns(rows * columns)[np.outer(np.arange(rows), np.arange(columns))]
    z = multiply(b, fft(b, (real, imaginary), last), (b.const(turns.real, F32), b.const(turns.imag, F32)))
    real, imaginary = (b.reshape(b.move_axis(part, last, last + 1), shape) for part in fft(b, z, last + 1))
    return real, imaginary


def _untangled(b: Builder, z: Complex, turns: Array, scale: float) -> Complex:
    """scale ((z + m) - i turns (z - m)) along the last axis, where m is z reversed and conjugated."""
    mirror = [b.op("reverse", part, axis=part.rank - 1) for part in z]
    sums = b.add(z[0], mirror[0]), b.sub(z[1], mirror[1])
    real, imaginary = b.sub(z[0], mirror[0]), b.add(z[1], mirror[1])
    cos, sin = turns.real * scale, turns.imag * scale
    return (
        b.add(b.mul(sums[0], scale), b.add(b.mul(imaginary, cos), b.mul(real, sin))),
        b.add(b.mul(sums[1], scale), b.sub(b.mul(imaginary, sin), b.mul(real, cos))),
    )


def _length(x: Value, axis: int) -> int:
    require(x.dtype == F32 and x.shape[axis] != 0, f"cannot transform {x.type}")
    return fixed(x.shape[axis], "the length of a Fourier transform")


def _turns(n: int) -> Array:
    """The powers of exp(-2 pi i / n), with exact zeros."""
    return np.exp(-2j * np.pi * np.arange(n) / n).round(14)


def _matrix(rows: int, n: int) -> Array:
    limits.check_tensor([2 * rows, 2 * n], limits.MAX_GENERATED)
    return np.asarray(_turns(n)[np.outer(np.arange(rows), np.arange(n)) % n])


def _times(b: Builder, x: Value, matrix: Array) -> Value:
    return dense(b, x, b.const(matrix, F32))


def _parts(b: Builder, both: Value, axis: int) -> Complex:
    """Of [..., 2, N], with N moved back to `axis`."""
    real, imaginary = (b.move_axis(b.index(both, both.rank - 2, i), both.rank - 2, axis) for i in (0, 1))
    return real, imaginary
