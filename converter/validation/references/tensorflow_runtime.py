"""Keras, tf-keras or plain TensorFlow as the reference, whichever wrote the model."""

from collections.abc import Sequence
from typing import Any

from converter.execution.timing import fastest_call_ns
from converter.pipeline.views import import_options
from converter.result import Conversion
from converter.validation.references.base import Feed
from converter.validation.references.keras_layers import with_layer_outputs
from converter.validation.references.ports import Ports, SourceInput, running
from frontends.tensorflow.opening import open_model
from midlevel_tosa.ir import Array


class TensorFlowRuntime:
    rounding: str | None = None

    def __init__(self, conversion: Conversion, taps: Sequence[str] = (), *, eager: bool = False) -> None:
        """`eager` runs a Keras model layer by layer, with no `tf.function` around it."""
        model, shown = with_layer_outputs(conversion, taps) if taps else (conversion.source, [])
        self._function = function = open_model(model, import_options(conversion.options))
        self.name, self.notes, self._eager = function.runtime + ", run eagerly" * eager, list[str](), eager
        if function.policies:
            self.notes.append(
                f"Keras ran the model in float32, as the code does. In {' and '.join(sorted(function.policies))} its "
                "own rounding would hide errors of the code."
            )
        inputs = [
            SourceInput([x.name, function.keys.inputs.get(x.name, x.name)], x.dtype.as_numpy_dtype, x.shape)
            for x in function.inputs
        ]
        self._ports = Ports(conversion, inputs, () if shown else function.output_names, shown)
        self.reset()

    def reset(self) -> None:
        self._state = self._function.initial

    def call(self, feed: Feed) -> dict[str, Array]:
        with running(self.name):
            outputs, self._state = self._function.run(self._ports.arguments(feed), self._state, self._eager)
        return self._ports.results(outputs)

    def time(self, feed: Feed, seconds: float) -> float:
        with running(self.name), self._function.holding(self._state):
            function = self._function.eagerly if self._eager else self._function.concrete
            return _time(function, self._ports.arguments(feed), seconds)

    def overhead(self, seconds: float) -> float:
        import tensorflow as tf

        with running(self.name):
            empty = tf.function(lambda x: x, autograph=False).get_concrete_function(tf.TensorSpec([]))
            return _time(empty, [0.0], seconds)


def _time(concrete: Any, inputs: Sequence[Any], seconds: float) -> float:
    import tensorflow as tf

    tensors = [tf.constant(value) for value in inputs]
    return fastest_call_ns(lambda: concrete(*tensors), seconds)
