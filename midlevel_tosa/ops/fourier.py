"""The discrete Fourier transform."""

import numpy as np

from midlevel_tosa.dims import Dim, product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, Array, Operation, TensorType
from midlevel_tosa.ops.definition import define


def is_fft_length(length: Dim) -> bool:
    return isinstance(length, int) and length > 1 and length & (length - 1) == 0


def _fft_type(op: Operation) -> list[TensorType]:
    """The real and the imaginary parts [..., N] give [..., 2, N]: the real parts of the transform, then the others.

    N is a power of two. Element k is the sum of x[n] exp(-2 pi i n k / N). To invert it, swap the parts on both sides.
    """
    real, imaginary = op.operands
    require(real.type == imaginary.type and real.dtype == F32, f"cannot transform {real.type} and {imaginary.type}")
    require(real.rank and is_fft_length(real.shape[-1]), f"the last axis of {list(real.shape)} is no power of two")
    return [TensorType(F32, (*real.shape[:-1], 2, real.shape[-1]))]


def _fft(op: Operation, real: Array, imaginary: Array) -> Array:
    spectrum = np.fft.fft(real.astype(np.float64) + 1j * imaginary.astype(np.float64))
    return np.stack([spectrum.real, spectrum.imag], -2)


def _fft_macs(op: Operation) -> Dim:
    """Four for each butterfly of radix 2."""
    shape = op.operands[0].shape
    assert isinstance(shape[-1], int)
    return product(shape) * 2 * (shape[-1].bit_length() - 1)


def leading_axes(op: Operation, operand: int, axis: int) -> int | None:
    return axis if axis < op.operands[operand].rank - 1 else None


define("fft", _fft_type, _fft, leading_axes, dialect="ext", macs=_fft_macs)
