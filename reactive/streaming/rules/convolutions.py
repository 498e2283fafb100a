"""Streaming rules for convolutions and pools over time. One rule serves every operator with `Trait.SLIDING`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import replaced
from midlevel_tosa.ir import F32, Attrs, Operation, Value
from midlevel_tosa.ops import Trait, definition
from midlevel_tosa.ops.contraction import accumulator
from midlevel_tosa.ops.receptive_field import ReceptiveField, field_of
from midlevel_tosa.passes.polyphase import transposed_as_convolution
from reactive.streaming.labels import Label, Stream, first_stream, time_axis
from reactive.streaming.rules.registry import RULES
from reactive.streaming.sliding import Sliding
from reactive.streaming.walk import Walk


@RULES.register("max_pool2d", "avg_pool2d")
def global_pooling(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """A pool over a whole window is a reduction, and needs no ring."""
    x = first_stream(operands)
    if x is None or not walk.timeline.window or op.result.shape[x.axis] != 1:
        return None
    axis, along, across = x.axis, field_of(op, x.axis), field_of(op, 3 - x.axis)
    if not along or not across:
        return None
    is_exact = op.name == "max_pool2d" or x.value.dtype == F32
    if along.before or along.after or along.kernel == 1:
        return None
    if not is_exact and (across.before or across.after or op.result.shape[3 - axis] != 1):
        return None

    def build(b: Builder, values: list[Value]) -> Value:
        image = b.slice(values[0], axis, 0, along.kernel, along.dilation)
        if is_exact:
            reduced = b.op("reduce_max" if op.name == "max_pool2d" else "reduce_mean", image, axis=axis)
            return b.op(op.name, reduced, **op.attrs | {"kernel": replaced(op.attrs["kernel"], axis - 1, 1)})
        wide = b.cast(b.slice(image, 3 - axis, 0, across.kernel, across.dilation), accumulator(image.dtype))
        total = b.op("reduce_sum", b.op("reduce_sum", wide, axis=3 - axis), axis=axis)
        return b.cast(_rounded_mean(b, total, b.const(along.kernel * across.kernel, total.dtype)), image.dtype)

    return walk.instead(op.operands, operands, build)


@RULES.register("avg_pool2d")
def average_over_time(walk: Walk, op: Operation, operands: list[Label]) -> Sequence[Label] | None:
    """An average does not count its padding, so no value can stand for that."""
    if not (sliding := _sliding(op, time_axis(operands))):
        return None

    def without_padding(x: Stream, padded: Value, read: Callable[[Stream], Value]) -> Value:
        b = walk.timeline.b
        ones = replace(x, value=b.const(np.ones((1, *x.value.type.static_shape[1:3], 1), x.value.dtype)))
        ones = ones if x.prefix is None else replace(ones, prefix=np.ones_like(x.prefix[:, :1, :, :1]))
        return _average(b, padded, read(ones), _attrs(op, x.axis, replace(sliding.field, before=0, after=0)))

    return walk.slide(op, operands, replace(sliding, without_padding=without_padding))


@RULES.register(Trait.SLIDING)
def sliding_over_time(walk: Walk, op: Operation, operands: list[Label]) -> Sequence[Label] | None:
    sliding = _sliding(op, time_axis(operands))
    return walk.slide(op, operands, sliding) if sliding else None


def _sliding(op: Operation, axis: int | None) -> Sliding | None:
    if axis is None or not (field := field_of(op, axis)):
        return None

    def rebuild(b: Builder, operands: list[Value], other: ReceptiveField) -> Value:
        return b.op(op.name, *operands, **_attrs(op, axis, other))

    pad_value = definition(op).pad_value
    return Sliding(field, rebuild, pad_value(op) if pad_value else None)


def _attrs(op: Operation, axis: int, field: ReceptiveField) -> Attrs:
    """The operation's attributes, with another geometry along one axis of its image."""
    return op.attrs | {
        "pad": replaced(replaced(op.attrs["pad"], 2 * axis - 2, field.before), 2 * axis - 1, field.after),
        "stride": replaced(op.attrs["stride"], axis - 1, field.stride),
        "dilation": replaced(op.attrs["dilation"], axis - 1, field.dilation),
    }


def _average(b: Builder, x: Value, ones: Value, attrs: Attrs) -> Value:
    """The padding over time lies in the ring, so the same field over a stream of ones counts what is real."""
    geometry = {key: attrs[key] for key in ("pad", "stride", "dilation")}

    def total(image: Value) -> Value:
        channels = image.type.static_shape[3]
        weights, bias = np.ones((*attrs["kernel"], channels, 1), image.dtype), np.zeros(channels, accumulator(x.dtype))
        return b.op("depthwise_conv2d", image, b.const(weights), b.const(bias), **geometry)

    return b.cast(_rounded_mean(b, total(x), b.pointwise("maximum", total(ones), 1)), x.dtype)


def _rounded_mean(b: Builder, total: Value, count: Value) -> Value:
    """As `avg_pool2d` divides."""
    if total.dtype == F32:
        return b.pointwise("div", total, count)
    half = b.pointwise("intdiv", count, 2)
    away = b.pointwise("select", b.pointwise("greater", 0, total), b.op("negate", half), half)
    return b.pointwise("intdiv", b.add(total, away), count)


@RULES.register("transpose_conv2d")
def transposed_over_time(walk: Walk, op: Operation, operands: list[Label]) -> list[Label] | None:
    """It is an ordinary convolution that gives several frames at once, as channels."""
    if (x := first_stream(operands)) is None or x.axis not in (1, 2):
        return None
    return walk.instead(op.operands, operands, lambda b, values: transposed_as_convolution(b, op, values))
