"""Rounds a layer's weights to int8, so that its results on the calibration data change least.

Equalising. A row's weights share one step, which its largest sets. But a layer computes the same if an input channel
is made coarser and its weights larger. That evens out the columns, and a 16-bit input has bits to spare for it.

Error feedback. Inputs are correlated, so what rounding takes from one weight can be given to those not yet rounded.
With two inputs that are always equal, weights of 0.4 and 0.4 become 0 and 1, not 0 and 0. The bias goes last, as the
weight of an input that is always 1, and takes up the mean error.
"""

from dataclasses import dataclass

import numpy as np

from midlevel_tosa.ir import I8, Array
from midlevel_tosa.quantization.statistics import Moments

_TOP = 127
_MOST_BIAS = 1 << 29  # in steps of the sum
_WORTH_EQUALISING = 0.8  # it takes a multiplier for each channel, so it has to leave less than this of the error
_DAMPING = 0.02  # the correlations are trusted this much less, or far less if they come from few rows


@dataclass(frozen=True, eq=False)
class Rounded:
    weights: Array
    scale: Array
    """Of the sums, for each output channel."""
    bias_change: Array


def noise(weights: Array, moments: Moments, scales: list[Array]) -> list[float]:
    """For each choice of the input's scales: the squared error of the results, from rounding both factors."""
    groups, _, taps, channels = weights.shape
    peaks, squares = np.abs(weights).max(2).astype(np.float64), np.square(weights, dtype=np.float64).sum((1, 2))
    power = np.square(moments.rms, dtype=np.float64).reshape(groups, taps, channels).sum(1)

    def error(scale: Array) -> float:
        scale = np.broadcast_to(scale, groups * channels).reshape(groups, channels)
        steps = (peaks * scale[:, None]).max(2) / _TOP
        return float(np.square(steps).sum(1) @ (power / scale**2).sum(1) + (squares * scale**2).sum()) / 12

    return list(map(error, scales))


def column_sizes(weights: Array) -> Array:
    """The root mean square of each input channel's weights."""
    return np.asarray(np.sqrt(np.square(weights, dtype=np.float64).mean((1, 2))).ravel())


def equalised(weights: Array, moments: Moments, finest: Array, uniform: float) -> Array:
    """The best scale for each input channel that is no finer than `finest`, or else the `uniform` one."""
    groups, _, taps, channels = weights.shape
    levels = np.sqrt(np.square(moments.rms, dtype=np.float64).reshape(groups, taps, channels).mean(1)).ravel()
    columns, levels = (np.maximum(x, x.max() / 256 or 1) for x in (column_sizes(weights), levels))
    choices = [finest]
    for share in (0, 0.25, 0.5):  # how far a loud channel's weights are favoured
        shape = levels**share / columns ** (1 - share)
        most = (finest / shape).max()
        choices += [np.maximum(finest, shape * most / 2**halvings) for halvings in range(8)]
    plain, *errors = noise(weights, moments, [np.array(uniform), *choices])
    return choices[int(np.argmin(errors))] if min(errors) < _WORTH_EQUALISING * plain else np.array(uniform)


def row_steps(weights: Array, least: Array | float = 0) -> Array:
    """For weights with their rows on the last axis. A row of zeros takes a step like the others'."""
    steps = np.maximum(np.abs(weights).max(-1) / _TOP, least)
    return np.asarray(np.where(steps > 0, steps, steps.max() or 1))


def rounded(weights: Array, largest_bias: Array, moments: Moments, scale: Array, unit: float) -> Rounded:
    """The input's channels have `scale` times a number that is about `unit`. The result's scale lacks that number."""
    groups, outputs, taps, channels = weights.shape
    columns = np.tile(np.broadcast_to(scale, groups * channels).reshape(groups, channels), taps)
    exact = weights.reshape(groups, outputs, -1) * columns[:, None]
    steps = row_steps(exact, largest_bias.reshape(groups, outputs) / unit / _MOST_BIAS)[..., None]
    exact, mean, has_bias = exact / steps, moments.mean / columns, bool(largest_bias.any())
    trust = 1 - max(_DAMPING, taps * channels / (taps * channels + moments.rows))
    if moments.correlation is None:
        whole = np.rint(exact)
    else:
        rms = moments.rms / columns
        products = np.zeros((groups, taps * channels, taps * channels))
        products[:, *np.triu_indices(taps * channels, 1)] = moments.correlation
        products = trust * (products + products.swapaxes(1, 2)) * rms[:, :, None] * rms[:, None, :]
        # Other data may wake an input that was silent in this.
        spread = np.square(rms) + np.square(rms).mean(1, keepdims=True) / 1e4 + unit**2 / 12
        if has_bias:
            products -= trust**2 * mean[:, :, None] * mean[:, None, :]
            spread -= np.square(trust * mean)
        products[:, np.arange(taps * channels), np.arange(taps * channels)] = spread
        whole = _with_feedback(exact, products)
    change = trust * ((exact - whole) * steps * mean[:, None]).sum(2) * has_bias
    return Rounded(whole.astype(I8).reshape(weights.shape), steps.ravel(), change.ravel())


def _with_feedback(weights: Array, covariance: Array) -> Array:
    """[groups, outputs, inputs] and [groups, inputs, inputs]. The loudest inputs go first, while others can help."""
    order = np.argsort(-np.diagonal(covariance, axis1=1, axis2=2), axis=1, kind="stable")
    covariance = np.take_along_axis(np.take_along_axis(covariance, order[:, :, None], 1), order[:, None], 2)
    wanted = np.take_along_axis(weights.swapaxes(1, 2), order[:, :, None], 1)
    # With covariance = U U' for an upper triangular U, column i of U has the share of each earlier error that i repays.
    upper = np.linalg.cholesky(covariance[:, ::-1, ::-1])[:, ::-1, ::-1]
    shares = np.ascontiguousarray((upper / np.diagonal(upper, axis1=1, axis2=2)[:, None]).swapaxes(1, 2))
    whole, errors = np.zeros_like(wanted), np.zeros_like(wanted)
    for i in range(wanted.shape[1]):
        owed = (shares[:, i : i + 1, :i] @ errors[:, :i])[:, 0]
        whole[:, i] = np.clip(np.rint(wanted[:, i] + owed), -_TOP, _TOP)
        errors[:, i] = wanted[:, i] - whole[:, i]
    return np.take_along_axis(whole, np.argsort(order, axis=1)[:, :, None], 1).swapaxes(1, 2)
