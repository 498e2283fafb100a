"""TFLite operators that work element by element, or combine the elements along axes."""

import functools

from frontends.layers import activations, numeric
from frontends.layers.activations import Activation
from frontends.layers.tensors import axis_of, convert, holds_lengths, reduce
from frontends.tflite.node import LOWERINGS, Lowering, TfliteNode, lowering
from midlevel_tosa.builder import Builder
from midlevel_tosa.dims import product
from midlevel_tosa.errors import require
from midlevel_tosa.ir import F32, Value

ACTIVATIONS: dict[str, Activation] = {
    "NONE": activations.identity,
    "RELU": activations.relu,
    "RELU_N1_TO_1": lambda b, x: activations.clip(b, x, -1, 1),
    "RELU6": lambda b, x: activations.clip(b, x, 0, 6),
    "TANH": activations.tanh,
}

_UNARY = {name: name.lower() for name in ("ABS", "COS", "EXP", "LOG", "LOGICAL_NOT", "RSQRT", "SIN", "SQRT", "TANH")}
_UNARY |= {"LOGISTIC": "sigmoid", "NEG": "negate"}
_BINARY = {name: name.lower() for name in ("EQUAL", "GREATER", "GREATER_EQUAL", "LOGICAL_AND", "LOGICAL_OR")}
_BINARY |= {"BITWISE_XOR": "bitwise_xor"}
_REDUCTIONS = {"SUM": "reduce_sum", "REDUCE_PROD": "reduce_product", "MEAN": "reduce_mean"}

_SHORT: dict[str, Lowering] = {
    "ADD_N": lambda b, n: functools.reduce(b.add, n.operands[1:], n[0]),
    "ELU": lambda b, n: activations.elu(b, n[0]),
    "FLOOR_DIV": lambda b, n: numeric.floor_divide(b, n[0], n[1]),
    "FLOOR_MOD": lambda b, n: numeric.floor_mod(b, n[0], n[1]),
    "GELU": lambda b, n: activations.gelu(b, n[0], n.get("approximate")),
    "HARD_SWISH": lambda b, n: activations.hard_swish(b, n[0]),
    "LEAKY_RELU": lambda b, n: activations.leaky_relu(b, n[0], n.get("alpha")),
    "LESS": lambda b, n: b.pointwise("greater", n[1], n[0]),
    "LESS_EQUAL": lambda b, n: b.pointwise("greater_equal", n[1], n[0]),
    "NOT_EQUAL": lambda b, n: b.op("logical_not", b.pointwise("equal", n[0], n[1])),
    "POW": lambda b, n: activations.power(b, n[0], n[1]),
    "PRELU": lambda b, n: activations.leaky_relu(b, n[0], n[1]),
    "RELU_0_TO_1": lambda b, n: activations.clip(b, n[0], 0, 1),
    "SIGN": lambda b, n: activations.sign(b, n[0]),
    "SQUARE": lambda b, n: b.mul(n[0], n[0]),
    "SQUARED_DIFFERENCE": lambda b, n: b.mul(b.sub(n[0], n[1]), b.sub(n[0], n[1])),
}
LOWERINGS.update(_SHORT)


def activate(b: Builder, node: TfliteNode, x: Value) -> Value:
    """The fused activation. Outside the recurrent operators, the runtimes know only those that clip."""
    return ACTIVATIONS[node.one_of("fused_activation_function", "NONE", "RELU", "RELU_N1_TO_1", "RELU6")](b, x)


@lowering(*_UNARY)
def _unary(b: Builder, node: TfliteNode) -> Value:
    return b.op(_UNARY[node.kind], node[0])


@lowering(*_BINARY)
def _binary(b: Builder, node: TfliteNode) -> Value:
    return b.pointwise(_BINARY[node.kind], node[0], node[1])


@lowering("MAXIMUM", "MINIMUM", any_type=True)
def _extreme(b: Builder, node: TfliteNode) -> Value:
    return b.pointwise(node.kind.lower(), node[0], node[1])


@lowering("ADD", "SUB", "MUL", "DIV")
def _arithmetic(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("pot_scale_int16")
    name = "intdiv" if node.kind == "DIV" and node[0].dtype != F32 else node.kind.lower()
    return activate(b, node, b.pointwise(name, node[0], node[1]))


@lowering("RELU", "RELU6", "RELU_N1_TO_1")
def _rectifier(b: Builder, node: TfliteNode) -> Value:
    return ACTIVATIONS[node.kind](b, node[0])


@lowering("FLOOR", "CEIL", "ROUND")
def _rounding(b: Builder, node: TfliteNode) -> Value:
    return node[0] if holds_lengths(node[0]) else b.op(node.kind.lower(), node[0])


@lowering("CAST", any_type=True)
def _cast(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("in_data_type", "out_data_type")  # the runtimes go by the tensors' types
    return convert(b, node[0], node.output().dtype)


@lowering("SELECT", "SELECT_V2", any_type=True)
def _select(b: Builder, node: TfliteNode) -> Value:
    condition = node[0]
    if node.kind == "SELECT" and condition.rank == 1:  # it then picks whole rows
        condition = b.reshape(condition, (*condition.shape, *[1] * (node[1].rank - 1)))
    return b.pointwise("select", condition, node[1], node[2])


@lowering("SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
def _normalize(b: Builder, node: TfliteNode) -> Value:
    x, last = node[0], axis_of(-1, node[0].rank)
    if node.kind == "SOFTMAX":
        return activations.softmax(b, b.mul(x, node.get("beta")))
    if node.kind == "LOG_SOFTMAX":
        return activations.log_softmax(b, x)
    norm = b.op("sqrt", reduce(b, "reduce_sum", b.mul(x, x), [last]))
    return b.op("div", x, b.pointwise("maximum", norm, 1e-6))


@lowering(*_REDUCTIONS, "REDUCE_ALL", "REDUCE_ANY")
@lowering("REDUCE_MAX", "REDUCE_MIN", any_type=True)
def _reduce(b: Builder, node: TfliteNode) -> Value:
    x, keep = node[0], node.get("keep_dims")
    axes = sorted({axis_of(axis, x.rank) for axis in node.ints(1, "the axes")}) if x.rank else []
    if node.is_quantized:
        sides = {(*side.scales, *side.zero_points) for side in (node.input(0), node.output())}
        require(len(sides) == 1, "its input and output differ in scale or zero point")
    if node.kind == "MEAN" and x.dtype != F32:
        count = b.const(product(x.shape[axis] for axis in axes), x.dtype)
        return b.pointwise("intdiv", reduce(b, "reduce_sum", x, axes, keep), count)
    return reduce(b, _REDUCTIONS.get(node.kind, node.kind.lower()), x, axes, keep)


@lowering("ARG_MAX", "ARG_MIN", any_type=True)
def _position(b: Builder, node: TfliteNode) -> Value:
    node.without_effect("output_type")  # the output tensor says the same
    x = node[0] if node.kind == "ARG_MAX" else b.op("negate" if node[0].dtype == F32 else "bitwise_not", node[0])
    return b.cast(b.op("argmax", x, axis=node.axis(1, x.rank)), node.output().dtype)


@lowering("CUMSUM")
def _running_sum(b: Builder, node: TfliteNode) -> Value:
    return numeric.running_sum(b, node[0], node.axis(1, node[0].rank), node.get("exclusive"), node.get("reverse"))
