"""ONNX's normalisation layers."""

from frontends.layers import activations, normalization, padding
from frontends.layers.tensors import along, axes_of, reduce
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa import limits
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, Value


def _per_channel(b: Builder, node: OnnxNode) -> list[Value]:
    return [along(b, vector, min(1, node[0].rank - 1), node[0].rank) for vector in node.operands[1:]]


@lowers("BatchNormalization")
def _batch_norm(b: Builder, node: OnnxNode) -> list[Value]:
    x, momentum, epsilon = node[0], node.get("momentum", 0.9), node.get("epsilon", 1e-5)
    scale, shift, *running = _per_channel(b, node) if node.get("spatial", 1) else node.operands[1:]
    if not node.get("training_mode", 0):
        require(len(node.used) == 1, "batch normalisation is in training mode")
        return [normalization.batch_norm(b, x, running[0], running[1], scale, shift, epsilon)]
    axes = [axis for axis in range(x.rank) if axis != 1]
    centred = b.sub(x, mean := reduce(b, "reduce_mean", x, axes))
    variance = reduce(b, "reduce_mean", b.mul(centred, centred), axes)
    pairs = zip(running, (mean, variance), strict=True)
    updated = [b.reshape(b.add(b.mul(old, momentum), b.mul(new, 1 - momentum)), (-1,)) for old, new in pairs]
    return [normalization.batch_norm(b, x, mean, variance, scale, shift, epsilon), *updated]


@lowers("InstanceNormalization")
def _instance_norm(b: Builder, node: OnnxNode) -> Value:
    x = normalization.standardize(b, node[0], range(2, node[0].rank), node.get("epsilon", 1e-5))[0]
    return normalization.scale_and_shift(b, x, *_per_channel(b, node))


@lowers("GroupNormalization")
def _group_norm(b: Builder, node: OnnxNode) -> Value:
    node.one_of("stash_type", 1)
    x, groups = node[0], node.need("num_groups")
    require(x.rank >= 2, "the input has no channels")
    x = normalization.standardize_groups(b, x, 1, groups, node.get("epsilon", 1e-5))
    vectors = node.operands[1:]
    if node.opset < 21:  # the parameters are then one per group
        vectors = [b.broadcast(b.reshape(vector, (-1, 1)), (groups, x.shape[1] // groups)) for vector in vectors]
    return normalization.scale_and_shift(b, x, *(along(b, vector, 1, x.rank) for vector in vectors))


@lowers("LayerNormalization")
def _layer_norm(b: Builder, node: OnnxNode) -> list[Value]:
    node.one_of("stash_type", 1)
    axes = range(node.axis(-1), node[0].rank)
    x, mean, factor = normalization.standardize(b, node[0], axes, node.get("epsilon", 1e-5))
    return [normalization.scale_and_shift(b, x, node[1], node.optional(2)), mean, factor]


@lowers("RMSNormalization", "SimplifiedLayerNormalization")
def _rms_norm(b: Builder, node: OnnxNode) -> Value:
    node.one_of("stash_type", 1)
    factor = normalization.inverse_rms(b, node[0], range(node.axis(-1), node[0].rank), node.get("epsilon", 1e-5))
    return b.mul(b.mul(node[0], factor), node[1])


@lowers("MeanVarianceNormalization")
def _mean_variance_norm(b: Builder, node: OnnxNode) -> Value:
    axes = axes_of(node.get("axes", [0, 2, 3]), node[0].rank)
    centred = b.sub(node[0], reduce(b, "reduce_mean", node[0], axes))
    deviation = b.op("sqrt", reduce(b, "reduce_mean", b.mul(centred, centred), axes))
    return b.pointwise("div", centred, b.add(deviation, 1e-9))


@lowers("LRN")
def _local_response_norm(b: Builder, node: OnnxNode) -> Value:
    x, size = node[0], node.need("size")
    require(x.rank >= 2 and size > 0, "it takes channels and a positive size")
    amounts: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    amounts[1] = (size - 1) // 2, size // 2
    squares = padding.pad(b, b.mul(x, x), amounts, "constant", None)
    total = b.slice(squares, 1, 0, x.shape[1])
    for start in limits.unrolled(size)[1:]:
        total = b.add(total, b.slice(squares, 1, start, x.shape[1]))
    base = b.add(b.mul(total, node.get("alpha", 1e-4) / size), node.get("bias", 1.0))
    return b.mul(x, activations.power(b, base, b.const(-node.get("beta", 0.75), F32)))
