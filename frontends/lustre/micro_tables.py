"""The constant tables of TensorFlow's micro front end, from their formulas.

Each entry is a float formula rounded to an integer, so a last bit of the float can change it. The front end exists in
two builds that differ in just that: TensorFlow's op works in double precision between its float variables, and TFLite
Micro's copy, which pymicro-features wraps, in single precision throughout. `like` names the build.
"""

import math

import numpy as np

from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, I16, Array, DType

_PRECISIONS: dict[str, DType] = {"tflite-micro": F32, "tensorflow": np.dtype(np.float64)}
_ONE = 1 << 12  # of the window and of the filters
_LN2_HIGH = np.float32(90851 / 2**17)  # short enough for its multiples to be exact


def _precision(like: str) -> DType:
    if like not in _PRECISIONS:
        raise Refusal(f'there is no build "{like}"', f"Give {' or '.join(_PRECISIONS)}.")
    return _PRECISIONS[like]


def _require_sizes(*sizes: int) -> None:
    if min(sizes) < 1:
        raise Refusal(f"a size is {min(sizes)}", "Give at least 1.")
    limits.check_tensor(sizes, limits.MAX_GENERATED)


def _single(x: Array | float) -> Array:
    return np.asarray(x, F32)


def _in_double(function: np.ufunc, *x: Array) -> Array:
    """NumPy's own single-precision functions differ between processors."""
    return np.asarray(function(*(part.astype(np.float64) for part in x)), x[0].dtype)


def _fixed(x: Array) -> Array:
    return np.asarray(np.floor(x * _ONE + 0.5), I16)


def micro_window(size: int, step: int, like: str) -> Array:
    """A Hann window, sampled half way between the usual points. It comes in the longest rows that divide the step."""
    _require_sizes(size)
    precision = _precision(like)
    angle = _single(np.asarray(2 * np.pi, precision) / size)
    cosines = _in_double(np.cos, angle.astype(precision) * (np.arange(size, dtype=precision) + 0.5))
    return _fixed(_single(0.5 - 0.5 * cosines).astype(precision)).reshape(-1, math.gcd(size, step))


def _log1p_single(x: Array) -> Array:
    """log(1 + x) for x >= 0, with the rounding errors of Sun's method, which glibc 2.36 and newlib use.

    The nearest float will not do: it changes two of the default filters' weights. With 1 + x = 2^k (1 + f) and
    s = f / (2 + f), the result is k log 2 + 2 atanh s, summed from its smallest terms.
    """
    whole = 1 + x
    k = np.frexp(whole / _single(np.sqrt(2)))[1]
    f = np.where(k == 0, x, np.ldexp(whole, -k) - 1)
    lost = np.where(k == 0, 0, np.where(whole < 2, x - (whole - 1), 1 - (whole - x)) / whole)
    s, half_square, series = f / (2 + f), f * f / 2, np.zeros_like(x)
    for power in range(15, 1, -2):
        series = s * s * (_single(2 / power) + series)
    small = s * (half_square + series) + (_single(k) * _single(np.log(2) - float(_LN2_HIGH)) + lost)
    return np.asarray(_single(k) * _LN2_HIGH - (half_square - small - f))


def _mel(hertz: Array, precision: DType) -> Array:
    ratio = hertz.astype(precision) / 700
    return _single(1127 * (_log1p_single(ratio) if precision == F32 else np.log1p(ratio)))


def micro_filters(channels: int, length: int, rate: int, low: float, high: float, like: str) -> Array:
    """[length / 2 + 1, channels]: triangles on the mel scale. The first bin is over half a bin above `low`."""
    _require_sizes(channels, length)
    precision = _precision(like)
    if not 0 <= low < high <= rate / 2:
        raise Refusal(f"the band is from {low:g} to {high:g} Hz", f"Give a rising band below {rate / 2:g} Hz.")
    spacing, (bottom, top) = _single(rate / length), _mel(_single(np.array([low, high])), precision)
    corners = bottom + (top - bottom) / _single(channels + 1) * np.arange(channels + 2, dtype=F32)
    bins = np.arange(int(1.5 + (_single(low) / spacing).astype(precision)), length // 2 + 1)
    mels = _mel(_single(bins) * spacing, precision)
    if np.diff(corners).min() <= 0:
        raise Refusal(f"the band from {low:g} to {high:g} Hz is too narrow for {channels} channels", "Widen it.")
    if not len(bins) or mels[-1] <= corners[-1]:
        raise Refusal(f"the band up to {high:g} Hz reaches the spectrum's last bin", "Lower the band's limits.")
    bins, mels = bins[mels <= corners[-1]], mels[mels <= corners[-1]]
    # Between two corners, one triangle falls and the next rises.
    below = np.searchsorted(corners[1:], mels)
    falling = ((corners[below + 1] - mels) / (corners[below + 1] - corners[below])).astype(precision)
    matrix = np.zeros((channels + 2, length // 2 + 1), I16)
    matrix[below, bins], matrix[below + 1, bins] = _fixed(falling), _fixed(1 - falling)
    return matrix[1:-1].T


def micro_gains(strength: float, offset: float, gain_bits: int, noise_bits: int) -> Array:
    """[3, 33]: (noise + offset) ^ -strength, as a parabola through the ends and the middle of each octave.

    Column n has the coefficients of 1, t and t squared for a noise of n bits, where t goes from 0 to 1 in the octave.
    """
    if not (offset >= 0 and math.isfinite(strength)):
        raise Refusal(f"PCAN has the offset {offset:g} and the strength {strength:g}", "Give an offset of 0 or more.")
    if not (0 <= gain_bits < 32 and 0 <= noise_bits < 32):
        raise Refusal(f"PCAN has {gain_bits} and {noise_bits} fraction bits", "Give from 0 to 31.")
    first = (1 << np.arange(33)) >> 1
    noise = _single(np.stack([first, first + first // 2, 2 * first])) / _single(2.0**noise_bits)
    with np.errstate(divide="ignore", over="ignore"):
        gain = _single(2.0**gain_bits) * _in_double(np.power, noise + _single(offset), _single(-strength))
    start, middle, end = np.floor(np.minimum(gain, 32767) + _single(0.5)).astype(int)
    slope = 4 * (middle - start) - (end - start)
    return np.stack([start, slope, end - start - slope]).astype(I16)


TABLES = (micro_window, micro_filters, micro_gains)
