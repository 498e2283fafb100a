"""Names the inputs of a `torch.nn.Module` after the parameters of `forward`, and finds their free axes."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from frontends.options import ImportOptions
from frontends.pytorch.functions import Function, as_leaf, name_of, unique
from frontends.pytorch.sources import WithExamples
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array


def function_of(source: WithExamples, options: ImportOptions) -> Function:
    if isinstance(source.module, torch.jit.ScriptModule):
        remedy = "Give the module that it was made from, or export it with `torch.onnx.export(..., dynamo=False)`."
        raise Refusal("this is a TorchScript module, which `torch.export` does not take", remedy)
    given = source.inputs
    args = () if isinstance(given, Mapping) else tuple(given) if type(given) in (tuple, list) else (given,)
    kwargs = dict(given) if isinstance(given, Mapping) else {}
    arguments = dict(_named(source.module, args, kwargs))
    leaves, inputs = [], list[str]()
    for path, value in pytree.tree_flatten_with_path(arguments)[0]:
        leaf = as_leaf(name := unique(name_of(path), inputs), value)
        if isinstance(leaf, np.ndarray):
            inputs.append(name)
            leaf = _fitted(name, leaf, options.input_shapes.get(name) or leaf.shape)
        leaves.append(leaf)
    if not inputs:
        raise Refusal("the example inputs hold no tensor", "Give a tensor for each input of the model.")
    dynamic = _dynamic_axes(arguments, source.dynamic_shapes)
    free = dict(zip(inputs, dynamic, strict=True))
    for name in free.keys() & options.input_shapes.keys():
        free[name] = {axis: "T" for axis, dim in enumerate(options.input_shapes[name]) if dim == "T"}
    ordered = args, {name: arguments[name] for name in arguments if name in kwargs}
    free = {name: axes for name, axes in free.items() if axes}
    return Function(source.module, pytree.tree_structure(ordered), leaves, inputs, free)


def _named(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """In the order of the parameters."""
    signature = inspect.signature(module.forward)
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        remedy = "Give one tensor, a tuple of its arguments, or a dictionary of them by name."
        raise Refusal(f"the example inputs do not fit `forward`: {error}", remedy) from None
    for name, value in bound.arguments.items():
        is_keywords = signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD
        yield from value.items() if is_keywords else [(name, value)]


def _fitted(name: str, example: Array, shape: Sequence[int | str]) -> Array:
    """The example at the sizes of --input-shape."""
    if len(shape) != example.ndim:
        problem = f"the shape {list(shape)} does not fit the input {name!r}, whose example is {list(example.shape)}"
        raise Refusal(problem, "Give --input-shape every dimension.")
    return resized(example, {axis: size for axis, size in enumerate(shape) if not isinstance(size, str)})


def resized(example: Array, sizes: Mapping[int, int]) -> Array:
    """Repeats or crops, so that the values stay ones that the model accepts, such as token numbers."""
    if not example.size:
        return np.zeros([sizes.get(axis, size) for axis, size in enumerate(example.shape)], example.dtype)
    for axis, size in sizes.items():
        example = example.take(np.arange(size), axis, mode="wrap")
    return example


def _dynamic_axes(value: Any, shapes: Any) -> Iterator[dict[int, Any]]:
    """For each tensor within `value`, its free axes. `shapes` is nested alike, and may leave out what is fixed."""
    if isinstance(value, torch.Tensor | np.ndarray):
        for axis, dim in (axes := _by_key(shapes, range(-value.ndim, value.ndim), range(value.ndim))).items():
            if isinstance(dim, int) and dim != value.shape[axis]:
                raise _misfit(f"{dim} is not the example's size, {value.shape[axis]}")
        fixed = (None, torch.export.Dim.STATIC)
        yield {axis % value.ndim: dim for axis, dim in axes.items() if not isinstance(dim, int) and dim not in fixed}
    elif isinstance(value, Mapping | tuple | list):
        parts = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
        by_key = _by_key(shapes, list(parts), list(parts))
        for key, part in parts.items():
            yield from _dynamic_axes(part, by_key.get(key))
    elif not pytree.tree_is_leaf(value):  # a registered class, whose shapes PyTorch takes as a list
        yield from _dynamic_axes(pytree.tree_leaves(value), shapes)
    elif shapes is not None:
        raise _misfit(f"the argument {value!r} is a constant")


def _by_key(shapes: Any, allowed: Sequence[Any], in_order: Sequence[Any]) -> Mapping[Any, Any]:
    if shapes is None or (isinstance(shapes, Mapping) and all(key in allowed for key in shapes)):
        return shapes or {}
    if isinstance(shapes, tuple | list) and len(shapes) == len(in_order):
        return dict(zip(in_order, shapes, strict=True))
    raise _misfit(f"{shapes!r} is no entry for each of {list(in_order)}")


def _misfit(reason: str) -> Refusal:
    remedy = 'Nest them like the arguments, as in {"x": {1: torch.export.Dim("time")}}.'
    return Refusal(f"dynamic_shapes do not fit the example inputs: {reason}", remedy)
