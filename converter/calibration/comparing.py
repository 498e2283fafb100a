"""Holds an integer program against the float one that it was made from."""

from collections.abc import Sequence

import numpy as np

from converter.calibration.running import Recording
from midlevel_tosa.ir import F32, Array
from reactive.lus import StepPort

_MOST_SNR = 200.0  # stands for no error at all


def snr_db(signal: float, noise: float) -> float:
    """From the sums of their squares."""
    return float(np.clip(10 * np.log10(max(signal, 1e-300) / noise), -_MOST_SNR, _MOST_SNR)) if noise else _MOST_SNR


def as_given(ports: Sequence[StepPort], streams: list[Recording]) -> list[Recording]:
    """Float data, for the integer program's ports."""

    def rounded(port: StepPort, x: Array) -> Array:
        if x.dtype != F32 or port.port.scale is None:
            return x
        limits, steps = np.iinfo(port.type.dtype), np.rint(x / port.port.scale) + port.port.zero_point
        return np.asarray(np.clip(steps, limits.min, limits.max), limits.dtype)

    return [list(map(rounded, ports, stream)) for stream in streams]


def output_snr(port: StepPort, given: Array, expected: Array) -> float | None:
    """Both are NaN where the output was absent. None if it always was."""
    if not (known := np.isfinite(expected) & np.isfinite(given)).any():
        return None
    real = (given[known].astype(np.float64) - (port.port.zero_point or 0)) * (port.port.scale or 1)
    signal = expected[known].astype(np.float64)
    return round(snr_db(np.square(signal).sum(), np.square(real - signal).sum()), 2)
