"""The support vector machines of ai.onnx.ml: a kernel against each support vector, and then a dense layer."""

from itertools import accumulate, combinations, pairwise

import numpy as np

from frontends.layers import activations
from frontends.layers.matmul import dense
from frontends.layers.tensors import reduce
from frontends.onnx.classical import TRANSFORMS, class_labels, matrix, samples, transformed
from frontends.onnx.node import ML, OnnxNode, lowers
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I64, Value


def _kernels(b: Builder, node: OnnxNode, count: int) -> Value:
    """[samples, count]. A model without support vectors is linear in the features themselves."""
    x, kind = samples(b, node[0]), node.one_of("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    parameters, numbers = node.get("kernel_params", None) or [0.0] * 3, node.get("support_vectors", [])
    require(len(parameters) == 3, "it takes three kernel_params")
    if not count:
        return x
    (gamma, offset, degree), vectors = parameters, matrix(b, numbers, count, x)
    if kind == "RBF":
        apart = b.sub(b.unsqueeze(x, 1), vectors)
        return b.op("exp", b.mul(reduce(b, "reduce_sum", b.mul(apart, apart), [2], keep=False), -gamma))
    products = dense(b, x, vectors)
    if kind == "LINEAR":
        return products
    scaled = activations.affine(b, products, gamma, offset)
    return activations.power(b, scaled, b.const(degree, F32)) if kind == "POLY" else activations.tanh(b, scaled)


@lowers(ML + "SVMRegressor")
def _regressor(b: Builder, node: OnnxNode) -> Value:
    node.one_of("post_transform", "NONE")
    x = _kernels(b, node, node.get("n_supports", 0))
    score = dense(b, x, matrix(b, node.need("coefficients"), 1, x), b.const(node.need("rho"), F32))
    if node.get("one_class", 0):
        return b.pointwise("select", b.pointwise("greater", score, 0), b.const(1, F32), -1)
    return score


@lowers(ML + "SVMClassifier")
def _classifier(b: Builder, node: OnnxNode) -> list[Value]:
    """Each pair of classes has a score, whose sign gives one of the two a vote."""
    if node.get("prob_a", []) + node.get("prob_b", []):
        raise Refusal("probabilities from pairs of classes are not supported", "Train it with probability=False.")
    labels, counts, rho = class_labels(node), node.get("vectors_per_class", []), node.need("rho")
    if not any(counts):
        raise Refusal("it has no support vectors", "Export the model as a LinearClassifier.")
    classes, coefficients = len(labels), np.array(node.need("coefficients"))
    require(classes == len(counts) > 1 and min(counts) >= 0, "vectors_per_class does not fit the labels")
    require(len(rho) == classes * (classes - 1) // 2, "it takes one rho for each pair of classes")
    require(coefficients.size == (classes - 1) * sum(counts), "the coefficients do not fit the support vectors")
    limits.check_tensor([len(rho), max(sum(counts), classes)], limits.MAX_GENERATED)
    own, rows = [slice(*ends) for ends in pairwise([0, *accumulate(counts)])], coefficients.reshape(classes - 1, -1)
    weights, swings = np.zeros((len(rho), sum(counts))), np.zeros((classes, len(rho)))
    for pair, (i, j) in enumerate(combinations(range(classes), 2)):
        weights[pair, own[i]], weights[pair, own[j]] = rows[j - 1, own[i]], rows[i, own[j]]
        swings[i, pair], swings[j, pair] = 1, -1
    scores = dense(b, _kernels(b, node, sum(counts)), b.const(weights, F32), b.const(rho, F32))
    # With no positive score, class j beats the j classes before it. Each positive one moves a vote.
    wins = b.cast(b.pointwise("greater", scores, 0), F32)
    votes = dense(b, wins, b.const(swings, F32), b.const(np.arange(classes), F32))
    label = b.op("take", b.const(labels, I64), b.op("argmax", votes, axis=1), axis=0)
    if classes > 2:
        return [label, transformed(b, scores, node.one_of("post_transform", *TRANSFORMS))]
    node.one_of("post_transform", "NONE")
    return [label, b.concat([b.op("negate", scores), scores], 1)]
