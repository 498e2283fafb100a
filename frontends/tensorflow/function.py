"""A model as a TensorFlow function from a list of tensors to a list of tensors."""

from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import tensorflow as tf

from frontends.options import ImportOptions
from midlevel_tosa.errors import Refusal
from midlevel_tosa.ir import Array

_WRITES = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign")


@dataclass
class Keys:
    """What a model that takes or gives a dictionary calls its ports."""

    inputs: dict[str, str] = field(default_factory=dict)
    """By the input's own name."""
    outputs: list[str | None] = field(default_factory=list)
    """In order. Known once the model has been called."""


class Function:
    """Its state is a value that callers pass around, so a live model is left as it was found."""

    def __init__(
        self,
        runtime: str,
        call: Callable[[list[Any]], list[Any]],
        inputs: Sequence[Any],
        output_names: Sequence[str],
        options: ImportOptions,
        restart: Callable[[], None] = lambda: None,
        keys: Keys | None = None,
        policies: Set[str] = frozenset(),
    ) -> None:
        """`policies` are the 16-bit ones that the source has. The function computes in float32."""
        self.runtime, self.keys, self.policies, self._call = runtime, keys or Keys(), set(policies), call
        self.notes: list[str] = []
        self.warnings: list[str] = []
        options = self.by_own_names(options)
        self.inputs = [_specialised(spec, options, first=i == 0) for i, spec in enumerate(inputs)]
        self._function = tf.function(lambda *tensors: call(list(tensors)), autograph=True)
        self.concrete = self._function.get_concrete_function(*self.inputs)
        count = len(self.concrete.structured_outputs)
        distinct = len(set(output_names)) == len(output_names) == count
        self.output_names = list(output_names) if distinct else [f"output_{i}" for i in range(count)]

        graph = self.concrete.graph.as_graph_def()
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        self.is_stateful = any(node.op.startswith(_WRITES) for node in nodes)
        self._variables = list(self.concrete.variables) if self.is_stateful else []
        with self.holding(self.state()):
            restart()
            self.initial = self.state()

    def by_own_names(self, options: ImportOptions) -> ImportOptions:
        """An option may name an input by its key."""
        own: dict[Any, str] = {key: name for name, key in self.keys.inputs.items()}
        return replace(
            options,
            input_shapes={own.get(name, name): shape for name, shape in options.input_shapes.items()},
            fixed={own.get(name, name): value for name, value in options.fixed.items()},
            time_axes={own.get(name, name): axis for name, axis in options.time_axes.items()},
            state_inputs=tuple(own.get(name, name) for name in options.state_inputs),
        )

    def state(self) -> list[Array]:
        return [variable.numpy() for variable in self._variables]

    @contextmanager
    def holding(self, state: Sequence[Array]) -> Iterator[None]:
        found = self.state()
        self._assign(state)
        try:
            yield
        finally:
            self._assign(found)

    def eagerly(self, *tensors: Any) -> list[Any]:
        """As `concrete`, but with no graph."""
        return self._call(list(tensors))

    def run(
        self, inputs: Sequence[Array], state: Sequence[Array], eager: bool = False
    ) -> tuple[list[Array], list[Array]]:
        """The outputs, and the state after the call."""
        with self.holding(state):
            outputs = (self.eagerly if eager else self.concrete)(*map(tf.constant, inputs))
            return [output.numpy() for output in outputs], self.state()

    def _assign(self, state: Sequence[Array]) -> None:
        for variable, value in zip(self._variables, state, strict=True):
            variable.assign(value)


def _specialised(spec: Any, options: ImportOptions, first: bool) -> Any:
    """Applies the given shapes and a batch of 1, without which the converter cannot lower a recurrence."""
    if (given := options.input_shapes.get(spec.name)) is not None:
        shape = [None if dim == "T" else dim for dim in given]
        if not spec.shape.is_compatible_with(shape):
            problem = f"the shape {list(given)} does not fit the input {spec.name!r} {spec.shape}"
            raise Refusal(problem, "Give --input-shape every dimension, and change only the free ones.")
        return tf.TensorSpec(spec.shape.merge_with(shape), spec.dtype, spec.name)
    if spec.shape.rank is None:
        raise Refusal(f"the input {spec.name!r} has no shape", f"Give it one with --input-shape {spec.name}=...")
    shape = spec.shape.as_list()
    time_axis = options.time_axes.get(spec.name, options.time_axes.get(None) if first else None)
    if shape[:1] == [None] and time_axis not in (0, -len(shape)):
        shape[0] = 1
    return tf.TensorSpec(shape, spec.dtype, spec.name)
