"""Opens a model in TensorFlow. Tracing and `check` both come through here, so one rule says whose code may run."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from frontends.options import ImportOptions
from frontends.sniffing import detect_format
from frontends.tensorflow.live import half_layers, saved_copy
from frontends.tensorflow.loading import Loaded, load_keras
from frontends.third_party import optional, refusing_failures
from midlevel_tosa.errors import Refusal

if TYPE_CHECKING:
    from frontends.tensorflow.function import Function


def open_model(source: object, options: ImportOptions, mended: bool = False) -> "Function":
    """`source` is a live Keras model, or the path of a Keras file or a SavedModel.

    `mended` works around what Keras gets wrong in a graph. A reference must do without.
    """
    optional("tensorflow", "tensorflow", "running this model")
    if isinstance(source, str | os.PathLike) and detect_format(Path(source)) == "saved_model":
        from frontends.tensorflow.saved_model import open_saved_model

        return open_saved_model(Path(source), options)
    from frontends.tensorflow.keras_function import keras_function

    loaded = open_keras(source, options)
    with refusing_failures("TensorFlow cannot trace the model", "Check that the model runs inside a tf.function."):
        return keras_function(loaded, options, mended)


def open_keras(source: object, options: ImportOptions) -> Loaded:
    """A Keras model that can run in float32."""
    if isinstance(source, Loaded):
        return source
    if isinstance(source, str | os.PathLike):
        return load_keras(Path(source), options)
    if halves := half_layers(source):
        with saved_copy(source) as path:
            if path:
                return load_keras(path, replace(options, custom_objects=(), allow_code=True))
    if layer := next((x for x in halves if x.variable_dtype != "float32" and x.weights), None):
        problem = f"the model has code of its own, and its layer {layer.name!r} has {layer.variable_dtype} weights"
        raise Refusal(problem, "Build it under the float32 policy, and copy the weights with `set_weights`.")
    return Loaded(source, set())
