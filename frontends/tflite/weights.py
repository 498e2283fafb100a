"""Integer weights in float models. They stay integers, and their scales are applied to each layer's sums."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from frontends.layers.tensors import along
from frontends.tflite.node import TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I8, Array, Value

Layer: TypeAlias = Callable[[Value, Value | None], Value]
"""Builds a layer from its weights and bias."""

NOTE = (
    "The model has int8 weights in float layers. They stay int8, but the layers are computed in float. "
    "LiteRT may quantize their inputs on the fly, and then differs by that rounding."
)


def _scales(node: TfliteNode, index: int) -> Array:
    tensor = node.input(index)
    fits = tensor.scales.size == 1 or tensor.shape[tensor.quantized_axis :][:1] == (tensor.scales.size,)
    if not tensor.is_quantized or not fits or tensor.quantized_axis < 0 or not np.isfinite(tensor.scales).all():
        raise Refusal(f"the weights {tensor.name!r} have no valid scales", "Quantize the model again.")
    return tensor.scales


def dequantized(b: Builder, node: TfliteNode, index: int) -> Value:
    """An input's real values."""
    x, tensor = node[index], node.input(index)
    if x.dtype == F32:
        return x
    scales, zero_points = (
        along(b, b.const(vector, F32), tensor.quantized_axis if vector.size > 1 else 0, max(x.rank, 1))
        for vector in (_scales(node, index), tensor.zero_points)
    )
    return b.reshape(b.mul(b.sub(b.cast(x, F32), zero_points), scales), x.shape)


def stored(b: Builder, node: TfliteNode, index: int, axis: int) -> tuple[Value, Value | None]:
    """Weights as the file keeps them and, if they are integers, a scale for each channel along `axis`."""
    weights, tensor = node[index], node.input(index)
    if weights.dtype == F32:
        return weights, None
    if weights.dtype != I8 or tensor.zero_points.any():
        problem = f"the weights {tensor.name!r} of a float layer are not symmetric int8"
        raise Refusal(problem, "Quantize the model again with a current TensorFlow.")
    require(0 <= axis < weights.rank, f"the weights {list(weights.shape)} have too few axes")
    node.note(NOTE)
    scales = _scales(node, index)
    if scales.size > 1 and tensor.quantized_axis != axis:
        return dequantized(b, node, index), None
    return weights, b.const(np.resize(scales, tensor.shape[axis]))


def apply(b: Builder, layer: Layer, weights: Value, scales: Value | None, bias: Value | None) -> Value:
    """The layer's channels are last."""
    if scales is None:
        return layer(weights, bias)
    result = b.mul(layer(weights, None), scales)
    return b.add(result, bias) if bias else result


def bias_of(b: Builder, node: TfliteNode, index: int) -> Value | None:
    bias = node.optional(index)
    return b.reshape(bias, (-1,)) if bias and 0 not in bias.shape else None


@lowering("DEQUANTIZE")
def _dequantize(b: Builder, node: TfliteNode) -> Value:
    return dequantized(b, node, 0)


@lowering("EMBEDDING_LOOKUP", any_type=True)
def _embedding(b: Builder, node: TfliteNode) -> Value:
    if node.output().dtype != F32:
        return b.op("take", node[1], node[0], axis=0)
    table, scales = stored(b, node, 1, 0)
    rows = b.cast(b.op("take", table, node[0], axis=0), F32)
    if scales is None:
        return rows
    factors = b.op("take", scales, node[0], axis=0) if node.input(1).scales.size > 1 else b.slice(scales, 0, 0, 1)
    return b.mul(rows, along(b, factors, 0, rows.rank))
