"""Scores an output against labels, or against another output."""

from collections.abc import Sequence

import numpy as np

from converter.options import UsageError
from converter.zoo.manifest import Metric
from midlevel_tosa.ir import Array

MOST_DECIBELS = 300.0  # stands for equal signals, since JSON has no infinity


def score(metric: Metric, outputs: Sequence[Array], truths: Sequence[Array]) -> float:
    """Each sequence has one array for each sample."""
    pairs = list(zip(outputs, truths, strict=True))
    if metric == "top-1":
        return float(np.concatenate([_hits(output, np.asarray(truth)) for output, truth in pairs]).mean())
    for output, truth in pairs:
        if output.squeeze().shape != truth.squeeze().shape:
            raise UsageError(f"A label has the shape {list(truth.shape)}, and the output {list(output.shape)}.")
    ours, theirs = (np.concatenate([x.ravel() for x in side]).astype(np.float64) for side in (outputs, truths))
    if metric == "max-error":
        return float(np.abs(ours - theirs).max())
    signal, noise = np.square(theirs).sum(), np.square(ours - theirs).sum()
    if not (signal and noise):
        return -MOST_DECIBELS if noise else MOST_DECIBELS
    return float(np.clip(10 * np.log10(signal / noise), -MOST_DECIBELS, MOST_DECIBELS))


def classes(output: Array) -> Array:
    """The classes lie along the last axis that is longer than 1. A wide integer output is itself the class."""
    if _is_index(output):
        return output.ravel()
    if output.size == 1:
        raise UsageError("top-1 needs an output with a score for each class, and this has one value. Use max-error.")
    return np.asarray(output.squeeze().argmax(-1)).ravel()


def loss(metric: Metric, value: float, standard: float) -> float:
    """How much worse `value` is than `standard`, without the rounding noise of a subtraction."""
    return round(value - standard if metric == "max-error" else standard - value, 12)


def show(metric: Metric, value: float) -> str:
    return {"top-1": f"{value:.2%}", "snr": f"{value:.1f} dB", "max-error": f"{value:.3g}"}[metric]


def _is_index(output: Array) -> bool:
    return output.dtype.kind != "f"


def _hits(output: Array, label: Array) -> Array:
    answers = classes(output)
    if not _is_index(output):
        width = output.squeeze().shape[-1]
        if label.size == output.size:  # one-hot
            label = label.squeeze().argmax(-1)
        if wrong := [value for value in label.ravel().tolist() if value != int(value) or not 0 <= value < width]:
            raise UsageError(f"The label {wrong[0]:g} is not one of the output's classes, 0 to {width - 1}.")
    if label.size not in (1, answers.size):
        raise UsageError(f"A sample has {label.size} labels, and the model gives {answers.size} answers for it.")
    return np.asarray(answers[-label.size :] == label.ravel())
