"""The linear models and preprocessing of ai.onnx.ml, which scikit-learn's exporter writes.

ONNX says little about their corners. There they follow onnxruntime, with a warning where other runtimes differ.
"""

import math

import numpy as np

from frontends.layers import activations, indexing
from frontends.layers.matmul import dense
from frontends.layers.tensors import along, convert, fixed
from frontends.onnx.node import ML, OnnxNode, lowers
from frontends.onnx.tracking import TrackingBuilder
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I64, Value

TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
_NEGLIGIBLE = 1e-7  # SOFTMAX_ZERO takes a smaller score for zero


def _warn(b: Builder, text: str) -> None:
    assert isinstance(b, TrackingBuilder)
    b.facts.warnings.append(f"In {b.location}, {text}, as in onnxruntime. Other runtimes give other values.")


def samples(b: Builder, x: Value) -> Value:
    """As float32 [samples, features]."""
    require(x.rank in (1, 2), f"it takes one sample or a batch of them, not the shape {list(x.shape)}")
    return b.with_rank(convert(b, x, F32), 2)


def matrix(b: Builder, numbers: list[float], rows: int, x: Value) -> Value:
    fits = rows > 0 and len(numbers) == rows * fixed(x.shape[1], "the number of features")
    require(fits, f"{len(numbers)} coefficients do not make {rows} rows for {x.shape[1]} features")
    return b.const(np.reshape(numbers, (rows, -1)), F32)


def _probit(b: Builder, p: Value) -> Value:
    """With Winitzki's approximation of the inverse of erf, which is the one that the runtimes use."""
    a, x = 0.147, activations.affine(b, p, 2, -1)
    log = b.op("log", b.mul(b.sub(1, x), b.add(x, 1)))
    middle = activations.affine(b, log, 0.5, 2 / (math.pi * a))
    square = b.sub(b.op("sqrt", b.sub(b.mul(middle, middle), b.mul(log, 1 / a))), middle)
    size = b.op("sqrt", activations.relu(b, square))
    return b.mul(b.mul(size, activations.sign(b, x)), math.sqrt(2))


def _softmax_zero(b: Builder, scores: Value) -> Value:
    """A score of zero gets no share."""
    peak = b.op("reduce_max", scores, axis=1)
    counts = b.pointwise("greater", b.op("abs", scores), _NEGLIGIBLE)
    powers = b.pointwise("select", counts, b.op("exp", b.sub(scores, peak)), 0)
    return b.op("div", powers, b.op("reduce_sum", powers, axis=1))


def transformed(b: Builder, scores: Value, transform: str) -> Value:
    if transform == "PROBIT":
        return _probit(b, scores)
    if transform == "NONE":
        return scores
    if scores.shape[1] == 1:
        _warn(b, f"post_transform={transform} has no effect on a single score")
        return scores
    if transform == "SOFTMAX_ZERO":
        return _softmax_zero(b, scores)
    return activations.sigmoid(b, scores) if transform == "LOGISTIC" else activations.softmax(b, scores)


def class_labels(node: OnnxNode) -> list[int]:
    """Strings that only leave the model have become positions by now."""
    if (strings := node.get("classlabels_strings", [])) and node.used[0]:
        raise Refusal("its labels are strings, and the model computes with them", "Train it with integer labels.")
    return list(node.get("classlabels_ints", None) or range(len(strings)))


@lowers(ML + "LinearRegressor")
def _linear_regressor(b: Builder, node: OnnxNode) -> Value:
    x, targets, intercepts = samples(b, node[0]), node.get("targets", 1), node.get("intercepts", [])
    require(len(intercepts) in (0, targets), f"there are {len(intercepts)} intercepts for {targets} targets")
    weights = matrix(b, node.need("coefficients"), targets, x)
    scores = dense(b, x, weights, b.const(intercepts, F32) if intercepts else None)
    return transformed(b, scores, node.one_of("post_transform", *TRANSFORMS))


@lowers(ML + "LinearClassifier")
def _linear_classifier(b: Builder, node: OnnxNode) -> list[Value | None]:
    node.without_effect("multi_class")  # it tells how the model was trained
    labels = class_labels(node)
    x, coefficients = samples(b, node[0]), node.need("coefficients")
    intercepts = node.get("intercepts", None)
    count = len(intercepts) if intercepts else len(coefficients) // max(fixed(x.shape[1], "the number of features"), 1)
    require(len(labels) == max(count, 2), f"there are {len(labels)} labels for {count} rows of coefficients")
    scores = dense(b, x, matrix(b, coefficients, count, x), b.const(intercepts, F32) if intercepts else None)
    transform = node.one_of("post_transform", *TRANSFORMS)
    best = b.op("argmax", scores, axis=1) if count > 1 else b.squeeze(b.pointwise("greater", scores, 0), 1)
    label = b.op("take", b.const(labels, I64), b.cast(best, I64), axis=0)
    if not any(node.used[1:]):
        return [label]
    return [label, transformed(b, scores, transform) if count > 1 else _both_classes(b, scores, transform)]


def _both_classes(b: Builder, score: Value, transform: str) -> Value:
    """From the second class's score alone."""
    if transform == "LOGISTIC":
        return activations.sigmoid(b, b.concat([b.op("negate", score), score], 1))
    if transform == "PROBIT":
        problem = "no runtime defines post_transform=PROBIT for two classes with one row of coefficients"
        raise Refusal(problem, "Give each class a row of coefficients.")
    unused = f", and post_transform={transform} has no effect" if transform != "NONE" else ""
    _warn(b, f"the one row of coefficients gives the two scores 1 - s and s{unused}")
    return b.concat([b.sub(1, score), score], 1)


def _per_feature(b: Builder, numbers: list[float], x: Value) -> Value:
    """One number for all features, or one for each."""
    fits = len(numbers) == 1 or (x.rank in (1, 2) and len(numbers) == x.shape[-1])
    require(fits, f"{len(numbers)} numbers do not fit the features of the shape {list(x.shape)}")
    return along(b, b.const(numbers, x.dtype), x.rank - 1, x.rank)


@lowers(ML + "Scaler")
def _scaler(b: Builder, node: OnnxNode) -> Value:
    x = convert(b, node[0], F32)
    return b.mul(b.sub(x, _per_feature(b, node.get("offset", [0]), x)), _per_feature(b, node.get("scale", [1]), x))


@lowers(ML + "Normalizer")
def _normalizer(b: Builder, node: OnnxNode) -> Value:
    """A row whose norm is zero stays as it is. MAX takes the largest value, not the largest magnitude."""
    x, kind = samples(b, node[0]), node.one_of("norm", "MAX", "L1", "L2")
    if kind == "MAX":
        norm = b.op("reduce_max", x, axis=1)
    else:
        norm = b.op("reduce_sum", b.op("abs", x) if kind == "L1" else b.mul(x, x), axis=1)
        norm = b.op("sqrt", norm) if kind == "L2" else norm
    return b.reshape(b.op("div", x, b.pointwise("select", b.pointwise("equal", norm, 0), 1, norm)), node[0].shape)


@lowers(ML + "Binarizer")
def _binarizer(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    return b.cast(b.pointwise("greater", convert(b, x, F32), node.get("threshold", 0.0)), x.dtype)


@lowers(ML + "Imputer")
def _imputer(b: Builder, node: OnnxNode) -> Value:
    x = node[0]
    own, other = ("float", "int64") if x.dtype == F32 else ("int64", "float")
    node.without_effect(f"replaced_value_{other}")
    values, missing = node.need(f"imputed_value_{own}s"), node.get(f"replaced_value_{own}", 0)
    is_missing = b.op("logical_not", b.op("equal", x, x)) if math.isnan(missing) else b.pointwise("equal", x, missing)
    return b.pointwise("select", is_missing, _per_feature(b, values, x), x)


@lowers(ML + "ArrayFeatureExtractor")
def _features(b: Builder, node: OnnxNode) -> Value:
    require(node[0].rank, "it cannot take a scalar")
    x = b.with_rank(node[0], 2)
    return indexing.take(b, x, b.reshape(node[1], (-1,)), x.rank - 1)
