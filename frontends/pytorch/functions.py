"""A PyTorch model as a function from named tensors to named tensors, whatever the nesting of its arguments.

For `forward(x, state, gain=2)` with `state = (h, c)`, the inputs are x, state_0 and state_1, and `gain` is a constant.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from frontends.third_party import refusing_failures
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array

_CONSTANTS = (type(None), bool, int, float, str)


@dataclass
class Function:
    module: Any
    structure: Any
    """Makes `(args, kwargs)` from `leaves`."""
    leaves: list[Any]
    """The example's arguments: arrays for the inputs, and constants."""
    inputs: list[str]
    free_axes: dict[str, dict[int, Any]] = field(default_factory=dict)
    """By input and axis: a name, or a `torch.export.Dim`."""
    program: Any = None
    """The `ExportedProgram`, if that is what the user gave."""

    @property
    def examples(self) -> dict[str, Array]:
        return dict(zip(self.inputs, (x for x in self.leaves if isinstance(x, np.ndarray)), strict=True))

    @cached_property
    def outputs(self) -> list[str]:
        """The keys or fields under which the module returns them, or else output, or output_0, output_1 and so on."""
        remedy = "Check the example inputs' shapes and types, and that the model is on the CPU."
        with refusing_failures("PyTorch cannot run the model on its example inputs", remedy), self.inference():
            results = pytree.tree_flatten_with_path(self.apply(self.tensors(self.examples)))[0]
        names: list[str] = []
        for path, value in results:
            name = name_of(path)
            name = name if name[:1].isalpha() else f"output_{name}".rstrip("_")
            if isinstance(value, torch.Tensor):
                names.append(unique(name, [*self.inputs, *names]))
            else:
                require_constant(f"the output {name!r}", value)
        if not names:
            raise Refusal("the model returns no tensor", "Return its results from `forward`.")
        return names

    def tensors(self, feed: Mapping[str, Array]) -> tuple[Any, ...]:
        """Copies, since a module may write to its arguments."""
        return tuple(torch.from_numpy(np.array(feed[name], order="C")) for name in self.inputs)

    def arguments(self, tensors: Iterable[Any]) -> Any:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, np.ndarray) else leaf for leaf in self.leaves]
        return pytree.tree_unflatten(leaves, self.structure)

    def apply(self, tensors: Iterable[Any]) -> Any:
        args, kwargs = self.arguments(tensors)
        return self.module(*args, **kwargs)

    def call(self, feed: Mapping[str, Array]) -> dict[str, Array]:
        names = self.outputs
        with self.inference():
            return dict(zip(names, arrays_in(self.apply(self.tensors(feed))), strict=True))

    @contextmanager
    def inference(self) -> Iterator[None]:
        with borrowed(self.module), torch.no_grad():
            yield


@contextmanager
def borrowed(module: Any) -> Iterator[None]:
    """Puts the user's module in evaluation mode, and afterwards undoes that and whatever `forward` has stored in it.

    A deep copy would double the weights, and fails on `weight_norm`. `eval` is not called, as it may be overridden to
    change the weights.
    """
    tables = [vars(part) for part in module.modules()]
    containers = [*tables, *(x for table in tables for x in table.values() if isinstance(x, dict | list))]
    contents = [dict(x) if isinstance(x, dict) else list(x) for x in containers]
    values = [(tensor, tensor.detach().clone()) for tensor in held_tensors(module)]
    try:
        for part in module.modules():
            part.training = False
        yield
    finally:
        for container, content in zip(containers, contents, strict=True):
            if _identities(container) != _identities(content):  # some containers are frozen
                container.clear()
                container.update(content) if isinstance(container, dict) else container.extend(content)
        for tensor, value in values:
            if not is_same(tensor, value):
                tensor.detach().copy_(value)


def _identities(container: dict[Any, Any] | list[Any]) -> list[tuple[Any, int]]:
    return [(key, id(x)) for key, x in (container.items() if isinstance(container, dict) else enumerate(container))]


def held_tensors(module: Any) -> list[Any]:
    """Buffers and tensors in attributes: where a module can keep state."""
    found = (x for part in module.modules() for x in tensors_in(list(vars(part).values())))
    return [tensor for tensor in found if not isinstance(tensor, torch.nn.Parameter)]


def is_same(a: Any, b: Any) -> bool:
    return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())


def tensors_in(tree: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def arrays_in(tree: Any) -> list[Array]:
    return [tensor.numpy(force=True).copy() for tensor in tensors_in(tree)]


def as_leaf(name: str, value: Any) -> Any:
    if not isinstance(value, torch.Tensor | np.ndarray):
        require_constant(f"the input {name!r}", value)
        return value
    with refusing_failures(f"the input {name!r} is no plain array", "Give dense float32 or integer tensors."):
        return arrays_in(torch.as_tensor(value))[0]


def require_constant(what: str, value: Any) -> None:
    """An object that PyTorch cannot look into may hide tensors, which would be frozen or lost."""
    if not isinstance(value, _CONSTANTS):
        remedy = "Wrap the model in a module that takes and returns tensors, alone or in tuples, lists or dictionaries."
        raise Refusal(f"{what} is a {type(value).__name__}, not a tensor", remedy)


def name_of(path: Sequence[Any]) -> str:
    """Joins the keys, indices and attributes that lead to a leaf."""
    return "_".join(str(getattr(key, part)) for key in path for part in ("key", "idx", "name") if hasattr(key, part))


def unique(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_out"
    return name
