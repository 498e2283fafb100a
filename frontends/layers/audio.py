"""Constant tables for audio front ends."""

import numpy as np

from midlevel_tosa import limits
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Array

COSINE_WINDOWS = {"hann": (0.5, -0.5), "hamming": (0.54, -0.46), "blackman": (0.42, -0.5, 0.08)}


def cosine_window(kind: str, size: int) -> Array:
    """The periodic form, whose overlapping copies add up to a constant."""
    require(size > 0, "a window has at least one element")
    limits.check_tensor([size], limits.MAX_GENERATED)
    angles = 2 * np.pi / size * np.arange(size)
    return np.asarray(np.sum([weight * np.cos(i * angles) for i, weight in enumerate(COSINE_WINDOWS[kind])], 0))


def mel_matrix_in_mels(bands: int, bins: int, rate: float, low: float, high: float) -> Array:
    """[bins, bands]: as `mel_matrix`, but the triangles are straight on the mel scale, as TensorFlow's are."""
    require(bands > 0 and bins > 0 and 0 <= low < high, f"{low:g} to {high:g} Hz cannot hold {bands} bands")
    limits.check_tensor([bins, bands], limits.MAX_GENERATED)
    corners, gap = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, retstep=True)
    mels = np.log1p(np.linspace(0, rate / 2, bins) / 700)[:, None]
    return np.asarray(np.maximum(1 - abs(mels - corners[1:-1]) / gap, 0))


def mel_matrix(bands: int, length: int, rate: float, low: float, high: float) -> Array:
    """[length // 2 + 1, bands]: triangles of height 1, straight in hertz, evenly spaced on the HTK mel scale."""
    require(bands > 0 and length > 0, "the number of bands and the transform's length must be positive")
    require(0 <= low < high <= rate / 2, f"{low:g} to {high:g} Hz is no band between 0 and half of {rate:g} Hz")
    limits.check_tensor([length // 2 + 1, bands], limits.MAX_GENERATED)
    return triangles(htk_corners(bands, low, high), length, rate)


def htk_corners(bands: int, low: float, high: float) -> Array:
    """In hertz, evenly spaced on the HTK mel scale."""
    return np.geomspace(700 + low, 700 + high, bands + 2) - 700


def triangles(corners: Array, length: int, rate: float) -> Array:
    """[length // 2 + 1, bands]: each rises from one corner to 1 at the next, and ends at the one after."""
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.arange(length // 2 + 1)[:, None] * (rate / length)
    return np.asarray(np.maximum(np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)), 0))
