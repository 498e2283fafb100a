"""Keras's activation functions, with its names for their parameters."""

from collections.abc import Callable
from typing import Any

from frontends.keras.layer import SUPPLY, TRACE, Call, NeedsTensorFlow, Tensor, apply
from frontends.keras.provenance import Origin, Symbol, function_of
from frontends.layers import activations as shared
from frontends.layers.tensors import axes_of, axis_of, convert, reduce, split_evenly
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import F32, Value


def relu(
    b: Builder, x: Value, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0
) -> Value:
    x = convert(b, x, F32) if negative_slope else x
    if negative_slope and max_value is None and not threshold:
        return shared.leaky_relu(b, x, negative_slope)
    y = shared.thresholded_relu(b, x, threshold) if threshold else x
    if max_value is not None or not threshold:
        y = shared.clip(b, y, 0, max_value)
    return b.sub(y, b.mul(shared.relu(b, b.sub(threshold, x)), negative_slope)) if negative_slope else y


def softmax(b: Builder, x: Value, axis: int | list[int] | None = -1) -> Value:
    axes = axes_of([axis] if isinstance(axis, int) else axis or range(x.rank), x.rank)
    if len(axes) == 1:
        return shared.softmax(b, x, axes[0])
    powers = b.op("exp", b.sub(x, reduce(b, "reduce_max", x, axes)))
    return b.op("div", powers, reduce(b, "reduce_sum", powers, axes))


def _log_softmax(b: Builder, x: Value, axis: int | list[int] | None = -1) -> Value:
    if isinstance(axis, int):
        return shared.log_softmax(b, x, axis_of(axis, x.rank))
    axes = axes_of(axis or range(x.rank), x.rank)
    shifted = b.sub(x, reduce(b, "reduce_max", x, axes))
    return b.sub(shifted, b.op("log", reduce(b, "reduce_sum", b.op("exp", shifted), axes)))


def _squareplus(builder: Builder, x: Value, b: float = 4) -> Value:
    return builder.mul(builder.add(x, builder.op("sqrt", builder.add(builder.mul(x, x), b))), 0.5)


def _leaky_relu(b: Builder, x: Value, negative_slope: float = 0.2) -> Value:
    return shared.leaky_relu(b, x, negative_slope)


def _hard_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return shared.shrink(b, x, threshold, 0)


def _soft_shrink(b: Builder, x: Value, threshold: float = 0.5) -> Value:
    return shared.shrink(b, x, threshold, threshold)


def _glu(b: Builder, x: Value, axis: int = -1) -> Value:
    signal, gate = split_evenly(b, x, axis_of(axis, x.rank), 2)
    return b.mul(signal, shared.sigmoid(b, gate))


def _sparse_plus(b: Builder, x: Value) -> Value:
    ramp = shared.relu(b, b.add(x, 1))
    return b.pointwise("select", b.pointwise("greater", 1, x), b.mul(b.mul(ramp, ramp), 0.25), x)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "linear": shared.identity,
    "relu": relu,
    "relu6": lambda b, x: shared.clip(b, x, 0, 6),
    "leaky_relu": _leaky_relu,
    "elu": shared.elu,
    "selu": lambda b, x: shared.selu(b, x),
    "celu": shared.celu,
    "gelu": shared.gelu,
    "glu": _glu,
    "mish": shared.mish,
    "silu": shared.swish,
    "swish": shared.swish,
    "tanh": shared.tanh,
    "sigmoid": shared.sigmoid,
    "softmax": softmax,
    "log_softmax": _log_softmax,
    "softplus": shared.softplus,
    "softsign": shared.softsign,
    "exponential": lambda b, x: b.op("exp", x),
    "hard_sigmoid": lambda b, x: shared.hard_sigmoid(b, x, 1 / 6),
    "hard_silu": shared.hard_swish,
    "hard_swish": shared.hard_swish,
    "hard_tanh": lambda b, x: shared.clip(b, x, -1, 1),
    "hard_shrink": _hard_shrink,
    "soft_shrink": _soft_shrink,
    "tanh_shrink": lambda b, x: b.sub(x, shared.tanh(b, x)),
    "log_sigmoid": lambda b, x: b.op("negate", shared.softplus(b, b.op("negate", x))),
    "sparse_sigmoid": lambda b, x: shared.hard_sigmoid(b, x, 0.5),
    "sparse_plus": _sparse_plus,
    "squareplus": _squareplus,
}
TENSORFLOW_NAMES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}


def activation(call: Call, key: str = "activation") -> shared.Activation:
    """The function that a setting names. It may also be a layer, such as LeakyReLU."""
    setting: Any = call.get(key, "linear")
    if layer := next((child for child in call.layer.children if child.role == key), None):
        return lambda b, x: apply(Call(b, layer, [Tensor(x)], {}, call.states))[0].value
    symbol = function_of(setting, call.layer.release)
    if symbol is None or symbol.origin == Origin.USER:
        raise NeedsTensorFlow(f"the activation {symbol.name if symbol else 'lambda'!r} is custom", SUPPLY)
    name = TENSORFLOW_NAMES.get(symbol.name, symbol.name)
    if name not in FUNCTIONS:
        raise NeedsTensorFlow(f"the activation {name!r} is custom or not supported", TRACE)
    if symbol.origin == Origin.UNKNOWN and not call.states.is_live:
        _say_what_is_assumed(call, name)
    return _variant(symbol, call.version) or FUNCTIONS[name]


def _variant(symbol: Symbol, version: int) -> shared.Activation | None:
    """Where a name means something else than in Keras 3's `keras.activations`."""
    if symbol.name == "gelu" and symbol.module.startswith(("keras.ops", "keras.src.ops")):
        return lambda b, x: shared.gelu(b, x, approximate=True)
    if symbol.name == "hard_sigmoid" and (version == 2 or symbol.module.startswith("tf_keras")):
        return lambda b, x: shared.hard_sigmoid(b, x, 0.2)
    return None


def _say_what_is_assumed(call: Call, name: str) -> None:
    """For the names whose other meanings are common. Keras 2 documents no `leaky_relu`, so users wrote their own."""
    if name == "leaky_relu" and call.version == 2:
        text = (
            "The file does not say whose activation 'leaky_relu' is. It is taken to be tf.nn.leaky_relu, with a slope "
            "of 0.2. To settle it, give --custom-objects a file that defines or imports the one that the model used."
        )
        call.states.warnings[text] = None
    elif name == "gelu" and call.version == 3:
        text = (
            "The activation 'gelu' is the exact one, as when Keras loads the file. Before 3.16, Keras saved the "
            "approximate keras.ops.gelu under the same name: for that one, import it in a file for --custom-objects."
        )
        call.states.notes[text] = None
