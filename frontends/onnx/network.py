"""ONNX's dense, convolution, pooling and normalisation layers."""

from collections.abc import Sequence

from frontends.layers import convolution, normalization
from frontends.layers.convolution import Geometry, channels_first, channels_last
from frontends.layers.matmul import dense, einsum, matmul
from frontends.layers.tensors import along, fixed
from frontends.onnx.node import Node, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import require
from midlevel_tosa.ir import Value


@lowers("MatMul")
def _matmul(b: Builder, node: Node) -> Value:
    return b.cast(matmul(b, node[0], node[1]), node[0].dtype)


@lowers("Einsum")
def _einsum(b: Builder, node: Node) -> Value:
    return einsum(b, node.need("equation"), node.operands)


@lowers("Gemm")
def _gemm(b: Builder, node: Node) -> Value:
    require(node[0].rank == node[1].rank == 2, "it takes two matrices")
    x = b.transpose(node[0], (1, 0)) if node.get("transA", 0) else node[0]
    weights = node[1] if node.get("transB", 0) else b.transpose(node[1], (1, 0))
    alpha, beta, offset = node.get("alpha", 1.0), node.get("beta", 1.0), node.optional(2)
    require(x.dtype.kind == "f" or alpha % 1 == beta % 1 == 0, "integers cannot be scaled by a fraction")
    offset = b.with_rank(b.mul(offset, beta), 2) if offset and beta else None
    if weights.constant is None:
        result = b.mul(matmul(b, x, b.transpose(weights, (1, 0))), alpha)
    elif offset and offset.constant is not None and offset.shape[0] == 1:
        return dense(b, x, b.mul(weights, alpha), b.broadcast(b.squeeze(offset, 0), weights.shape[:1]))
    else:
        result = dense(b, x, b.mul(weights, alpha))
    return b.add(result, offset) if offset else result


def _geometry(node: Node, kernel: Sequence[int]) -> tuple[Geometry, str]:
    """The windows with their explicit padding, and the automatic padding that replaces it."""
    count = len(kernel)
    require(node.get("kernel_shape", list(kernel)) == list(kernel), "kernel_shape is not the weights' shape")
    geometry = Geometry.of(kernel, node.get("strides", [1] * count), node.get("dilations", [1] * count))
    pads, auto = node.get("pads", [0] * 2 * count), node.get("auto_pad", "") or "NOTSET"
    require(len(pads) == 2 * count and node[0].rank == count + 2, "the pads or the input do not fit the kernel")
    require(auto in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), f"there is no auto_pad {auto!r}")
    require(auto == "NOTSET" or not any(pads), "pads and auto_pad exclude each other")
    return geometry.padded(list(zip(pads[:count], pads[count:], strict=True))), auto


def _sliding(node: Node, kernel: Sequence[int]) -> Geometry:
    geometry, auto = _geometry(node, kernel)
    return geometry.same(node[0].shape[2:], auto == "SAME_LOWER") if auto.startswith("SAME") else geometry


@lowers("Conv")
def _conv(b: Builder, node: Node) -> Value:
    geometry = _sliding(node, node[1].type.static_shape[2:])
    x, weights = channels_last(b, node[0]), channels_last(b, node[1])
    return channels_first(b, convolution.convolve(b, x, weights, node.optional(2), geometry, node.get("group", 1)))


@lowers("ConvTranspose")
def _conv_transposed(b: Builder, node: Node) -> Value:
    x, groups, kernel = node[0], node.get("group", 1), node[1].type.static_shape[2:]
    geometry, auto = _geometry(node, kernel)
    extras, sizes = node.get("output_padding", [0] * len(kernel)), node.get("output_shape", [])[-len(kernel) :]
    require(len(extras) == len(kernel) and len(sizes) in (0, len(kernel)), "the output does not fit the kernel")
    require(groups > 0, "the number of groups is positive")
    crops = []
    for i, (window, extra) in enumerate(zip(geometry.windows, extras, strict=True)):
        before, after = window.before, window.after
        if sizes or auto.startswith("SAME"):
            full = (x.shape[2 + i] - 1) * window.stride + window.span + extra
            total = fixed(full - (sizes[i] if sizes else x.shape[2 + i] * window.stride), "the padding")
            total = total if sizes else max(total, 0)
            before = max(total // 2 if auto == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        crops.append((before, after - extra))
    # [C, O / groups, *kernel] becomes [O, *kernel, C / groups].
    weights = b.move_axis(b.reshape(node[1], (groups, -1, *node[1].shape[1:])), 1, x.rank)
    weights = b.reshape(weights, (-1, *weights.shape[2:]))
    x, geometry = channels_last(b, x), geometry.padded(crops)
    return channels_first(b, convolution.convolve_transposed(b, x, weights, node.optional(2), geometry, groups))


@lowers("MaxPool", "AveragePool")
def _pool(b: Builder, node: Node) -> Value:
    node.without_effect("storage_order")  # it concerns the indices, which are refused
    x, geometry = channels_last(b, node[0]), _sliding(node, node.need("kernel_shape"))
    round_up = bool(node.get("ceil_mode", 0)) and not node.get("auto_pad", "").startswith("SAME")
    if node.kind == "MaxPool":
        return channels_first(b, convolution.max_pool(b, x, geometry, round_up))
    return channels_first(b, convolution.average_pool(b, x, geometry, round_up, bool(node.get("count_include_pad", 0))))


def _per_channel(b: Builder, node: Node) -> list[Value]:
    return [along(b, vector, min(1, node[0].rank - 1), node[0].rank) for vector in node.operands[1:]]


@lowers("BatchNormalization")
def _batch_norm(b: Builder, node: Node) -> Value:
    node.without_effect("momentum")
    node.one_of("training_mode", 0)
    node.one_of("spatial", 1)
    require(len(node.used) == 1, "batch normalisation is in training mode")
    scale, shift, mean, variance = _per_channel(b, node)
    return normalization.batch_norm(b, node[0], mean, variance, scale, shift, node.get("epsilon", 1e-5))


@lowers("InstanceNormalization")
def _instance_norm(b: Builder, node: Node) -> Value:
    x = normalization.standardize(b, node[0], range(2, node[0].rank), node.get("epsilon", 1e-5))[0]
    return normalization.scale_and_shift(b, x, *_per_channel(b, node))


@lowers("GroupNormalization")
def _group_norm(b: Builder, node: Node) -> Value:
    node.one_of("stash_type", 1)
    x, groups = node[0], node.need("num_groups")
    require(x.rank >= 2, "the input has no channels")
    x = normalization.standardize_groups(b, x, 1, groups, node.get("epsilon", 1e-5))
    vectors = node.operands[1:]
    if node.opset < 21:  # the parameters are then one per group
        vectors = [b.broadcast(b.reshape(vector, (-1, 1)), (groups, x.shape[1] // groups)) for vector in vectors]
    return normalization.scale_and_shift(b, x, *(along(b, vector, 1, x.rank) for vector in vectors))


@lowers("LayerNormalization")
def _layer_norm(b: Builder, node: Node) -> list[Value]:
    node.one_of("stash_type", 1)
    axes = range(node.axis(-1), node[0].rank)
    x, mean, factor = normalization.standardize(b, node[0], axes, node.get("epsilon", 1e-5))
    return [normalization.scale_and_shift(b, x, node[1], node.optional(2)), mean, factor]


@lowers("RMSNormalization")
def _rms_norm(b: Builder, node: Node) -> Value:
    node.one_of("stash_type", 1)
    factor = normalization.inverse_rms(b, node[0], range(node.axis(-1), node[0].rank), node.get("epsilon", 1e-5))
    return b.mul(b.mul(node[0], factor), node[1])
