"""The constant built-ins behind library/audio.lus."""

import math
from fractions import Fraction

import numpy as np

from frontends.layers import audio
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array

# Slaney's mel scale is linear up to 1 kHz, which is 15 mels. From there, 27 mels multiply the frequency by 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_PER_MEL = 1000, 15, math.log(6.4) / 27
_MAX_ORDER = 10


def greatest_divisor(a: int, b: int) -> int:
    return math.gcd(a, b)


def window_table(window: str | Array, length: int, periodic: bool, frame: int) -> Array:
    """A window by its name in SciPy, or the given one, with zeros on both sides to fill a frame."""
    _require_size("the window's length", length)
    if length > frame:
        raise Refusal(f"a window of {length} is longer than the frame of {frame}", "Give a shorter one.")
    _require_size("the frame's length", frame)
    before = (frame - length) // 2
    return np.pad(_window(window, length, periodic), (before, frame - length - before))


def _window(window: str | Array, length: int, periodic: bool) -> Array:
    if not isinstance(window, str):
        if window.shape != (length,) or window.dtype.kind != "f":
            raise Refusal(f"the window is not float^{length}", "Give that many floats, or set window_length.")
        if not periodic:
            raise Refusal("`periodic` has no meaning for a window that is a tensor", "Leave it out.")
        return window
    if window not in (names := [*audio.COSINE_WINDOWS, "sqrt_hann", "boxcar"]):
        raise Refusal(f'there is no window "{window}"', f"Give a tensor, or one of {', '.join(names)}.")
    if window == "boxcar" or length == 1:
        return np.ones(length)
    values = np.resize(audio.cosine_window(window.removeprefix("sqrt_"), length if periodic else length - 1), length)
    return np.sqrt(values) if window == "sqrt_hann" else values


def overlap_gains(window: Array, hop: int) -> Array:
    """[frames, hop]: 1 over the sum of the squared windows that overlap after each frame, or 1 where none does."""
    _require_size("the hop", hop)
    squares = np.pad(window.astype(np.float64) ** 2, (0, -len(window) % hop))
    sums = squares.reshape(-1, hop).cumsum(0)
    return np.asarray(1 / np.where(sums > 1e-30, sums, 1))


def mel_table(bands: int, fft: int, rate: float, low: float, high: float, scale: str, norm: str | float) -> Array:
    """[bins, bands]. A number as `norm` gives each band that p-norm of 1."""
    _require_size("the number of bands or of bins", bands, fft // 2 + 1)
    if not 0 <= low < high <= rate / 2:
        raise Refusal(f"{low:g} to {high:g} Hz is no band at a rate of {rate:g} Hz", "Stay within half the rate.")
    if scale == "slaney":
        corners = _slaney_hertz(np.linspace(_slaney_mels(low), _slaney_mels(high), bands + 2))
    elif scale in ("htk", "tf"):
        corners = audio.htk_corners(bands, low, high)
    else:
        raise Refusal(f'there is no mel scale "{scale}"', 'Give "slaney", "htk" or "tf".')
    if scale == "tf":
        matrix = audio.mel_matrix_in_mels(bands, fft // 2 + 1, rate, low, high)
    else:
        matrix = audio.triangles(corners, fft, rate)
    if norm == "none":
        return matrix
    if norm == "slaney":
        return np.asarray(matrix * 2 / (corners[2:] - corners[:-2]))
    if isinstance(norm, str) or not norm > 0:
        raise Refusal(f"there is no norm {norm}", 'Give "slaney", "none" or a positive number.')
    lengths = np.linalg.norm(matrix, norm, axis=0)
    return np.asarray(matrix / np.where(lengths > 0, lengths, 1))


def _slaney_mels(hertz: float) -> float:
    ratio = hertz / _KNEE_HERTZ
    return _KNEE_MELS * ratio if ratio < 1 else _KNEE_MELS + math.log(ratio) / _LOG_PER_MEL


def _slaney_hertz(mels: Array) -> Array:
    return _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, np.exp((mels - _KNEE_MELS) * _LOG_PER_MEL))


def dct_table(bands: int, count: int, kind: int, norm: str, lifter: float) -> Array:
    """[bands, count]: the first coefficients of a DCT as SciPy defines it, with librosa's lifter."""
    _require_size("the number of bands or of coefficients", bands, count)
    if count > bands:
        raise Refusal(f"{bands} bands do not have {count} coefficients", f"Give at most {bands}.")
    if kind not in (1, 2, 3) or (kind, bands) == (1, 1) or (norm == "tf" and kind != 2):
        raise Refusal(f"there is no DCT of type {kind} here", 'Give 2, or without norm = "tf" also 1 or 3.')
    if norm not in ("ortho", "none", "tf") or not lifter >= 0:
        raise Refusal("the norm is unknown, or the lifter negative", 'Give "ortho", "none" or "tf", and 0 or more.')
    n, k, period = np.arange(bands)[:, None], np.arange(count), bands - (kind == 1)
    matrix = 2 * np.cos(np.pi / period * (n + (kind == 2) / 2) * (k + (kind == 3) / 2))
    # An end that lies on a mirror's axis occurs once in the mirrored sequence, and every other element twice.
    single_inputs, single_outputs = {1: ([0, period], [0, period]), 2: ([], [0]), 3: ([0], [])}[kind]
    matrix[single_inputs] /= math.sqrt(2) if norm == "ortho" else 2
    if norm == "ortho":
        matrix[:, np.isin(k, single_outputs)] /= math.sqrt(2)
    if norm != "none":
        matrix /= math.sqrt(2 * period)
    return np.asarray(matrix * (1 + lifter / 2 * np.sin(np.pi * (k + 1) / lifter)) if lifter else matrix)


def delta_table(width: int, order: int, edge: str) -> Array:
    """[results, order + 1, frames]: Savitzky-Golay weights on the latest frames, until the stream's start is past.

    "interp" gives the first results the derivative of the first full window. They must wait for it, so all do.
    """
    if width < 3 or width % 2 == 0 or not 0 < order < width:
        raise Refusal(f"a width of {width} has no order {order}", "Give an odd width from 3, and a lower order from 1.")
    if order > _MAX_ORDER:
        raise Refusal(f"a derivative of order {order} would be all rounding error", f"Give at most {_MAX_ORDER}.")
    half = width // 2
    ahead = width - 1 if edge == "interp" else half
    results, span = range(half if edge == "none" else 0, half + 1), half + 1 + ahead
    _require_size("the width", len(results), order + 1, span)
    offsets, table = np.arange(-half, half + 1), np.zeros((len(results), order + 1, span))
    table[:, 0, half] = 1
    for k in range(1, order + 1):
        weights = np.linalg.pinv(np.vander(offsets / half, k + 1))[0] * math.factorial(k) / half**k
        for row, frame in zip(table[:, k], results, strict=True):
            read = (max(frame, half) if edge == "interp" else frame) + offsets
            read = {"nearest": np.maximum(read, 0), "mirror": abs(read)}.get(edge, read)
            np.add.at(row, read[read >= 0] - frame + half, weights[read >= 0])
    return table


def pcen_smoothing(seconds: float, rate: float, hop: int) -> float:
    """The coefficient of a one-pole filter with this time constant."""
    if not min(seconds, rate, hop) > 0:
        raise Refusal("the time constant needs a positive rate and hop", "Give `rate` and `hop`, or `smoothing`.")
    return 2 / (1 + math.hypot(1, 2 * seconds * rate / hop))


def neighbour_table(length: int, count: int) -> Array:
    """[count, length]: the indices around each one, within the ends."""
    _require_size("the number of neighbours", count, length)
    return np.asarray(np.clip(np.arange(count)[:, None] - count // 2 + np.arange(length), 0, length - 1), np.int32)


def resampling_filter(up: int, down: int, taps: str | Array, beta: float, zeros: int) -> Array:
    """A low-pass filter at the rate times `up`: a sinc with `zeros` crossings on each side, under Kaiser's window."""
    if not isinstance(taps, str) and taps.ndim == 1 and taps.dtype.kind == "f":
        return taps.astype(np.float64) * up
    if not isinstance(taps, str) or taps != "kaiser":
        raise Refusal("the taps are no filter", 'Give one row of floats, or "kaiser".')
    if up == down:
        return np.ones(1)
    if not 0 <= beta <= 100:
        raise Refusal(f"beta is {beta:g}", "Give 0 to 100.")
    _require_size("the number of zeros", zeros, 2 * max(up, down))
    half = zeros * max(up, down)
    values = np.sinc(np.arange(-half, half + 1) / max(up, down)) * np.kaiser(2 * half + 1, beta)
    return np.asarray(values * up / values.sum())


def polyphase_table(taps: Array, up: int, down: int, first: int) -> Array:
    """[inputs, up]: how much of each input is in each of `up` outputs. Tap `first` joins the first of both."""
    inputs = ((up - 1) * down + first) // up + 1
    _require_size("the filter's length", inputs, up)
    tap = first + down * np.arange(up) - up * np.arange(inputs)[:, None]
    return np.where((tap >= 0) & (tap < len(taps)), taps.take(tap, mode="clip"), 0)


def sum_threshold(threshold: float, count: int, scale: float, zero_point: int) -> Array:
    """The largest sum of `count` quantized scores whose mean is not above the threshold."""
    if not (math.isfinite(threshold) and 0 < scale < math.inf):
        raise Refusal("the threshold or the scale is out of range", "Give finite numbers, and a positive scale.")
    written = Fraction(str(np.float32(threshold)))  # 0.7, and not the float just below it
    most = math.floor(count * (written / Fraction(scale) + zero_point))
    return np.asarray(min(max(most, -(1 << 62)), 1 << 62), np.int64)


def _require_size(what: str, *sizes: int) -> None:
    if min(sizes) < 1:
        raise Refusal(f"{what} is {min(sizes)}", "Give at least 1.")
    limits.check_tensor(sizes, limits.MAX_GENERATED)


TABLES = (
    *(greatest_divisor, window_table, overlap_gains, mel_table, dct_table, delta_table, pcen_smoothing),
    *(neighbour_table, resampling_filter, polyphase_table, sum_threshold),
)
