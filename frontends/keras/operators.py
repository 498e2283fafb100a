"""Operators that stand as layers: those of `keras.ops`, and Keras 2's TensorFlow functions.

Each is a Python function, and a call is bound to its signature, so an argument that it lacks is refused.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from frontends.keras import activations, functions, numerics, signals
from frontends.keras.calls import decode
from frontends.keras.functions import dtype_of
from frontends.keras.layer import TRACE, Call, Layer, NeedsTensorFlow, Tensor, flatten, lowering
from frontends.keras.precision import HALVES
from frontends.layers.tensors import convert
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import F32, Value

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
    "converttotensor": "cast",
    "stopgradient": "identity",
    "copy": "identity",
}
_KEYWORDS = {"alpha": "negative_slope", "perm": "axes", "newshape": "shape", "multiples": "repeats"}
_ON_FLOATS = {name.replace("_", "") for name in activations.FUNCTIONS} - {"linear", "relu", "relu6", "hardtanh"}
_TABLE = {name.replace("_", ""): f for name, f in (activations.FUNCTIONS | functions.FUNCTIONS).items()}
_KERAS_3 = {name.replace("_", ""): f for name, f in (numerics.FUNCTIONS | signals.FUNCTIONS).items()}


def names() -> list[str]:
    return sorted(
        f"ops.{name}" for name in activations.FUNCTIONS | functions.FUNCTIONS | numerics.FUNCTIONS | signals.FUNCTIONS
    )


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
    if layer.is_operation and key in _KERAS_3:
        return _KERAS_3[key]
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


def lower(call: Call) -> list[Tensor]:
    b, layer, function = call.b, call.layer, find(call.layer)
    assert function
    with lowering(call):
        args, kwargs = _graph_node(call) if layer.kind == "TensorFlowOpLayer" else _plain([call.args, call.all_kwargs])
        if layer.is_operation:
            kwargs |= decode(layer.config)
        elif (
            len(args) == 1 and isinstance(args[0], list) and len(args[0]) == 1 and _key(layer) not in functions.ON_LISTS
        ):
            args = args[0]
        known = list(inspect.signature(function).parameters)[1:]
        kwargs = {
            key if key in known else _KEYWORDS.get(key, key): item
            for key, item in kwargs.items()
            if key != "name" and (item is not None or (key == "axis" and layer.is_operation))
        }
        # The same operand has many names, so those that are left fill the parameters in order.
        for key in ("x", "x1", "y", "x2", "b", "bias"):
            if key in kwargs and key not in known:
                args.append(kwargs.pop(key))
        try:
            inspect.signature(function).bind(b, *args, **kwargs)
        except TypeError as error:
            problem = f"these arguments of {title(layer)} are not supported ({error})"
            raise NeedsTensorFlow(problem, TRACE) from None
        if layer.is_operation and _key(layer) in functions.BINARY:  # in Keras 3 an array's type counts as a tensor's
            args = [functions.operands(b, x)[0] if isinstance(x, np.ndarray) else x for x in args]
        if isinstance(args[0], np.ndarray) and _key(layer) not in functions.BINARY:
            args[0] = functions.operands(b, args[0])[0]
        if _key(layer) in _ON_FLOATS:
            args[0] = convert(b, args[0], F32)
        call.states.policies.add(str(kwargs.get("dtype")))
        results = flatten(function(b, *args, **kwargs))
        same = _masked_input(call, results[0], kwargs.get("dtype"))
        return [same] if same else [Tensor(value) for value in results]


def _masked_input(call: Call, result: Value, dtype: Any) -> Tensor | None:
    """An operator ends a mask, except for a cast that has nothing to do: that gives the very same tensor back."""
    masked = [x for x in flatten([call.args, call.kwargs]) if isinstance(x, Tensor) and x.mask]
    if masked and _key(call.layer) == "cast" and result.dtype == masked[0].value.dtype:
        if dtype in HALVES:
            raise Refusal("a mask reaches a cast to 16-bit floats, which may or may not end it", "Remove the cast.")
        return masked[0]
    if masked:
        call.end_mask()
    return None
