"""ONNX's Fourier transforms, windows and mel filters. A last axis of 2 holds real and imaginary parts."""

import numpy as np

from frontends.layers import fourier, stft
from frontends.layers.fourier import Complex
from frontends.layers.tensors import axis_of, fixed
from frontends.onnx.element_types import carrier_of
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Array, Value

# The weights of cos(0 x), cos(x) and cos(2 x).
_WINDOWS = {"HannWindow": (0.5, -0.5), "HammingWindow": (25 / 46, -21 / 46), "BlackmanWindow": (0.42, -0.5, 0.08)}


def _parts(b: Builder, x: Value) -> list[Value]:
    require(x.rank > 1 and x.shape[-1] in (1, 2), f"the last axis of {list(x.shape)} is neither 1 nor 2")
    return [b.index(x, x.rank - 1, i) for i in range(1 if x.shape[-1] == 1 else 2)]


def _joined(b: Builder, parts: Complex | list[Value]) -> Value:
    return b.concat([b.unsqueeze(part, part.rank) for part in parts], parts[0].rank)


def _complex(b: Builder, parts: list[Value]) -> Complex:
    return parts[0], parts[1] if parts[1:] else b.zeros(parts[0].type)


def _size(node: OnnxNode, index: int, what: str) -> int:
    size = fixed(node.scalar(index, what), what)
    require(isinstance(size, int) and size > 0, f"{what} must be a positive integer")
    limits.check_tensor([size], limits.MAX_GENERATED)
    return size


def _forward(b: Builder, parts: list[Value], axis: int, one_sided: bool) -> Value:
    if one_sided and len(parts) == 1:
        return _joined(b, fourier.rfft(b, parts[0], axis))
    result = _joined(b, fourier.fft(b, _complex(b, parts), axis))
    return b.slice(result, axis, 0, result.shape[axis] // 2 + 1) if one_sided else result


@lowers("DFT")
def _dft(b: Builder, node: OnnxNode) -> Value:
    x, inverse, one_sided = node[0], node.get("inverse", 0), bool(node.get("onesided", 0))
    axis = node.axis(1) if node.opset < 20 else axis_of(node.scalar(2, "the axis") if node.optional(2) else -2, x.rank)
    require(axis < x.rank - 1, "the last axis holds the parts of a number, not a signal")
    given, to_real = fixed(x.shape[axis], "the length of a Fourier transform"), inverse and one_sided
    n = _size(node, 1, "the length") if node.optional(1) else 2 * (given - 1) if to_real else given
    parts = [fourier.with_length(b, part, axis, n // 2 + 1 if to_real else n) for part in _parts(b, x)]
    if not inverse:
        return _forward(b, parts, axis, one_sided)
    z = _complex(b, parts)
    return b.mul(_joined(b, [fourier.irfft(b, z, axis, n)] if to_real else fourier.fft(b, z, axis, True)), 1 / n)


@lowers("STFT")
def _stft(b: Builder, node: OnnxNode) -> Value:
    require(node[0].rank in (2, 3), f"the shape {list(node[0].shape)} is no batch of signals")
    parts, window = _parts(b, node[0]) if node[0].rank == 3 else [node[0]], node.optional(2)
    hop, length = _size(node, 1, "the frame step"), node[0].shape[1]
    require(not window or window.rank == 1, "the window is no vector")
    n = _size(node, 3, "the frame length") if node.optional(3) else window.shape[0] if window else length
    n = fixed(n, "the frame length")
    require(not window or window.shape == (n,), "the window is not as long as a frame")
    frames = [stft.frames(b, part, 1, n, hop) for part in parts]
    return _forward(b, [b.mul(x, window) for x in frames] if window else frames, 2, bool(node.get("onesided", 1)))


def _table(b: Builder, node: OnnxNode, array: Array) -> Value:
    return b.const(array, carrier_of(node.get("output_datatype", 1)))


@lowers(*_WINDOWS)
def _window(b: Builder, node: OnnxNode) -> Value:
    size = _size(node, 0, "the size")
    period = size if node.get("periodic", 1) else size - 1
    require(period, "a symmetric window has at least two elements")
    angles = 2 * np.pi / period * np.arange(size)
    weights: tuple[float, ...] = _WINDOWS[node.kind]
    if node.kind == "HammingWindow" and node.opset >= 29:
        weights = node.get("alpha", 0.54), -node.get("beta", 0.46)
    return _table(b, node, np.sum([weight * np.cos(i * angles) for i, weight in enumerate(weights)], 0))


@lowers("MelWeightMatrix")
def _mel_weights(b: Builder, node: OnnxNode) -> Value:
    """Triangles whose corners are rounded down to whole bins."""
    bands, n = _size(node, 0, "the number of bands"), _size(node, 1, "the transform's length")
    rate, edges = _size(node, 2, "the sample rate"), np.array([node.scalar(i, "an edge") for i in (3, 4)], float)
    require(0 <= edges[0] <= edges[1] and (n + 1) * edges[1] // rate <= n // 2, "the edges lie outside the spectrum")
    limits.check_tensor([n // 2 + 1, bands], limits.MAX_GENERATED)
    low, high = 2595 * np.log10(1 + edges / 700)
    mels = np.linspace(low, high, bands + 2, endpoint=False)
    corners = (n + 1) * (700 * (10 ** (mels / 2595) - 1)) // rate
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(n // 2 + 1)[:, None]
    fall = np.where(
        bins < peak, (peak - bins) / np.maximum(peak - left, 1), (bins - peak) / np.maximum(right - peak, 1)
    )
    return _table(b, node, np.maximum(1 - fall, 0))
