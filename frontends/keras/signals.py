"""Keras's spectrogram layers and signal operators. Where its backends differ, they compute what TensorFlow does."""

from typing import Any

import numpy as np

from frontends.keras.functions import Function, known, operands
from frontends.keras.layer import Call, lowers
from frontends.keras.windows import filters
from frontends.layers import activations, audio, convolution, fourier, padding, stft, transcendental
from frontends.layers.convolution import Geometry
from frontends.layers.fourier import Complex
from frontends.layers.matmul import dense
from frontends.layers.tensors import fixed, python_slice, reduce, split_evenly
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, Array, Value

_EPSILON = 1e-7


@lowers("STFTSpectrogram", mask="ends")
def _spectrogram(b: Builder, call: Call) -> Value:
    """A convolution of each channel. The window is part of its kernels, which may have been trained."""
    call.ignore("fft_length", "window", "periodic", "scaling")
    mode, size = call.one_of("mode", "log", "magnitude", "psd", "real", "imag", "angle", "stft"), call["frame_length"]
    require(call.x.rank == 3, f"the shape {list(call.x.shape)} is no batch of signals")
    x = call.real if call.channels_first else convolution.channels_first(b, call.real)
    (batch, channels, length), geometry = x.shape, Geometry.of([size], [call.get("frame_step", size // 2)], [1])
    if call.one_of("padding", "valid", "same") == "same":
        geometry = geometry.same([length])
    kernel = np.concatenate([call.array() for _ in range(1 if mode in ("real", "imag") else 2)], -1)
    require(kernel.shape[:-1] == (size, 1), "the kernel has the wrong size")
    y = convolution.convolve(b, b.reshape(x, (batch * channels, length, 1)), filters(b, kernel), None, geometry)
    if mode not in ("real", "imag", "stft"):
        y = _measured(b, mode, *split_evenly(b, y, 2, 2))
    y = b.reshape(y, (batch, channels, *y.shape[1:]))
    if call.get("expand_dims", False):
        return y if call.channels_first else b.move_axis(y, 1, 3)
    y = b.reshape(b.move_axis(y, 1, 2), (batch, y.shape[2], channels * y.shape[3]))
    return convolution.channels_first(b, y) if call.channels_first else y


def _measured(b: Builder, mode: str, real: Value, imaginary: Value) -> Value:
    if mode == "angle":
        return transcendental.atan2(b, imaginary, real)
    power = b.add(b.mul(real, real), b.mul(imaginary, imaginary))
    if mode == "psd":  # the inner frequencies also stand for their mirror images
        return b.mul(power, np.pad(np.full(fixed(power.shape[2], "a spectrum") - 2, 2), 1, constant_values=1))
    magnitude = b.op("sqrt", b.pointwise("maximum", power, _EPSILON))
    return magnitude if mode == "magnitude" else b.op("log", magnitude)


@lowers("MelSpectrogram", mask="ends")
def _mel_spectrogram(b: Builder, call: Call) -> Value:
    size, rate = call["fft_length"], call["sampling_rate"]
    z = _stft(b, call.real, call.get("sequence_length", size), call["sequence_stride"], size, call["window"])
    edges = call["min_freq"], call.get("max_freq", rate // 2)
    weights = audio.mel_matrix_in_mels(call["num_mel_bins"], size // 2 + 1, rate, *edges)
    y = dense(b, activations.power(b, fourier.magnitude(b, z), b.const(call["mag_exp"], F32)), b.const(weights.T, F32))
    least, reference, depth = call["min_power"], abs(call["ref_power"]), call["top_db"]
    if call["power_to_db"]:
        y = b.mul(b.op("log", b.pointwise("maximum", y, least)), 10 / np.log(10))
        y = b.sub(y, 10 * np.log10(max(reference, least)))
        y = b.pointwise("maximum", y, b.sub(reduce(b, "reduce_max", y, range(y.rank)), depth))
    return b.move_axis(y, y.rank - 1, y.rank - 2)


def _window(window: Any, length: int, size: int) -> Array:
    """In the middle of `size` zeros. With no window, all of them count."""
    require(0 < length <= size, "the window is longer than the transform")
    limits.check_tensor([size], limits.MAX_GENERATED)
    if window is None:
        return np.ones(size)
    if isinstance(window, str):
        require(window in ("hann", "hamming"), f"there is no window {window!r}")
        # TensorFlow's window of an odd length is symmetric, even if a periodic one is asked for.
        window = np.resize(audio.cosine_window(window, length - length % 2), length) if length > 1 else [1]
    array, before = np.asarray(known(window), np.float64), (size - length) // 2
    require(array.shape == (length,), "the window is not as long as a frame")
    return np.pad(array, (before, size - length - before))


def _stft(
    b: Builder,
    x: Value,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = None,
    center: bool = True,
) -> Complex:
    if center:
        x = padding.pad(b, x, [*[(0, 0)] * (x.rank - 1), (fft_length // 2, fft_length // 2)], "reflect")
    return stft.stft(b, x, _window(window, sequence_length, fft_length), sequence_stride)


def _istft(
    b: Builder,
    x: list[Any],
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = None,
    center: bool = True,
) -> Value:
    weights, margin = _window(window, sequence_length, fft_length), fft_length // 2 if center else 0
    weights = weights if window is None else stft.synthesis_window(weights, sequence_stride)
    y = stft.inverse_stft(b, _complex(b, x), weights, sequence_stride)
    return python_slice(b, y, y.rank - 1, margin, (-margin or None) if length is None else margin + length)


def _complex(b: Builder, parts: list[Any]) -> Complex:
    real, imaginary = operands(b, *parts)
    return real, imaginary


def _rfft(b: Builder, x: Value, fft_length: int | None = None) -> Complex:
    return fourier.rfft(b, fourier.with_length(b, x, x.rank - 1, fft_length) if fft_length else x, x.rank - 1)


def _irfft(b: Builder, x: list[Any], fft_length: int | None = None) -> Value:
    z = _complex(b, x)
    return fourier.samples(b, z, z[0].rank - 1, fft_length or 2 * fixed(z[0].shape[-1], "a spectrum") - 2)


def _ifft2(b: Builder, x: list[Any]) -> list[Value]:
    z = fourier.fft2d(b, _complex(b, x), inverse=True)
    return [b.mul(part, 1 / fixed(part.shape[-1] * part.shape[-2], "a spectrum")) for part in z]


def _extract_sequences(b: Builder, x: Value, sequence_length: int, sequence_stride: int) -> Value:
    return stft.frames(b, x, x.rank - 1, sequence_length, sequence_stride)


FUNCTIONS: dict[str, Function] = {
    "extract_sequences": _extract_sequences,
    "fft": lambda b, x: fourier.fft(b, _complex(b, x), _complex(b, x)[0].rank - 1),
    "fft2": lambda b, x: fourier.fft2d(b, _complex(b, x)),
    "ifft2": _ifft2,
    "rfft": _rfft,
    "irfft": _irfft,
    "stft": _stft,
    "istft": _istft,
}
