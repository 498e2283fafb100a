"""Finds the shapes of a decoder's step, whose caches grow: they have T frames, and a call adds some.

x [1, new, 7]    mask [1, total]    past [1, old, 6]        as declared
x [1, 1, 7]      mask [1, T + 1]    past [1, T, 6]          right if an output is [1, T + 1, 6]
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from frontends.declared import Declared
from midlevel_tosa.dims import Dim, T, resolve
from midlevel_tosa.errors import Refusal
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import Array, Graph, TensorType
from midlevel_tosa.model import Model
from midlevel_tosa.rewrite import with_length

Types: TypeAlias = dict[str, TensorType]
_CACHE_NAME = re.compile("past|cache|kv|key|value|mem", re.IGNORECASE)


def as_cached_step(inputs: Sequence[Declared], build: Callable[[Types], Model]) -> Model | None:
    """None for any other kind of model."""
    for types in _guesses(inputs):
        try:
            model = build(types)
        except Refusal:
            continue
        if any(_extends(result.type, type) for result in model.graph.results for type in types.values()):
            _require_right_from_empty(model.graph, types, build)
            return model
    return None


def _guesses(inputs: Sequence[Declared]) -> Iterator[Types]:
    """The caches are the inputs with such names, or else those whose free length is not the first input's."""
    free = [x for x in inputs if x.free and x.free[-1]]
    names = {x.name: f"{x.signature_name or x.name} {x.dims[x.free[-1]]}" for x in free}
    named = {x.name for x in free if _CACHE_NAME.search(names[x.name])}
    others = {x.name for x in free if x is not inputs[0] and x.dims[x.free[-1]] not in filter(None, inputs[0].dims)}
    for caches in [named, *[others] * (others != named)]:
        types = {x.name: x.typed(None) for x in inputs}
        for x in free:
            length: Dim = T + 1 if "mask" in names[x.name].lower() else T if x.name in caches else 1
            types[x.name] = types[x.name].with_dim(x.free[-1], length)
        if 0 < sum(T in type.shape for type in types.values()) < len(types):
            yield types


def _extends(present: TensorType, past: TensorType) -> bool:
    if T not in past.shape or len(present.shape) != len(past.shape):
        return False
    axis = past.shape.index(T)
    added = present.shape[axis] - T
    return isinstance(added, int) and added > 0 and present == past.with_dim(axis, T + added)


def _require_right_from_empty(graph: Graph, types: Types, build: Callable[[Types], Model]) -> None:
    """An import takes T to be long, so `T > 0` has become true and `min(T, 8)` is 8. But a cache starts out empty."""
    rng = np.random.default_rng(0)
    # Rounding to 8 bits may turn a last digit's difference into a whole step.
    tolerance = 0.05 if any(x.dtype in (np.int8, np.uint8) for op in graph.ops for x in op.results) else 1e-3

    def agree(a: Array, b: Array) -> bool:
        return a.shape == b.shape and np.allclose(a, b, 0, tolerance * np.abs(b.astype(float)).max(initial=0), True)

    for frames in (0, 2):
        try:
            fixed = build({name: TensorType(x.dtype, resolve(x.shape, frames)) for name, x in types.items()}).graph
            shapes = [(x.type.static_shape, x.dtype) for x in fixed.arguments]
            given = [np.asarray(rng.random(shape) + (dtype.kind != "f"), dtype) for shape, dtype in shapes]
            results = zip(run(with_length(graph, frames), given), run(fixed, given), strict=True)
        except Refusal:
            continue
        if not all(agree(*pair) for pair in results):
            problem = f"the model treats a short cache, of {frames} frames, in another way than a long one"
            raise Refusal(problem, "Export it for whole sequences, without a cache, or give its cache a fixed size.")
