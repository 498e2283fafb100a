"""Quantized convolutions, dense layers, pooling, reductions and normalisations."""

import numpy as np

from frontends.layers import convolution
from frontends.layers.matmul import dense, matmul
from frontends.layers.tensors import axis_of, convert, fixed
from frontends.quantized import normalization, reductions
from frontends.quantized.resize import resize_bilinear
from frontends.quantized.scaling import Factor, Quantized, clamp, multiplier_and_exponent, rescale, rescale_by
from frontends.tflite.integer.operands import (
    BYTES,
    REQUANTIZE,
    fixed_result,
    fused_bounds,
    integer_lowering,
    operand,
    plain,
    result,
    unchanged_result,
    weight_scales,
)
from frontends.tflite.network import geometry_of, transposed_geometry_of
from frontends.tflite.node import TfliteNode
from frontends.tflite.weights import bias_of
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import F32, I16, I32, I64, U8, Value
from midlevel_tosa.ops.contraction import accumulator


def _bias(b: Builder, node: TfliteNode, x: Quantized, index: int) -> Value | None:
    bias = bias_of(b, node, index)
    require(bias is None or bias.dtype.kind == "i", "the bias of a quantized layer must hold integers")
    return bias and b.cast(bias, accumulator(x.value.dtype))


def _output(b: Builder, node: TfliteNode, total: Value, factor: Factor, bias: int) -> Value:
    """An int16 layer whose bias is int32 sums in 32 bits, and so rounds as an int8 one does."""
    declared, given = node.get("quantized_bias_type"), bias_of(b, node, bias)
    narrow = given.dtype == I32 if given else declared == "INT32"
    if total.dtype == I64 and narrow and node.kind in ("CONV_2D", "FULLY_CONNECTED"):
        total = b.cast(total, I32)
    if (node.kind, node.output().dtype) != ("FULLY_CONNECTED", U8):
        return rescale(b, total, factor, result(node), fused_bounds(node))
    # LiteRT rounds once, with halves away from zero. Only a round multiplier gives halves, and a hair more tips them.
    multiplier, exponent = multiplier_and_exponent(factor)
    multiplier = multiplier + (multiplier % 2**22 == 0)
    return clamp(b, rescale_by(b, total, multiplier, exponent, result(node), twice=False), fused_bounds(node))


def _convolution_scaling(node: TfliteNode, x: Quantized, axis: int) -> tuple[Factor, dict[str, int]]:
    """Only uint8 weights have a zero point that counts."""
    weights, to = node.input(1), result(node)
    if x.value.dtype == I16 and (x.zero_point or to.zero_point):
        raise Refusal("an int16 tensor has a zero point", REQUANTIZE)
    zero_points = {"input_zp": x.zero_point, "weight_zp": weights.zero_point if weights.dtype == U8 else 0}
    return x.scale * weight_scales(weights, axis) / to.scale, zero_points


@integer_lowering("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(b: Builder, node: TfliteNode) -> Value:
    x, weights, depthwise = operand(node), node[1], node.kind == "DEPTHWISE_CONV_2D"
    require(weights.rank == 4, f"the weights {list(weights.shape)} do not have four axes")
    node.without_effect("depth_multiplier")  # the shapes tell
    if depthwise:
        weights = b.transpose(weights, (3, 1, 2, 0))
    geometry, depth = geometry_of(node, x.value, weights.shape[1:3]), weights.type.static_shape[3]
    factor, zero_points = _convolution_scaling(node, x, 3 if depthwise else 0)
    groups = fixed(x.value.shape[3], "the number of channels") // max(depth, 1)
    total = convolution.convolve(b, x.value, weights, _bias(b, node, x, 2), geometry, groups, **zero_points)
    return _output(b, node, total, factor, 2)


@integer_lowering("TRANSPOSE_CONV")
def _transposed_convolution(b: Builder, node: TfliteNode) -> Value:
    x, weights, geometry = operand(node, 2), node[1], transposed_geometry_of(node)
    factor, zero_points = _convolution_scaling(node, x, 0)
    bias = _bias(b, node, x, 3)
    total = convolution.convolve_transposed(b, x.value, weights, bias, geometry, **zero_points)
    return _output(b, node, total, factor, 3)


@integer_lowering("FULLY_CONNECTED")
def _fully_connected(b: Builder, node: TfliteNode) -> Value:
    x, weights = operand(node), node[1]
    node.one_of("weights_format", "DEFAULT")
    node.without_effect("asymmetric_quantize_inputs")  # it concerns float inputs
    require(weights.rank == 2, f"the weights {list(weights.shape)} are no matrix")
    rows = x.value if node.get("keep_num_dims") else b.reshape(x.value, (-1, weights.shape[1]))
    total = dense(b, rows, weights, _bias(b, node, x, 2), input_zp=x.zero_point, weight_zp=node.input(1).zero_point)
    return _output(b, node, total, x.scale * weight_scales(node.input(1), 0) / result(node).scale, 2)


@integer_lowering("BATCH_MATMUL")
def _batch_matmul(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("asymmetric_quantize_inputs")
    x, y, to = operand(node), operand(node, 1), result(node)
    require(min(x.value.rank, y.value.rank) >= 2, "the operands must have at least two axes")
    left, right = (
        b.move_axis(side, side.rank - 1, side.rank - 2) if node.get(option) else side
        for side, option in ((x.value, "adj_x"), (y.value, "adj_y"))
    )
    return rescale(b, matmul(b, left, right, x.zero_point, y.zero_point), x.scale * y.scale / to.scale, to)


@integer_lowering("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(b: Builder, node: TfliteNode) -> Value:
    unchanged_result(node)
    geometry = geometry_of(node, node[0], (node.get("filter_height"), node.get("filter_width")))
    pool = convolution.max_pool if node.kind == "MAX_POOL_2D" else convolution.average_pool
    return clamp(b, pool(b, node[0], geometry), fused_bounds(node))


@integer_lowering("MEAN", "SUM")
def _sum(b: Builder, node: TfliteNode) -> Value:
    axes = sorted({axis_of(axis, node[0].rank) for axis in node.ints(1, "the axes")})
    function = reductions.mean if node.kind == "MEAN" else reductions.total
    return function(b, operand(node), result(node), axes, bool(node.get("keep_dims")))


@integer_lowering("RESIZE_BILINEAR")
def _resize(b: Builder, node: TfliteNode) -> Value:
    if node[0].dtype == U8:
        node.note("A uint8 RESIZE_BILINEAR is computed in float, as in LiteRT. Halves may round the other way.")
        return convert(b, b.add(plain(b, node, b.cast(node[0], F32)), 0.5), U8)
    sizes = node.ints(1, "the new size")
    return resize_bilinear(
        b, node[0], sizes, node.get("align_corners"), node.get("half_pixel_centers"), node.context.streaming
    )


@integer_lowering("SOFTMAX")
def _softmax(b: Builder, node: TfliteNode) -> Value:
    x, limits, beta = operand(node), np.iinfo(node.output().dtype), node.get("beta")
    require(beta > 0 and x.value.rank, "softmax needs an axis, and a positive beta")
    low = 0 if x.value.dtype == I16 else limits.min
    return normalization.softmax(b, x, fixed_result(node, 1 / (limits.max + 1 - low), low), beta)


@integer_lowering("LOG_SOFTMAX", types=BYTES)
def _log_softmax(b: Builder, node: TfliteNode) -> Value:
    return normalization.log_softmax(b, operand(node), fixed_result(node, 1 / 16, result(node).limits[1]))


@integer_lowering("L2_NORMALIZATION", types=BYTES)
def _l2_normalization(b: Builder, node: TfliteNode) -> Value:
    node.one_of("fused_activation_function", "NONE")
    return normalization.l2_normalize(b, operand(node), fixed_result(node, 1 / 128, result(node).limits[0] + 128))
