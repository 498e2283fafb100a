"""The real FFT in 16-bit fixed point, with the roundings of KISS FFT's, on which TensorFlow's micro front end is built.

Its result depends on the order of the work, so that order is part of the definition:

1. The N samples are taken in pairs, as N / 2 complex numbers.
2. These are transformed by decimation in time: a pass of radix 2 if one is needed, and then passes of radix 4.
   Each pass divides its inputs by its radix, so the result is the transform over N.
3. Each bin and its mirror image are untangled into two bins of the real signal's spectrum.

The arithmetic below takes anything with Python's operators, so the meaning here and the kernel share it. It computes in
32 bits, and its results wrap when they are stored in 16.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from midlevel_tosa.dims import Dim, product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I16, I32, Array, Operation, TensorType
from midlevel_tosa.ops.definition import define
from midlevel_tosa.ops.fourier import is_fft_length

Complex: TypeAlias = Sequence[Any]
"""A real and an imaginary part."""
ONE = 32767


def radices(points: int) -> list[int]:
    """Of the passes over so many complex numbers."""
    fours, twos = divmod(points.bit_length() - 1, 2)
    return [2] * twos + [4] * fours


def _phasors(turns: Array) -> Array:
    angles = -2 * np.pi * turns
    return np.asarray(np.floor(ONE * np.stack([np.cos(angles), np.sin(angles)], -2) + 0.5), I16)


def twiddles(run: int) -> Array:
    """[3, 2, run]: for the pass that joins four transforms of this length."""
    return _phasors(np.outer([1, 2, 3], np.arange(run)) / (4 * run))


def mirror_twiddles(points: int) -> Array:
    """[2, points / 2]: for the bins from 1."""
    return _phasors((np.arange(1, points // 2 + 1) / points + 0.5) / 2)


def wrapped(x: Any) -> Any:
    return (x << 16) >> 16


def _rounded(x: Any) -> Any:
    return (x + (1 << 14)) >> 15


def divided(z: Complex, divisor: int) -> Complex:
    return [_rounded(part * (ONE // divisor)) for part in z]


def turned(z: Complex, by: Complex) -> Complex:
    return _rounded(z[0] * by[0] - z[1] * by[1]), _rounded(z[0] * by[1] + z[1] * by[0])


def sum_and_difference(a: Complex, b: Complex) -> list[Complex]:
    return [(a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])]


def joined(even: Sequence[Complex], odd: Sequence[Complex]) -> list[Complex]:
    """The transform of four numbers, from those of the two pairs."""
    (a, b), (c, d) = even[1], odd[1]
    first, third = sum_and_difference(even[0], odd[0])
    return [first, (a + d, b - c), third, (a - d, b + c)]


def untangled(even: Complex, odd: Complex) -> list[Complex]:
    """A bin and its mirror image, from the even samples' part and the odd ones', which has been turned."""
    (a, b), (c, d) = even, odd
    return [((a + c) >> 1, (b + d) >> 1), ((a - c) >> 1, (d - b) >> 1)]


def _type(op: Operation) -> list[TensorType]:
    """int16 [..., N] gives [..., 2, N / 2 + 1]: the real parts, then the others. N is a power of two from 4.

    The second operand is one int32. The samples are first shifted left by that, modulo 16, and wrap.
    """
    x, shift = op.operands
    require(x.dtype == I16 and shift.type == TensorType(I32, ()), f"cannot transform {x.type} shifted by {shift.type}")
    length = x.shape[-1] if x.rank else 1
    require(is_fft_length(length) and length != 2, f"the last axis of {list(x.shape)} is no power of two from 4")
    return [TensorType(I16, (*x.shape[:-1], 2, length // 2 + 1))]


def _evaluate(op: Operation, x: Array, shift: Array) -> Array:
    rows, points, run = x.shape[:-1], x.shape[-1] // 2, 1
    z = np.moveaxis(wrapped(x.astype(I32) << (shift & 15)).reshape(-1, points, 2), -1, 0)
    for radix in radices(points):
        # The last axis counts the transforms that are still to be joined after this pass.
        parts = [divided(part, radix) for part in np.moveaxis(z.reshape(2, z.shape[1], run, radix, -1), 3, 0)]
        if run > 1:
            parts[1:] = map(turned, parts[1:], twiddles(run)[..., None])
        pairs = [sum_and_difference(*parts[i :: radix // 2]) for i in range(radix // 2)]
        z, run = wrapped(np.concatenate(pairs[0] if radix == 2 else joined(*pairs), 2)), run * radix
    z, half = z[..., 0], points // 2
    mirror = z[..., : half - 1 : -1]
    even, odd = sum_and_difference(divided(z[..., 1 : half + 1], 2), divided((mirror[0], wrapped(-mirror[1])), 2))
    spectrum = np.zeros((2, z.shape[1], points + 1), I32)
    results = untangled(even, [wrapped(part) for part in turned(odd, list(mirror_twiddles(points)))])
    spectrum[..., 1 : half + 1], spectrum[..., points - 1 : half - 1 : -1] = results
    a, b = divided(z[..., 0], 2)
    spectrum[0, :, 0], spectrum[0, :, points] = a + b, a - b
    return spectrum.swapaxes(0, 1).reshape(*rows, 2, points + 1).astype(I16)


def _macs(op: Operation) -> Dim:
    """As for `fft` of half the length, with one more pass to untangle."""
    shape = op.operands[0].shape
    assert isinstance(shape[-1], int)
    return product(shape) * (shape[-1].bit_length() - 1)


define("fixed_rfft", _type, _evaluate, dialect="ext", macs=_macs)
