"""The calls of a functional model's layers, as its description gives them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from frontends.keras.functions import operands
from frontends.keras.layer import DAMAGED, Layer, Tensor
from midlevel_tosa.builder import Builder
from midlevel_tosa.errors import Refusal

_MASKS = ("query_mask", "value_mask", "key_mask", "attention_mask")
# What a layer calls its arguments after the first.
_PARAMETERS = {
    **dict.fromkeys(("MultiHeadAttention", "GroupedQueryAttention", "GroupQueryAttention"), ("value", "key", *_MASKS)),
    **dict.fromkeys(("RNN", "SimpleRNN", "GRU", "LSTM", "Bidirectional"), ("initial_state", "mask")),
    **dict.fromkeys(("ConvLSTM1D", "ConvLSTM2D"), ("initial_state", "mask")),
    **dict.fromkeys(("Softmax", "GlobalAveragePooling1D", "Attention", "AdditiveAttention"), ("mask",)),
}
_FIRST = ("inputs", "sequences", "sequence", "x", "data", "query")


@dataclass(frozen=True)
class Reference:
    """One output of one call of a layer."""

    layer: str
    node: int
    output: int


def is_reference(item: Any) -> bool:
    return isinstance(item, list) and len(item) in (3, 4) and isinstance(item[0], str) and isinstance(item[1], int)


def decode(item: Any) -> Any:
    """Arguments as Python values, with references in the place of tensors."""
    if is_reference(item):
        return item[2] if item[0] == "_CONSTANT_VALUE" else Reference(*item[:3])
    if isinstance(item, list):
        return [decode(part) for part in item]
    if not isinstance(item, dict):
        return item
    kind, config = item.get("class_name"), item.get("config", {})
    if kind == "__keras_tensor__":
        return Reference(*config["keras_history"])
    if kind in ("__numpy__", "__tensor__"):
        return np.array(config["value"], config["dtype"])
    if kind == "__slice__":
        return {key: decode(part) for key, part in config.items()}
    return ... if kind == "__ellipsis__" else {key: decode(part) for key, part in item.items()}


def arguments(node: Any) -> tuple[list[Any], dict[str, Any]]:
    """Keras 2 stores the first argument alone, and the keyword arguments with each of its tensors."""
    if isinstance(node, dict) and "args" in node:
        return [decode(item) for item in node["args"]], decode(node.get("kwargs", {}))
    first = node
    while not is_reference(first):
        if not first or not isinstance(first, dict | list):
            raise Refusal("a call of one of its layers names no input", DAMAGED)
        first = next(iter(first.values())) if isinstance(first, dict) else first[0]
    return [decode(node)], decode(first[3]) if first[3:] else {}


def substitute(item: Any, lookup: Callable[[Reference], Tensor]) -> Any:
    if isinstance(item, dict):
        return {key: substitute(part, lookup) for key, part in item.items()}
    if isinstance(item, list | tuple):
        return [substitute(part, lookup) for part in item]
    return lookup(item) if isinstance(item, Reference) else item


def in_one_form(b: Builder, layer: Layer, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """A layer's input by position and all else by name, however the model passed them. Arrays become tensors."""
    if not args and (first := next((name for name in _FIRST if name in kwargs), None)):
        args, kwargs = [kwargs[first]], {name: item for name, item in kwargs.items() if name != first}
    if len(args[1:]) <= len(names := _PARAMETERS.get(layer.kind, ())):
        args, kwargs = args[:1], kwargs | dict(zip(names, args[1:], strict=False))
    return _as_tensors(b, args), _as_tensors(b, kwargs)


def _as_tensors(b: Builder, item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _as_tensors(b, part) for key, part in item.items()}
    if isinstance(item, list):
        return [_as_tensors(b, part) for part in item]
    return Tensor(operands(b, item)[0]) if isinstance(item, np.ndarray) else item
