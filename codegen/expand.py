"""Rewrites the operators that have no kernel of their own into ones that do."""

from collections.abc import Sequence

import numpy as np

from codegen.targets import Target
from codegen.unsigned import as_signed
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I8, U8, Operation, Value
from midlevel_tosa.ops.pooling import lowest
from midlevel_tosa.passes.polyphase import transposed_as_convolution

# Small whole powers are a few multiplications.
_MAX_POWER = 4


def expand(target: Target, b: Builder, op: Operation, operands: list[Value]) -> Value | None:
    """A rule for `rewrite`."""
    if signed := as_signed(b, op, operands):
        return signed
    x = operands[0] if operands else op.result
    match op.name:
        case "softmax":
            axis = op.attrs["axis"]
            powers = b.op("exp", b.sub(x, b.op("reduce_max", x, axis=axis)))
            return b.op("div", powers, b.op("reduce_sum", powers, axis=axis))
        case "reduce_mean":
            return b.mul(b.op("reduce_sum", x, **op.attrs), 1 / x.type.static_shape[op.attrs["axis"]])
        case "pad":
            return _padded(b, x, op.attrs["padding"], op.attrs["value"])
        case "tile":
            pairs = list(zip(op.attrs["multiples"], x.shape, strict=True))
            spread = b.reshape(x, [dim for _, size in pairs for dim in (1, size)])
            return b.reshape(b.broadcast(spread, [dim for pair in pairs for dim in pair]), op.result.shape)
        case "transpose_conv2d":
            return transposed_as_convolution(b, op, operands)
        case "depthwise_conv2d" if operands[1].shape[3] != 1:
            return _with_multiplier(b, op, operands)
        case "linear" | "conv2d" | "depthwise_conv2d" | "max_pool2d" if target.spends_memory and not x.made_by(
            "cyclic_slice"
        ):
            return _with_prepared_input(target, b, op, operands)
        case "pow" if (exponent := operands[1].constant) is not None and x.type == op.result.type:
            return _power(b, x, exponent.flat[0]) if (exponent == exponent.flat[0]).all() else None
    return None


def _padded(b: Builder, x: Value, padding: Sequence[tuple[int, int]], value: float) -> Value:
    """As concatenations, so that whatever computes `x` can write it in place."""
    for axis, pair in reversed(list(enumerate(padding))):
        before, after = (b.broadcast(b.const(value, x.dtype), x.type.with_dim(axis, count).shape) for count in pair)
        x = b.concat([before, x, after], axis)
    return x


def _with_prepared_input(target: Target, b: Builder, op: Operation, operands: list[Value]) -> Value:
    """Has the layer before write its result padded, and in the type that the dot product takes."""
    (x, *rest), attrs = operands, dict(op.attrs)
    is_unsigned = any(dot.operand == U8 for dot in target.dots[:1]) and op.name in ("linear", "conv2d")
    if is_unsigned and x.dtype == I8 and rest[0].constant is not None and not attrs["weight_zp"]:
        x, attrs["input_zp"] = b.pointwise("bitwise_xor", b.cast(x, U8), 128), attrs["input_zp"] + 128
    if any(pad := attrs.get("pad", ())):
        fill = lowest(x.dtype) if op.name == "max_pool2d" else attrs["input_zp"]
        x, attrs["pad"] = _padded(b, x, [(0, 0), pad[:2], pad[2:], (0, 0)], fill), (0, 0, 0, 0)
    return b.op(op.name, x, *rest, **attrs)


def _with_multiplier(b: Builder, op: Operation, operands: list[Value]) -> Value:
    x, weights, bias = operands
    height, width, channels, multiplier = weights.shape
    if channels == 1:
        return b.op("conv2d", x, b.transpose(weights, [3, 0, 1, 2]), bias, **op.attrs)
    repeated = b.reshape(b.broadcast(b.unsqueeze(x, 4), (*x.shape, multiplier)), (*x.shape[:3], -1))
    return b.op(op.name, repeated, b.reshape(weights, (height, width, -1, 1)), bias, **op.attrs)


def _power(b: Builder, x: Value, exponent: np.float32) -> Value | None:
    if exponent == 0.5:
        return b.op("sqrt", x)
    if exponent not in range(1, _MAX_POWER + 1) or x.dtype != F32:
        return None
    result = x
    for _ in range(int(exponent) - 1):
        result = b.mul(result, x)
    return result
