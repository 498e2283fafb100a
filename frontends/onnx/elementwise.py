"""ONNX operators that work element by element."""

import math
from collections.abc import Callable
from functools import reduce

from frontends.layers import activations, numeric, transcendental
from frontends.layers.tensors import holds_lengths
from frontends.onnx import precision
from frontends.onnx.element_types import code_of, dtype_of
from frontends.onnx.node import OPERATORS, Lowering, OnnxNode, lowers
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal, require
from midlevel_tosa.ir import BOOL, F32, Value

_DIRECT = {
    "Abs": "abs",
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Cos": "cos",
    "Equal": "equal",
    "Erf": "erf",
    "Exp": "exp",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Log": "log",
    "Mul": "mul",
    "Neg": "negate",
    "Not": "logical_not",
    "Or": "logical_or",
    "Reciprocal": "reciprocal",
    "Sigmoid": "sigmoid",
    "Sin": "sin",
    "Sqrt": "sqrt",
    "Sub": "sub",
    "Tanh": "tanh",
    "Where": "select",
    "Xor": "logical_xor",
}

ACTIVATIONS: dict[str, tuple[Callable[..., Value], dict[str, float]]] = {
    "Acos": (transcendental.acos, {}),
    "Acosh": (transcendental.acosh, {}),
    "Asin": (transcendental.asin, {}),
    "Asinh": (transcendental.asinh, {}),
    "Atan": (transcendental.atan, {}),
    "Atanh": (transcendental.atanh, {}),
    "Cosh": (transcendental.cosh, {}),
    "Expm1": (transcendental.expm1, {}),
    "Log1p": (transcendental.log1p, {}),
    "Sinh": (transcendental.sinh, {}),
    "Celu": (activations.celu, {"alpha": 1.0}),
    "Elu": (activations.elu, {"alpha": 1.0}),
    "HardSigmoid": (activations.hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (activations.hard_swish, {}),
    "LeakyRelu": (activations.leaky_relu, {"alpha": 0.01}),
    "Mish": (activations.mish, {}),
    "Relu": (activations.relu, {}),
    "Selu": (activations.selu, {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}),
    "Shrink": (activations.shrink, {"lambd": 0.5, "bias": 0.0}),
    "Sign": (activations.sign, {}),
    "Softplus": (activations.softplus, {}),
    "Softsign": (activations.softsign, {}),
    "Swish": (activations.swish, {"alpha": 1.0}),
    "ThresholdedRelu": (activations.thresholded_relu, {"alpha": 1.0}),
}
"""Each function, with its attributes' defaults in the order of its parameters."""

_SHORT: dict[str, Lowering] = {
    "Div": lambda b, n: b.pointwise("div" if n[0].dtype == F32 else "intdiv", n[0], n[1]),
    "Gelu": lambda b, n: activations.gelu(b, n[0], n.one_of("approximate", "none", "tanh") == "tanh"),
    "Identity": lambda b, n: n.inputs[0] or n[0],  # a sequence passes too
    "IsNaN": lambda b, n: b.op("logical_not", b.op("equal", n[0], n[0])),
    "Less": lambda b, n: b.pointwise("greater", n[1], n[0]),
    "LessOrEqual": lambda b, n: b.pointwise("greater_equal", n[1], n[0]),
    "Mean": lambda b, n: b.pointwise("div", reduce(b.add, n.operands), len(n.operands)),
    "Pow": lambda b, n: activations.power(b, n[0], n[1]),
    "PRelu": lambda b, n: activations.leaky_relu(b, n[0], n[1]),
    "Sum": lambda b, n: reduce(b.add, n.operands),
    "Tan": lambda b, n: b.op("div", b.op("sin", n[0]), b.op("cos", n[0])),
}
OPERATORS.update(_SHORT)


@lowers(*_DIRECT)
def _direct(b: Builder, node: OnnxNode) -> Value:
    return b.pointwise(_DIRECT[node.kind], *node.operands)


@lowers(*ACTIVATIONS)
def _activation(b: Builder, node: OnnxNode) -> Value:
    function, defaults = ACTIVATIONS[node.kind]
    return function(b, node[0], *(node.get(name, default) for name, default in defaults.items()))


@lowers("Floor", "Ceil", "Round")
def _rounding(b: Builder, node: OnnxNode) -> Value:
    return node[0] if holds_lengths(node[0]) else b.op(node.kind.lower(), node[0])


@lowers("Min", "Max")
def _extreme(b: Builder, node: OnnxNode) -> Value:
    return reduce(lambda x, y: b.pointwise("minimum" if node.kind == "Min" else "maximum", x, y), node.operands)


@lowers("Clip")
def _clip(b: Builder, node: OnnxNode) -> Value:
    if node.opset < 11:
        return activations.clip(b, node[0], node.get("min", None), node.get("max", None))
    x, limits = node[0], [node.optional(1), node.optional(2)]
    known = all(limit is None or (limit.constant is not None and not holds_lengths(limit)) for limit in limits)
    if known and not holds_lengths(x):
        return activations.clip(b, x, *(node.scalar(i, "a limit") if node.optional(i) else None for i in (1, 2)))
    for name, limit in zip(("maximum", "minimum"), limits, strict=True):
        x = b.pointwise(name, x, b.reshape(limit, ())) if limit else x
    return x


@lowers("Mod")
def _mod(b: Builder, node: OnnxNode) -> Value:
    x, divisor = node.operands
    return b.pointwise("rem", x, divisor) if node.get("fmod", 0) else numeric.floor_mod(b, x, divisor)


@lowers("BitShift")
def _shift(b: Builder, node: OnnxNode) -> Value:
    """A count that is negative, or not below the width, shifts every bit out."""
    (x, count), direction = node.operands, node.need("direction")
    require(direction in ("LEFT", "RIGHT") and x.dtype.kind in "iu", "it shifts integers LEFT or RIGHT")
    last = 8 * x.dtype.itemsize - 1
    fits = b.op("equal", b.pointwise("bitwise_and", count, last), count)
    if direction == "RIGHT" and x.dtype.kind == "i":
        return b.pointwise("arithmetic_right_shift", x, b.pointwise("select", fits, count, last))
    return b.pointwise("select", fits, b.pointwise(f"logical_{direction.lower()}_shift", x, count), 0)


@lowers("BitCast")
def _reinterpret(b: Builder, node: OnnxNode) -> Value:
    x, dtype = node[0], dtype_of(node.need("to"))
    require(x.dtype.itemsize == dtype.itemsize, f"{x.dtype} and {dtype} differ in size")
    if x.dtype != dtype and F32 in (x.dtype, dtype):
        raise Refusal("the bits of a float cannot be reinterpreted", "Pass the tensor in its final type.")
    return b.cast(x, dtype)


@lowers("IsInf")
def _is_infinite(b: Builder, node: OnnxNode) -> Value:
    found = b.broadcast(b.const(False, BOOL), node[0].shape)
    for name, infinity in (("detect_positive", math.inf), ("detect_negative", -math.inf)):
        if node.get(name, 1):
            found = b.op("logical_or", found, b.pointwise("equal", node[0], infinity))
    return found


@lowers("Cast", "CastLike")
def _cast(b: Builder, node: OnnxNode) -> Value:
    node.without_effect("saturate", "round_mode")  # they concern casts to 8-bit floats, which are refused
    return precision.cast(b, node.typed(0), node.need("to") if node.kind == "Cast" else code_of(node.typed(1)))


@lowers("Dropout")
def _dropout(b: Builder, node: OnnxNode) -> list[Value]:
    node.without_effect("ratio", "seed")
    drops = not node.optional(1) or node[1].constant is None or node[1].constant.any()
    if drops and node.optional(2) and node.scalar(2, "the training mode"):
        raise Refusal("dropout is in training mode", "Export the model in evaluation mode.")
    return [node[0], b.broadcast(b.const(True, BOOL), node[0].shape)] if node.opset >= 12 else [node[0]]
