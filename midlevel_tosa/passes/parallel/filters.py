"""Builds the causal filters that the other modules here recognise."""

import numpy as np

from midlevel_tosa import regions
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Array, TensorType, Value

# A tail of taps that holds less than this share of a kernel's norm is the noise of a float32 transform.
_NOISE = 1e-6


def running(b: Builder, x: Value, axis: int, decay: Array | float = 1) -> Value:
    """h[t] = decay * h[t - 1] + x[t]. `decay` broadcasts to one element."""
    x = b.move_axis(x, axis, 0)

    def body(inner: Builder, values: list[Value]) -> list[Value]:
        return [inner.add(inner.mul(values[0], decay), values[1])] * 2

    return b.move_axis(regions.scan(b, [b.zeros(TensorType(F32, x.shape[1:]))], [x], body, x.shape[0])[1], 0, axis)


def trimmed(kernel: Array) -> Array:
    """Without the last taps, on axis 0, that are zero in every channel."""
    tails = np.sqrt(np.cumsum(kernel[::-1].astype(np.float64) ** 2, 0))[::-1]
    return kernel[: max(1, int((tails > _NOISE * tails[0]).reshape(len(kernel), -1).any(1).sum()))]


def convolved(b: Builder, x: Value, axis: int, kernel: Array) -> Value:
    """y[t] = the sum of kernel[k] * x[t - k]. The kernel has its taps first, and then broadcasts to one element."""
    x = b.move_axis(x, axis, 0)
    taps = np.broadcast_to(kernel[::-1], (len(kernel), *x.type.with_dim(0, 1).static_shape[1:]))
    weights = b.const(taps.reshape(len(kernel), 1, -1, 1), F32)
    image, bias = b.reshape(x, (1, x.shape[0], 1, weights.shape[2])), b.const(np.zeros(taps[0].size), F32)
    y = b.op("depthwise_conv2d", image, weights, bias, pad=(len(kernel) - 1, 0, 0, 0))
    return b.move_axis(b.reshape(y, x.shape), 0, axis)
