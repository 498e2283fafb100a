"""Folds work into dense layers and convolutions: padding before them, and biases, scales and sums after them."""

from collections import Counter

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Array, Graph, Operation, Value
from midlevel_tosa.ops import Trait, definition, has, maker
from midlevel_tosa.passes.compression import fits_half
from midlevel_tosa.rewrite import copy, rebuild

# Each join copies the weights joined so far, so a long sum is joined only this far.
_MAX_JOINED = 16


def fold_into_layers(graph: Graph) -> Graph:
    users, uses = graph.users(), Counter[Value]()

    def rule(b: Builder, op: Operation, operands: list[Value]) -> list[Value]:
        # Only a result that nothing else needs can be changed.
        private = [maker(value, Trait.WEIGHTED) if uses[value] == 1 else None for value in operands]
        result = None
        if (has(op, Trait.RING) or op.name == "div") and op.result.dtype == F32:
            result = _join_sums(b, op, private) or _fold_constant(b, op, operands, private)
        elif pad_value := definition(op).pad_value:
            result = _fold_padding(b, op, operands, pad_value(op))
        results = [result] if result else copy(b, op, operands)
        for old, new in zip(op.results, results, strict=True):
            uses[new] += len(users[old])
        return results

    return rebuild(graph, rule)


def _fold_constant(b: Builder, op: Operation, operands: list[Value], private: list[Operation | None]) -> Value | None:
    side = int(private[0] is None and has(op, Trait.COMMUTATIVE))
    layer, constant = private[side], operands[1 - side].constant
    if not layer or constant is None or constant.dtype == object or layer.result.type != op.result.type:
        return None
    x, weights, bias = layer.operands
    if constant.size != constant.shape[-1] or not np.isfinite(constant).all() or bias.constant is None:
        return None
    per_channel: Array = np.broadcast_to(constant.ravel(), bias.constant.shape)
    if not has(op, Trait.ADDITIVE):
        plain = weights.constant is not None and weights.dtype == F32 and not layer.attrs["weight_zp"]
        if not plain or (op.name == "div" and not constant.all()):
            return None
        if weights.constant is not None and fits_half(weights.constant):  # scaled, they might no longer
            return None
        channels = definition(layer).weight_channels
        shape = [dim if axis in channels else 1 for axis, dim in enumerate(weights.type.static_shape)]
        weights = b.pointwise(op.name, weights, per_channel.reshape(shape))
    with b.at(layer.location):
        return b.op(layer.name, x, weights, b.pointwise(op.name, bias, per_channel), **layer.attrs)


def _join_sums(b: Builder, op: Operation, private: list[Operation | None]) -> Value | None:
    """x W + h R is one product, of x and h side by side."""
    layers = [layer for layer in private if layer and layer.name == "linear" and layer.result.type == op.result.type]
    if op.name != "add" or len(layers) != 2 or any(any(layer.attrs.values()) for layer in layers):
        return None
    if any(value.constant is None or value.dtype != F32 for layer in layers for value in layer.operands[1:]):
        return None
    (x, w, first_bias), (h, r, second_bias) = (layer.operands for layer in layers)
    axis = x.rank - 1
    joined = [value.made_by("concat") for value in (x, h)]
    pieces = [
        op.operands if op and op.attrs["axis"] == axis else [value] for op, value in zip(joined, (x, h), strict=True)
    ]
    if len(pieces[0]) > _MAX_JOINED or len(pieces[1]) > _MAX_JOINED:
        return None
    with b.at(layers[0].location):
        return b.op(
            "linear", b.concat(pieces[0] + pieces[1], axis), b.concat([w, r], 1), b.add(first_bias, second_bias)
        )


def _fold_padding(b: Builder, op: Operation, operands: list[Value], fill: float) -> Value | None:
    """Also through the transposes and unit axes that front ends put around a convolution."""
    x, layouts = operands[0], []
    while layout := maker(x, Trait.RELAYOUT):
        layouts.append(layout)
        x = layout.operands[0]
    pad = x.made_by("pad")
    if not pad or pad.attrs["value"] != fill:
        return None
    x, padding = pad.operands[0], {axis: pair for axis, pair in enumerate(pad.attrs["padding"]) if pair != (0, 0)}
    for layout in reversed(layouts):
        moved = {definition(layout).axis(layout, 0, axis): pair for axis, pair in padding.items()}
        if None in moved:
            return None
        padding = {axis: pair for axis, pair in moved.items() if axis is not None}
        shape = [dim - sum(padding.get(axis, ())) for axis, dim in enumerate(layout.result.shape)]
        x = b.reshape(x, shape) if layout.name == "reshape" else b.transpose(x, layout.attrs["perm"])
    amounts = [*padding.pop(1, (0, 0)), *padding.pop(2, (0, 0))]
    if padding or not all(isinstance(amount, int) for amount in amounts):
        return None
    total = [own + amount for own, amount in zip(op.attrs["pad"], amounts, strict=True)]
    return b.op(op.name, x, *operands[1:], **op.attrs | {"pad": total})
