"""ONNX's Attention and RotaryEmbedding."""

import math

from frontends.layers import activations, indexing
from frontends.layers.matmul import matmul
from frontends.layers.tensors import arange, fixed, reduce, split, split_evenly
from frontends.onnx.node import OnnxNode, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import Dim
from midlevel_tosa.errors import require
from midlevel_tosa.ir import BOOL, F32, I32, Value


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """[batch, time, heads * size] as [batch, heads, time, size]."""
    require(x.rank == 3 and heads > 0 and x.shape[2] % heads == 0, f"{list(x.shape)} does not hold {heads} heads")
    return b.transpose(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def join_heads(b: Builder, x: Value) -> Value:
    return b.reshape(b.transpose(x, (0, 2, 1, 3)), (x.shape[0], x.shape[2], x.shape[1] * x.shape[3]))


def barred(b: Builder, allowed: Value, bias: Value | None, fill: float = -math.inf) -> Value:
    """`bias`, and `fill` wherever a query may not see a key."""
    return b.pointwise("select", allowed, bias or b.const(0, F32), fill)


def _in_heads(b: Builder, node: OnnxNode, index: int, attribute: str) -> Value:
    x = node[index]
    if x.rank != 4:
        return split_heads(b, x, node.need(attribute))
    require(node.get(attribute, 0) in (0, x.shape[1]), f"{attribute} does not fit the shape {list(x.shape)}")
    return x


def _bias(b: Builder, node: OnnxNode, queries: Dim, keys: Dim) -> Value | None:
    """What the mask, the windows and the valid lengths add to the scores."""
    bias, past, lengths = node.optional(3), node.optional(4), node.optional(6)
    if bias:
        require(bias.rank and bias.dtype in (BOOL, F32), "the mask is a tensor of booleans or floats")
        bias = barred(b, bias, None) if bias.dtype == BOOL else bias
        if bias.shape[-1] != keys:
            rest = b.broadcast(b.const(-math.inf, F32), (*bias.shape[:-1], keys - bias.shape[-1]))
            bias = b.concat([bias, rest], bias.rank - 1)
    behind, ahead = node.get("left_window_size", -1), node.get("right_window_size", -1)
    require(min(behind, ahead) >= -1, "a window's size is negative")
    ahead = 0 if node.get("is_causal", 0) else ahead
    if not lengths and behind == ahead == -1:
        return bias
    key, first = arange(b, 0, keys, 1, I32), b.const(past.shape[2] if past else 0, I32)
    if lengths:
        require(not past, "nonpad_kv_seqlen and a past exclude each other")
        lengths = b.reshape(b.cast(lengths, I32), (-1, 1, 1, 1))
        bias, first = barred(b, b.pointwise("greater", lengths, key), bias), b.sub(lengths, b.const(queries, I32))
    lead = b.sub(key, b.add(b.unsqueeze(arange(b, 0, queries, 1, I32), 1), first))
    if ahead >= 0:
        bias = barred(b, b.pointwise("greater_equal", min(ahead, 2**31 - 1), lead), bias)
    if behind >= 0:
        bias = barred(b, b.pointwise("greater_equal", lead, -min(behind, 2**31 - 1)), bias)
    return bias


def _grouped_product(b: Builder, x: Value, shared: Value) -> Value:
    """Successive heads of `x` share one of the other side's, which is not repeated."""
    (batch, heads, rows, depth), groups = x.shape, fixed(shared.shape[1], "the number of heads")
    require(groups > 0 and heads % groups == 0, f"{heads} query heads cannot share {groups} key heads")
    if heads == groups:
        return matmul(b, x, shared)
    y = matmul(b, b.reshape(x, (batch, groups, heads // groups, rows, depth)), b.unsqueeze(shared, 2))
    return b.reshape(y, (batch, heads, rows, shared.shape[3]))


@lowers("Attention")
def _attention(b: Builder, node: OnnxNode) -> list[Value]:
    node.one_of("softmax_precision", 1, 11)  # double differs from float32 only by rounding
    q, k, v = (_in_heads(b, node, i, f"{side}_num_heads") for i, side in enumerate(("q", "kv", "kv")))
    if node.optional(4) or node.optional(5):
        k, v = b.concat([node[4], k], 2), b.concat([node[5], v], 2)
    scale = node.get("scale", max(fixed(q.shape[3], "a head's size"), 1) ** -0.5)
    scores = b.mul(_grouped_product(b, q, b.transpose(k, (0, 1, 3, 2))), scale)
    cap, bias = node.get("softcap", 0.0), _bias(b, node, q.shape[2], k.shape[2])
    capped = activations.scaled_tanh(b, scores, cap, 1 / cap) if cap > 0 else scores
    biased = b.add(capped, bias) if bias else capped
    require(biased.shape == scores.shape, f"the mask does not fit the scores {list(scores.shape)}")
    weights = activations.softmax(b, biased)
    if bias and (node.optional(3) or node.optional(6) or q.shape[2] != k.shape[2]):  # a query with no key gives zeros
        blind = b.pointwise("equal", reduce(b, "reduce_max", bias, [bias.rank - 1]), -math.inf)
        if blind.constant is None or blind.constant.any():
            weights = b.pointwise("select", blind, 0, weights)
    y, stage = _grouped_product(b, weights, v), node.one_of("qk_matmul_output_mode", 0, 1, 2, 3)
    return [join_heads(b, y) if node[0].rank == 3 else y, k, v, (scores, capped, biased, weights)[stage]]


@lowers("RotaryEmbedding")
def _rotary(b: Builder, node: OnnxNode) -> Value:
    x = _in_heads(b, node, 0, "num_heads")
    size = node.get("rotary_embedding_dim", 0) or x.shape[3]
    x, rest = split(b, x, 3, [size, x.shape[3] - size])
    tables = [indexing.take(b, node[i], node[3], 0) if node.optional(3) else node[i] for i in (1, 2)]
    require(all(t.rank == 3 and t.shape[2] * 2 == size for t in tables), f"the angles do not fit {size} features")
    cos, sin = (b.unsqueeze(table, 1) for table in tables)
    if interleaved := node.get("interleaved", 0):
        real, imaginary = (b.slice(x, 3, start, size // 2, 2) for start in (0, 1))
    else:
        real, imaginary = split_evenly(b, x, 3, 2)
    turned = [b.sub(b.mul(real, cos), b.mul(imaginary, sin)), b.add(b.mul(real, sin), b.mul(imaginary, cos))]
    axis = 4 if interleaved else 3
    y = b.concat([b.reshape(b.concat([b.unsqueeze(part, axis) for part in turned], axis), x.shape), rest], 3)
    return join_heads(b, y) if node[0].rank == 3 else y
