"""Attention layers."""

from functools import reduce as fold
from typing import Any

import numpy as np

from frontends.keras.core import masked_softmax
from frontends.keras.layer import Call, Tensor, flatten, lowers
from frontends.keras.reshaping import repeat
from frontends.layers import matmul
from frontends.layers.masks import diagonals
from frontends.layers.tensors import axes_of, fixed, reduce
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import BOOL, F32, I32, Value


def _leads(b: Builder, query: Value, value: Value) -> Value:
    """How far each value position is after each query position."""
    return b.unsqueeze(diagonals(b, query.shape[1], value.shape[1], I32), 0)


def _joined(b: Builder, masks: list[Value | None]) -> Value | None:
    present = [b.cast(mask, BOOL) for mask in masks if mask]
    return fold(lambda left, right: b.pointwise("logical_and", left, right), present) if present else None


@lowers("Attention", "AdditiveAttention", mask="reads")
def _attention(b: Builder, call: Call) -> list[Tensor]:
    require(len(call.tensors) in (2, 3), "the layer takes a query, a value and perhaps a key")
    query, value, key = (call.tensors[i].value for i in (0, 1, -1))
    masks = [tensor.mask for tensor in call.tensors]
    if "mask" in call.kwargs:
        masks = [given and b.cast(given.value, BOOL) for given in flatten(call.kwargs.pop("mask"))]
    scale = call.weight() if call["use_scale"] else 1
    if call.kind == "Attention" and call.one_of("score_mode", "dot", "concat") == "dot":
        scores = b.mul(matmul.matmul(b, query, b.move_axis(key, key.rank - 1, key.rank - 2)), scale)
    else:
        sums = b.add(b.unsqueeze(query, query.rank - 1), b.unsqueeze(key, key.rank - 2))
        if call.kind == "Attention":
            terms = b.mul(b.op("tanh", b.mul(sums, scale)), call.weight())
        else:
            terms = b.mul(b.op("tanh", sums), scale)
        scores = reduce(b, "reduce_sum", terms, [terms.rank - 1], keep=False)
    causal = any([call.get("causal"), call.kwargs.pop("use_causal_mask", False)])
    allowed = [masks[1] and b.unsqueeze(masks[1], masks[1].rank - 1)]
    allowed.append(b.pointwise("greater_equal", 0, _leads(b, query, value)) if causal else None)
    weights = masked_softmax(b, scores, _joined(b, allowed), -1, call.version)
    y = matmul.matmul(b, weights, value)
    if masks[0]:
        y = b.pointwise("select", b.unsqueeze(masks[0], masks[0].rank), y, 0)
    return [Tensor(y, masks[0]), *([Tensor(weights)] if call.kwargs.pop("return_attention_scores", False) else [])]


def _project(b: Builder, call: Call, x: Value, axes: int = 1) -> Value:
    """The next kernel, over the last `axes` axes."""
    kernel, bias = call.array(), call.weight_if("use_bias")
    rows = b.reshape(x, (*x.shape[:-axes], product(x.shape[-axes:])))
    matrix = b.const(kernel.reshape(int(np.prod(kernel.shape[:axes])), -1).T, F32)
    y = matmul.dense(b, rows, matrix, bias and b.reshape(bias, (-1,)))
    return b.reshape(y, (*x.shape[:-axes], *kernel.shape[axes:]))


def _allowed(b: Builder, call: Call, tensors: list[Tensor]) -> Value | None:
    """Which values each query may see."""
    masks: list[Value | None] = []
    for i, (name, tensor) in enumerate(zip(("query", "value", "key"), tensors, strict=True)):
        given = call.kwargs.pop(f"{name}_mask", None)
        if name == "query" and call.kind == "MultiHeadAttention" and call.layer.release >= (3, 8):
            given = None  # from that release on, the layer overwrites the argument with the query's own mask
        mask = given.value if given else tensor.mask
        masks.append(mask and b.unsqueeze(mask, mask.rank - (i > 0)))
    if call.kwargs.pop("use_causal_mask", False):
        masks.append(b.pointwise("greater_equal", 0, _leads(b, tensors[0].value, tensors[1].value)))
    if window := call.get("sliding_window"):
        masks.append(b.pointwise("greater", window, b.op("abs", _leads(b, tensors[0].value, tensors[1].value))))
    given = call.kwargs.pop("attention_mask", None)
    if given is not None:
        masks.append(given.value if isinstance(given, Tensor) else b.const(np.asarray(given, BOOL)))
    return _joined(b, masks)


@lowers("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention", mask="reads")
def _heads(b: Builder, call: Call) -> list[Tensor]:
    call.ignore("num_heads", "key_dim", "value_dim", "output_shape", "query_shape", "key_shape", "value_shape")
    call.ignore("head_dim", "num_query_heads", "num_key_value_heads")  # the weights' shapes show all of these
    named: list[Any] = [call.kwargs.pop(name) for name in ("query", "value", "key") if name in call.kwargs]
    tensors = [*(x for x in flatten(call.args) if x is not None), *named]
    require(len(tensors) in (2, 3), "the layer takes a query, a value and perhaps a key")
    tensors = [*tensors[:2], tensors[-1]]
    query, key = _project(b, call, tensors[0].value), _project(b, call, tensors[2].value)
    gate = b.op("sigmoid", _project(b, call, tensors[0].value)) if call.get("use_gate") else 1
    value = _project(b, call, tensors[1].value)
    rank = query.rank
    copies = fixed(query.shape[-2] // key.shape[-2], "the number of heads")
    key, value = (repeat(b, x, rank - 2, copies) for x in (key, value))

    chosen = flatten(call.get("attention_axes", list(range(1, rank - 2))))
    require(call.version == 3 or min(chosen) >= 0, "attention_axes count from the end")
    axes = axes_of(chosen, rank - 1)
    target = "abcdefgh"[:rank]
    source = "".join(letter.upper() if axis in axes else letter for axis, letter in enumerate(target))
    shared = "".join(letter for axis, letter in enumerate(target[:-1]) if axis not in axes)
    pairs = shared + "".join(target[axis] for axis in axes) + "".join(source[axis] for axis in axes)
    scaled = b.mul(query, fixed(query.shape[-1], "the size of a head") ** -0.5)
    scores = matmul.einsum(b, f"{target},{source}->{pairs}", [scaled, key])
    mask = _allowed(b, call, tensors)
    while mask and mask.rank < scores.rank:
        mask = b.unsqueeze(mask, max(mask.rank - 2 * len(axes), 0))
    wants_scores = call.kwargs.pop("return_attention_scores", False)
    # Keras 3's fused path, like Keras 2, gives equal weights to a row that is wholly masked.
    fused = not (call.get("dropout") or wants_scores or rank != 4)
    weights = masked_softmax(b, scores, mask, list(range(-len(axes), 0)), 2 if fused else call.version)
    mixed = matmul.einsum(b, f"{pairs},{source}->{target}", [weights, value])
    y = _project(b, call, b.mul(mixed, gate), 2)
    return [Tensor(y, tensors[0].mask), *([Tensor(weights)] if wants_scores else [])]
