"""The float operators that onnxruntime's optimiser writes in place of several standard ones."""

from collections.abc import Callable

from frontends.layers import activations, normalization
from frontends.layers.matmul import matmul
from frontends.layers.tensors import arange, fixed, split
from frontends.onnx.attention import barred, join_heads, split_heads
from frontends.onnx.elementwise import ACTIVATIONS
from frontends.onnx.node import MICROSOFT, OnnxNode, lower_as, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import I32, Value

_FUNCTIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    **ACTIVATIONS,
    "Sigmoid": (activations.sigmoid, {}),
    "Tanh": (activations.tanh, {}),
    "Clip": (activations.clip, {"min": 0.0, "max": 0.0}),
}


def _activated(b: Builder, node: OnnxNode, x: Value) -> Value:
    if not (name := node.get("activation", "")):
        return x
    if name not in _FUNCTIONS:
        raise Refusal(f"the activation {name!r} is not supported", "Convert the model from before it was optimised.")
    function, defaults = _FUNCTIONS[name]
    if node.kind == "FusedGemm":
        return function(b, x, *(node.need(f"activation_{key}") for key in defaults))
    parameters = node.get("activation_params", [])
    if name == "HardSwish":
        parameters = []
    require(len(parameters) == len(defaults), f"{name} takes {len(defaults)} parameters")
    return function(b, x, *parameters)


def _plus(b: Builder, x: Value, term: Value | None) -> Value:
    return b.add(x, term) if term else x


@lowers(MICROSOFT + "FusedConv", MICROSOFT + "FusedGemm")
def _layer(b: Builder, node: OnnxNode) -> Value:
    (y,) = lower_as(node.kind.removeprefix("Fused"), b, node, *node.inputs[:3])
    return _activated(b, node, _plus(b, y, node.optional(3)))


@lowers(MICROSOFT + "FusedMatMul", MICROSOFT + "TransposeMatMul")
def _matmul(b: Builder, node: OnnxNode) -> Value:
    def oriented(x: Value, side: str) -> Value:
        batch, swapped = node.get(f"transBatch{side}", 0), node.get(f"trans{side}", 0)
        require(x.rank > 2 or not batch, "there is no batch to transpose")
        x = b.move_axis(x, 0, x.rank - 2) if batch else x
        return b.move_axis(x, x.rank - 1, x.rank - 2) if swapped and x.rank > 1 else x

    return b.mul(matmul(b, oriented(node[0], "A"), oriented(node[1], "B")), node.get("alpha", 1.0))


@lowers(*(MICROSOFT + kind for kind in ("Gelu", "BiasGelu", "FastGelu")))
def _gelu(b: Builder, node: OnnxNode) -> Value:
    return activations.gelu(b, _plus(b, node[0], node.optional(1)), node.kind == "FastGelu")


@lowers(MICROSOFT + "QuickGelu")
def _quick_gelu(b: Builder, node: OnnxNode) -> Value:
    return activations.swish(b, node[0], node.get("alpha", 1.702))


@lowers(MICROSOFT + "SkipLayerNormalization", MICROSOFT + "SkipSimplifiedLayerNormalization")
def _skip_norm(b: Builder, node: OnnxNode) -> list[Value | None]:
    simplified = "Simplified" in node.kind
    total = _plus(b, b.add(node[0], node[1]), node.optional(3 if simplified else 4))
    axes, epsilon = [total.rank - 1], node.get("epsilon", 1e-12)
    if simplified:
        y = b.mul(b.mul(total, normalization.inverse_rms(b, total, axes, epsilon)), node[2])
    else:
        y = _plus(b, b.mul(normalization.standardize(b, total, axes, epsilon)[0], node[2]), node.optional(3))
    return [y, None, None, total]


@lowers(MICROSOFT + "Attention")
def _self_attention(b: Builder, node: OnnxNode) -> Value:
    """With its three projections. The mask is a length for each row, or a flag for each key or pair."""
    if any(node.inputs[6:]) or node.optional(4):
        raise Refusal("a past is not supported here", "Convert the model from before it was optimised.")
    for name in ("do_rotary", "past_present_share_buffer", "rotary_embedding_dim"):
        node.one_of(name, 0)
    packed = _plus(b, matmul(b, node[0], node[1]), node.optional(2))
    require(packed.rank == 3, "the input has three axes")
    sizes = node.get("qkv_hidden_sizes", []) or [packed.shape[2] // 3] * 3
    require(len(sizes) == 3, "qkv_hidden_sizes has three numbers")
    q, k, v = (split_heads(b, part, node.need("num_heads")) for part in split(b, packed, 2, sizes))
    scale = node.get("scale", 0.0) or fixed(q.shape[3], "a head's size") ** -0.5
    scores = _plus(b, b.mul(matmul(b, q, b.transpose(k, (0, 1, 3, 2))), scale), node.optional(5))
    positions, fill = arange(b, 0, packed.shape[1], 1, I32), node.get("mask_filter_value", -10000.0)
    bias = None
    if mask := node.optional(3):
        require(mask.rank in (1, 2, 3) and mask.shape[0] == packed.shape[0], "this form of mask is not supported")
        shaped = b.reshape(mask, (mask.shape[0], *[1] * (4 - mask.rank), *mask.shape[1:]))
        bias = barred(b, b.pointwise("greater", shaped, positions if mask.rank == 1 else 0), None, fill)
    if node.get("unidirectional", 0):
        bias = barred(b, b.pointwise("greater_equal", b.unsqueeze(positions, 1), positions), bias, -3e38)
    return join_heads(b, matmul(b, activations.softmax(b, _plus(b, scores, bias)), v))
