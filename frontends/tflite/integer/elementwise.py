"""Quantized arithmetic and activations, and changes of quantization."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from frontends.quantized import activations, arithmetic, scaling, tables
from frontends.quantized.scaling import Quantized, centred, clamp, rescale, round_away
from frontends.tflite.integer.operands import (
    BYTES,
    RANGES,
    fixed_result,
    fused_bounds,
    integer_lowering,
    operand,
    plain,
    result,
)
from frontends.tflite.node import TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, I8, I16, U8, Array, Value

_FUNCTIONS: dict[str, tables.RealFunction] = {
    "EXP": np.exp,
    "LOG": np.log,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x).astype(F32)),
    "TANH": np.tanh,
    "ELU": lambda x: np.where(x < 0, np.exp(x).astype(F32) - 1, x),
}


@lowering("QUANTIZE", any_type=True)
def _quantize(b: Builder, node: TfliteNode) -> Value:
    if node[0].dtype == F32:
        return scaling.quantize(b, node[0], result(node))
    return scaling.requantize(b, operand(node), result(node))


@integer_lowering("DEQUANTIZE")
def _dequantize(b: Builder, node: TfliteNode) -> Value:
    return scaling.dequantize(b, operand(node))


@integer_lowering("ADD", "SUB")
def _add(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("pot_scale_int16")  # TFLite Micro has one kernel for all scales
    x, y = operand(node), operand(node, 1)
    return arithmetic.add(b, x, y, result(node), fused_bounds(node), node.kind.lower())


@integer_lowering("MUL")
def _multiply(b: Builder, node: TfliteNode) -> Value:
    return arithmetic.multiply(b, operand(node), operand(node, 1), result(node), fused_bounds(node))


@integer_lowering("DIV", types=BYTES)
def _divide(b: Builder, node: TfliteNode) -> Value:
    node.note("A quantized DIV gives 0 for tiny quotients, for which TFLite Micro's result is undefined.")
    return arithmetic.divide(b, operand(node), operand(node, 1), result(node), fused_bounds(node))


@integer_lowering("SQUARED_DIFFERENCE")
def _squared_difference(b: Builder, node: TfliteNode) -> Value:
    return arithmetic.squared_difference(b, operand(node), operand(node, 1), result(node))


def _running_sum(b: Builder, node: TfliteNode, total: Value) -> Value:
    """Ends a sum of centred values. TFLite Micro starts it at the integer 0, rather than at the real one."""
    x, to = operand(node), result(node)
    if x.zero_point:
        node.note(f"As in TFLite Micro, a quantized {node.kind} subtracts its input's zero point once too often.")
    return rescale(b, b.mul(b.sub(total, x.zero_point), 2**19), x.scale / (2**19 * to.scale), to)


@integer_lowering("ADD_N", types=[I8])
def _add_n(b: Builder, node: TfliteNode) -> Value:
    first = operand(node)
    if any(operand(node, i).quantization != first.quantization for i in range(len(node.inputs))):
        node.note("As in TFLite Micro, a quantized ADD_N reads all its inputs with the first one's scale.")
    return _running_sum(b, node, reduce(b.add, (centred(b, replace(first, value=x)) for x in node.operands)))


@integer_lowering("CUMSUM", types=[I8])
def _cumulative_sum(b: Builder, node: TfliteNode) -> Value:
    return _running_sum(b, node, plain(b, node, centred(b, operand(node))))


@integer_lowering("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", types=BYTES)
def _compare(b: Builder, node: TfliteNode) -> Value:
    return plain(b, node, *arithmetic.comparable(b, operand(node), operand(node, 1)))


@integer_lowering("MAXIMUM", "MINIMUM")
def _extreme(b: Builder, node: TfliteNode) -> Value:
    if any(operand(node, i).quantization != result(node) for i in (0, 1)):
        node.note(f"As in TFLite Micro, {node.kind} ignores that its tensors are quantized differently.")
    return plain(b, node)


@integer_lowering("CONCATENATION")
def _concatenate(b: Builder, node: TfliteNode) -> Value:
    to = result(node)

    def converted(x: Quantized) -> Value:
        if x.quantization == to:
            return x.value
        if to.dtype == I16:
            node.note("As in TFLite Micro, an int16 CONCATENATION ignores that its tensors' scales differ.")
            return x.value
        ratio = np.float32(x.scale) * (1 / np.float32(to.scale))
        entries = round_away(tables.every_value(x.value.dtype) * ratio - x.zero_point * ratio) + to.zero_point
        return tables.look_up(b, x.value, np.clip(entries, *to.limits).astype(to.dtype))

    node.one_of("fused_activation_function", "NONE")
    return plain(b, node, *(converted(operand(node, i)) for i in range(len(node.inputs))))


@integer_lowering("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1")
def _relu(b: Builder, node: TfliteNode) -> Value:
    x, to = operand(node), result(node)
    if node.kind == "RELU6" and to.dtype != U8:
        if x.quantization != to:
            node.note("As in TFLite Micro, RELU6 ignores that its output is quantized differently from its input.")
        return clamp(b, x.value, x.quantization.bounds(0, 6))
    return activations.relu(b, x, to, to.bounds(*RANGES[node.kind]))


@integer_lowering("LEAKY_RELU")
def _leaky_relu(b: Builder, node: TfliteNode) -> Value:
    return activations.leaky_relu(b, operand(node), result(node), node.get("alpha"))


@integer_lowering("PRELU")
def _prelu(b: Builder, node: TfliteNode) -> Value:
    return activations.prelu(b, operand(node), operand(node, 1), result(node))


@integer_lowering("ABS")
def _absolute(b: Builder, node: TfliteNode) -> Value:
    return activations.absolute(b, operand(node), result(node))


@integer_lowering("HARD_SWISH", types=BYTES)
def _hard_swish(b: Builder, node: TfliteNode) -> Value:
    return activations.hard_swish(b, operand(node), result(node))


@integer_lowering("ELU", types=BYTES)
@integer_lowering("EXP", "LOG")
def _sampled(b: Builder, node: TfliteNode) -> Value:
    return tables.sampled(b, operand(node), result(node), _FUNCTIONS[node.kind])


@integer_lowering("RSQRT", types=[I8, I16])
def _rsqrt(b: Builder, node: TfliteNode) -> Value:
    return activations.rsqrt(b, operand(node), result(node))


@integer_lowering("LOGISTIC", "TANH")
def _sigmoid(b: Builder, node: TfliteNode) -> Value:
    x = operand(node)
    if x.value.dtype == U8:
        return tables.sampled(b, x, result(node), _FUNCTIONS[node.kind])
    if node.kind == "TANH":
        return activations.tanh(b, x, fixed_result(node, 2**-15 if x.value.dtype == I16 else 2**-7, 0))
    return activations.sigmoid(b, x, fixed_result(node, *((2**-15, 0) if x.value.dtype == I16 else (2**-8, -128))))


@integer_lowering("GELU")
def _gelu(b: Builder, node: TfliteNode) -> Value:
    def exact(x: Array) -> Array:
        return np.asarray(x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)))

    def approximate(x: Array) -> Array:
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))

    return tables.sampled(b, operand(node), result(node), approximate if node.get("approximate") else exact)
