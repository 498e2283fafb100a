"""Operators that stand as layers: those of `keras.ops`, and Keras 2's TensorFlow functions.

Each is a Python function, and a call is bound to its signature, so an argument that it lacks is refused.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from frontends.keras import activations, functions
from frontends.keras.functions import dtype_of
from frontends.keras.layer import Call, Layer, Tensor, flatten
from midlevel_tosa.errors import Refusal

__all__ = ["dtype_of", "find", "is_operator", "lower", "names", "title"]

_WRAPPERS = ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "InstanceProperty", "InstanceMethod")
_NAMESPACES = ("", "math", "nn", "linalg", "__operators__", "compat.v1", "compat.v1.nn")
_SYNONYMS = {
    "addv2": "add",
    "biasadd": "add",
    "sub": "subtract",
    "mul": "multiply",
    **dict.fromkeys(("truediv", "truedivide", "realdiv"), "divide"),
    "pow": "power",
    "abs": "absolute",
    "neg": "negative",
    "eq": "equal",
    "ne": "notequal",
    "amax": "max",
    "amin": "min",
    "concat": "concatenate",
    "concatv2": "concatenate",
    "pack": "stack",
    "clipbyvalue": "clip",
    "reverse": "flip",
    "batchmatmulv2": "matmul",
    "converttotensor": "identity",
    "stopgradient": "identity",
    "copy": "identity",
}
_KEYWORDS = {"alpha": "negative_slope", "perm": "axes", "newshape": "shape", "multiples": "repeats"}
_TABLE = {name.replace("_", ""): f for name, f in (activations.FUNCTIONS | functions.FUNCTIONS).items()}


def names() -> list[str]:
    return sorted(f"ops.{name}" for name in activations.FUNCTIONS | functions.FUNCTIONS)


def is_operator(layer: Layer) -> bool:
    return layer.is_operation or layer.kind in _WRAPPERS


def title(layer: Layer) -> str:
    if layer.kind == "TensorFlowOpLayer":
        return str(layer.config["node_def"]["op"])
    return str(layer.config.get("function", layer.kind)) if layer.kind in _WRAPPERS else layer.kind


def _key(layer: Layer) -> str:
    name = title(layer).rpartition(".")[2].lower().removeprefix("reduce_").replace("_", "")
    return _SYNONYMS.get(name, name)


def find(layer: Layer) -> Callable[..., Any] | None:
    key = _key(layer)
    if title(layer).rpartition(".")[0] not in _NAMESPACES or title(layer) == "compat.v1.where":
        return None  # the same name means something else there, as in `image.transpose`
    if not layer.is_operation and key in functions.TENSORFLOW:
        return functions.TENSORFLOW[key]
    return _TABLE.get(key) if layer.is_operation or key not in functions.KERAS_ONLY else None


def _plain(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _plain(part) for key, part in item.items()}
    return (
        [_plain(part) for part in item] if isinstance(item, list) else item.value if isinstance(item, Tensor) else item
    )


def _graph_node(call: Call) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a TensorFlowOpLayer, which holds one node of a TensorFlow graph."""
    node, tensors = call["node_def"], [tensor.value for tensor in call.tensors]
    constants = {int(i): item for i, item in call.get("constants", {}).items()}
    args: list[Any] = [constants[i] if i in constants else tensors.pop(0) for i in range(len(tensors) + len(constants))]
    kwargs = {}
    for key, attribute in node.get("attr", {}).items():
        if key == "DstT":
            kwargs["dtype"] = attribute["type"].removeprefix("DT_").lower().replace("float", "float32")
        elif (
            not key.startswith(("T", "_")) and key not in ("N", "SrcT", "Index") and attribute != {"s": "TkhXQw=="}
        ):  # NHWC, in base 64
            ((kind, item),) = attribute.items()
            item = [int(i) for i in item.get("i", [])] or None if kind == "list" else int(item) if kind == "i" else item
            kwargs[{"keep_dims": "keepdims", "squeeze_dims": "axis"}.get(key, key)] = item
    if node["op"] in ("ConcatV2", "Pack"):
        args = [args[:-1], args[-1]] if node["op"] == "ConcatV2" else [args]
    return args, kwargs


def lower(call: Call, decode: Callable[[Any], Any]) -> list[Tensor]:
    """Keras 3 ends a mask at an operator."""
    b, layer, function = call.b, call.layer, find(call.layer)
    assert function
    with b.at(layer.location):
        if call.version == 2 and any(isinstance(x, Tensor) and x.mask for x in flatten([call.args, call.kwargs])):
            raise Refusal("a mask reaches this operator", "Remove the masking before it.")
        args, kwargs = _graph_node(call) if layer.kind == "TensorFlowOpLayer" else _plain([call.args, call.all_kwargs])
        if layer.is_operation:
            kwargs |= decode(layer.config)
        elif (
            len(args) == 1 and isinstance(args[0], list) and len(args[0]) == 1 and _key(layer) not in functions.ON_LISTS
        ):
            args = args[0]
        known = inspect.signature(function).parameters
        kwargs = {
            key if key in known else _KEYWORDS.get(key, key): item
            for key, item in kwargs.items()
            if key != "name" and (item is not None or (key == "axis" and layer.is_operation))
        }
        # The same operand has many names, so those that are left fill the parameters in order.
        for key in ("x", "x1", "y", "x2", "b", "bias"):
            if key in kwargs and (key not in known or key == "b") and _key(layer) != "squareplus":
                args.append(kwargs.pop(key))
        try:
            inspect.signature(function).bind(b, *args, **kwargs)
        except TypeError as error:
            problem = f"these arguments of {title(layer)} are not supported ({error})"
            raise Refusal(problem, "Call it without them.") from None
        if isinstance(args[0], np.ndarray) and _key(layer) not in functions.BINARY:
            args[0] = functions.operands(b, args[0])[0]
        return [Tensor(value) for value in flatten(function(b, *args, **kwargs))]
