"""Keras's activation functions, with its names for their parameters."""

from collections.abc import Callable
from typing import Any

from frontends.keras.files import parse
from frontends.keras.layer import LAYERS, Call, NeedsTensorFlow, Tensor, apply
from frontends.layers import activations as shared
from frontends.layers.tensors import axes_of, axis_of, reduce, split_evenly
from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Value


def relu(
    b: Builder, x: Value, negative_slope: float = 0, max_value: float | None = None, threshold: float = 0
) -> Value:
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
    "silu": lambda b, x: shared.swish(b, x),
    "swish": lambda b, x: shared.swish(b, x),
    "tanh": shared.tanh,
    "sigmoid": shared.sigmoid,
    "softmax": softmax,
    "log_softmax": shared.log_softmax,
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
    "squareplus": lambda b, x: b.mul(b.add(x, b.op("sqrt", b.add(b.mul(x, x), 4))), 0.5),
}
_TENSORFLOW_NAMES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}


def activation(call: Call, key: str = "activation") -> shared.Activation:
    """The function that a setting names. It may also be a layer, such as LeakyReLU."""

    setting: Any = call.get(key, "linear")
    if isinstance(setting, dict):
        is_keras = (setting.get("module") or "keras").split(".")[0] in ("keras", "tf_keras", "tensorflow")
        if is_keras and setting["class_name"] == "function":
            setting = setting["config"]
        elif is_keras and setting["class_name"] in LAYERS:
            layer = parse(setting, call.version)
            return lambda b, x: apply(Call(b, layer, [Tensor(x)], {}, call.states))[0].value
    if setting == "hard_sigmoid" and call.version == 2:
        return lambda b, x: shared.hard_sigmoid(b, x, 0.2)
    name = _TENSORFLOW_NAMES.get(setting, setting) if isinstance(setting, str) else None
    if name is None or name not in FUNCTIONS:
        shown = name or (setting["config"] if isinstance(setting["config"], str) else setting["class_name"])
        remedy = "Use a built-in activation, or install the `tensorflow` extra and allow the file's code to run."
        raise NeedsTensorFlow(f"the activation {shown!r} is custom or not supported", remedy)
    return FUNCTIONS[name]
