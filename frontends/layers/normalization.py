"""Normalisation. Parameters come shaped to broadcast against the data."""

from collections.abc import Sequence

from frontends.layers.tensors import reduce
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Value


def scale_and_shift(b: Builder, x: Value, scale: Value | None, shift: Value | None) -> Value:
    x = b.mul(x, scale) if scale else x
    return b.add(x, shift) if shift else x


def batch_norm(
    b: Builder, x: Value, mean: Value, variance: Value, scale: Value | None, shift: Value | None, epsilon: float
) -> Value:
    """One product and one sum, once the constants have folded."""
    factor = scale_and_shift(b, b.op("rsqrt", b.add(variance, epsilon)), scale, None)
    return b.add(b.mul(x, factor), b.sub(shift or 0, b.mul(mean, factor)))


def inverse_rms(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return b.op("rsqrt", b.add(reduce(b, "reduce_mean", b.mul(x, x), axes), epsilon))


def standardize(b: Builder, x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` with mean 0 and variance 1 over `axes`; then the mean, and the inverse of the standard deviation."""
    mean = reduce(b, "reduce_mean", x, axes)
    centred = b.sub(x, mean)
    factor = inverse_rms(b, centred, axes, epsilon)
    return b.mul(centred, factor), mean, factor


def standardize_groups(b: Builder, x: Value, channel_axis: int, groups: int, epsilon: float) -> Value:
    """Standardizes each group of channels, over every axis but the first."""
    require(groups > 0 and x.shape[channel_axis] % groups == 0, f"the channels do not form {groups} groups")
    grouped = b.reshape(x, (*x.shape[:channel_axis], groups, -1, *x.shape[channel_axis + 1 :]))
    axes = [axis for axis in range(1, grouped.rank) if axis != channel_axis]
    return b.reshape(standardize(b, grouped, axes, epsilon)[0], x.shape)
