"""Rewrites the operators that have no kernel of their own, and the cases that a kernel leaves out, into others."""

from collections.abc import Sequence

import numpy as np

from codegen.kernels.rules import rewrite
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import replaced
from midlevel_tosa.ir import F32, I32, Attrs, Operation, Value
from midlevel_tosa.ops.receptive_field import receptive_fields
from midlevel_tosa.passes.polyphase import transposed_as_convolution

_MAX_POWER = 4
# A convolution is taken tap by tap if that skips this share, and more products than its partial sums cost.
_MAX_TAPS, _LEAST_SKIPPED, _PARTIAL_SUM = 7, 1 / 8, 64
_EXACT = 1 << 24  # a float holds every integer up to this


@rewrite("softmax")
def _softmax(b: Builder, op: Operation, operands: list[Value]) -> Value:
    (x,), axis = operands, op.attrs["axis"]
    powers = b.op("exp", b.sub(x, b.op("reduce_max", x, axis=axis)))
    return b.op("div", powers, b.op("reduce_sum", powers, axis=axis))


@rewrite("pad")
def _pad(b: Builder, op: Operation, operands: list[Value]) -> Value:
    return _padded(b, operands[0], op.attrs["padding"], op.attrs["value"])


def _padded(b: Builder, x: Value, padding: Sequence[tuple[int, int]], value: float) -> Value:
    """As concatenations, so that whatever computes `x` can write it in place."""
    for axis, pair in reversed(list(enumerate(padding))):
        before, after = (b.broadcast(b.const(value, x.dtype), x.type.with_dim(axis, count).shape) for count in pair)
        x = b.concat([before, x, after], axis)
    return x


def on_padded_input(b: Builder, name: str, operands: Sequence[Value], attrs: Attrs, fill: float) -> Value:
    """The layer before then writes its result inside the padding, and the window's loops need no tests."""
    x, *rest = operands
    if any(pad := attrs.get("pad", ())):
        x, attrs = _padded(b, x, [(0, 0), pad[:2], pad[2:], (0, 0)], fill), attrs | {"pad": (0, 0, 0, 0)}
    return b.op(name, x, *rest, **attrs)


@rewrite("tile")
def _tile(b: Builder, op: Operation, operands: list[Value]) -> Value:
    (x,) = operands
    pairs = list(zip(op.attrs["multiples"], x.shape, strict=True))
    spread = b.reshape(x, [dim for _, size in pairs for dim in (1, size)])
    return b.reshape(b.broadcast(spread, [dim for pair in pairs for dim in pair]), op.result.shape)


rewrite("transpose_conv2d")(transposed_as_convolution)


@rewrite("depthwise_conv2d")
def _with_multiplier(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """The kernel gives one result for each channel."""
    x, weights, bias = operands
    height, width, channels, multiplier = weights.shape
    if multiplier == 1:
        return None
    if channels == 1:
        return b.op("conv2d", x, b.transpose(weights, [3, 0, 1, 2]), bias, **op.attrs)
    repeated = b.reshape(b.broadcast(b.unsqueeze(x, 4), (*x.shape, multiplier)), (*x.shape[:3], -1))
    return b.op(op.name, repeated, b.reshape(weights, (height, width, -1, 1)), bias, **op.attrs)


@rewrite("cast")
def _clamp_as_integers(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """Comparing integers is cheaper than comparing floats. NaN becomes 0, so that must lie between the limits."""
    clamp = operands[0].made_by("clamp")
    if not clamp or clamp.result.dtype != F32 or op.result.dtype != I32:
        return None
    low, high = clamp.attrs["min"], clamp.attrs["max"]
    if not -_EXACT <= low <= 0 <= high <= _EXACT or low % 1 or high % 1:
        return None
    return b.op("clamp", b.cast(clamp.operands[0], I32), min=int(low), max=int(high))


@rewrite("pow")
def _known_power(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """A square root, or a few multiplications."""
    x, exponents = operands[0], operands[1].constant
    if exponents is None or x.type != op.result.type or not (exponents == (exponent := exponents.flat[0])).all():
        return None
    if exponent == 0.5:
        return b.op("sqrt", x)
    if exponent not in range(1, _MAX_POWER + 1) or x.dtype != F32:
        return None
    result = x
    for _ in range(int(exponent) - 1):
        result = b.mul(result, x)
    return result


@rewrite("conv2d")
def _tap_by_tap(b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """A float convolution along a few positions, as a product for each tap that leaves out what meets padding.

    With 4 positions and 3 taps that is 10 rows of products for 12, and each weight is still read once.
    """
    (x, weights, bias), fields = operands, receptive_fields(op)
    if x.dtype != F32 or weights.constant is None or weights.dtype != F32 or op.attrs["groups"] > 1:
        return None
    axis = 1 if x.shape[2] == 1 and fields[1].is_trivial else 2
    field, length, count = fields[axis - 1], x.type.static_shape[axis], op.result.type.static_shape[axis]
    if x.shape[3 - axis] != 1 or not fields[2 - axis].is_trivial or field.kernel > _MAX_TAPS:
        return None
    starts = np.arange(count) * field.stride - field.before
    places = starts + np.arange(field.kernel)[:, None] * field.dilation
    inside = (places >= 0) & (places < length)
    skipped, rows = int((~inside).sum()), inside.sum(1).tolist()
    if skipped < inside.size * _LEAST_SKIPPED or skipped * x.type.static_shape[3] < _PARTIAL_SUM * (field.kernel - 1):
        return None
    if min(rows) == 0 or max(rows) < count:
        return None
    total, taps = None, sorted(range(field.kernel), key=rows.__getitem__)
    for tap in taps:  # the last covers all positions, so it takes the bias and what follows the layer
        first = int(inside[tap].argmax())
        part = b.slice(x, axis, int(places[tap, first]), rows[tap], field.stride)
        matrix = b.reshape(b.slice(weights, axis, tap, 1), (weights.shape[0], -1))
        y = b.op("linear", part, matrix, bias if tap == taps[-1] else b.const(np.zeros(bias.type.size, F32)))
        y = _padded(b, y, replaced(((0, 0),) * 4, axis, (first, count - first - rows[tap])), 0)
        total = b.add(y, total) if total else y
    return total
