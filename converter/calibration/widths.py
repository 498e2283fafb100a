"""Chooses for `--quantize auto` which layers read 8 bits."""

from collections.abc import Callable

import numpy as np

from converter.calibration.ranges_file import Outcome
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.quantization.statistics import Layer, Ranges, Statistics, Survey
from midlevel_tosa.quantization.storage import Storage
from midlevel_tosa.quantization.weights import noise

_SINGLE_TRIALS = 4
_MARGIN = 3.0  # dB; the weights were rounded to suit this very data


def narrowest(
    survey: Survey, statistics: Statistics, least_snr: float, measure: Callable[[dict[str, int], int], Outcome]
) -> Outcome:
    """Each trial runs the integer code. If 16 bits everywhere leave no margin, that is the outcome."""

    def trial(narrow: list[Layer], default: int = 16) -> Outcome:
        return measure({layer.key: 8 if layer in narrow else 16 for layer in survey.layers}, default)

    def meets(outcome: Outcome) -> bool:
        return min(outcome.snr.values(), default=np.inf) >= least_snr + _MARGIN

    if meets(best := trial(survey.layers, 8)) or not meets(best := trial([])):
        return best
    order = _least_harm_first(survey, statistics)
    good, bad = 0, len(order) + 1
    while bad - good > 1:
        middle = (good + bad) // 2
        if meets(outcome := trial(order[:middle])):
            good, best = middle, outcome
        else:
            bad = middle
    # The order knows nothing of what follows a layer, so some of the dearest that are left get a trial of their own.
    narrow = order[:good]
    for layer in sorted(order[bad:], key=_macs, reverse=True)[:_SINGLE_TRIALS]:
        if meets(outcome := trial([*narrow, layer])):
            narrow, best = [*narrow, layer], outcome
    return best


def _macs(layer: Layer) -> int:
    return sum(at(op_macs(op), 0) for op in layer.ops)


def _least_harm_first(survey: Survey, statistics: Statistics) -> list[Layer]:
    """By the noise that 8 bits add to a layer's own results, as a share of those, for each multiply-add."""
    ranges = Ranges(survey, statistics)
    wishes = Storage(survey, ranges, {}, 8).wishes

    def harm(layer: Layer) -> float:
        weights, moments = layer.weights, ranges.moments(layer)
        signal = (np.square(weights).sum(1).reshape(moments.rms.shape) * np.square(moments.rms)).sum()
        return noise(weights, moments, [wishes[layer].best.scale])[0] / (float(signal) or 1) / _macs(layer)

    return sorted(survey.layers, key=harm)
