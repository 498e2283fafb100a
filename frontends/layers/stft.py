"""Framing, and the short-time Fourier transform with its inverse. Time is the signal's last axis."""

import numpy as np

from frontends.layers import fourier
from frontends.layers.fourier import Complex
from frontends.layers.tensors import arange
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Length
from midlevel_tosa.errors import require
from midlevel_tosa.ir import I32, Array, Value
from midlevel_tosa.overlap_add import overlap_add


def frames(b: Builder, x: Value, axis: int, size: int, hop: int) -> Value:
    """The axis becomes [frame, element]. An unfinished last frame is dropped."""
    require(size > 0 and hop > 0, "a frame's length and step are positive")
    limits.check_tensor([size], limits.MAX_GENERATED)
    count = (x.shape[axis] - size) // hop + 1
    require(isinstance(count, Length) or count > 0, f"a frame of {size} does not fit in {x.shape[axis]} samples")
    return b.op("take", x, b.add(b.unsqueeze(arange(b, 0, count * hop, hop, I32), 1), np.arange(size)), axis=axis)


def stft(b: Builder, x: Value, window: Array, hop: int) -> Complex:
    """[..., frame, frequency], by transforms as long as the window."""
    return fourier.rfft(b, b.mul(frames(b, x, x.rank - 1, len(window), hop), window), x.rank)


def inverse_stft(b: Builder, z: Complex, window: Array, hop: int) -> Value:
    """The overlap-add of the frames' inverse transforms, each times the window."""
    size, last = len(window), z[0].rank - 1
    require(last > 0 and hop > 0, "it takes frames, and a positive step")
    return overlap_add(b, b.mul(fourier.samples(b, z, last, size), window), last - 1, hop)


def synthesis_window(window: Array, hop: int) -> Array:
    """The window that undoes this one where all frames overlap."""
    phases = np.arange(len(window)) % hop
    energy = np.bincount(phases, window.astype(np.float64) ** 2)[phases]
    return np.asarray(window / np.where(energy, energy, 1))
