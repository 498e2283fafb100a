"""Makes a Keras model show its layers' results."""

import os
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import frontends
from converter.pipeline.views import import_options
from converter.result import Conversion
from frontends.tensorflow.opening import open_keras


def with_layer_outputs(conversion: Conversion, keys: Collection[str]) -> tuple[Any, list[str]]:
    """A model with those of the results that it can show after its own outputs, and their keys."""
    import tensorflow as tf

    source = conversion.source
    if isinstance(source, str | os.PathLike) and frontends.detect_format(Path(source)) == "saved_model":
        return source, []
    loaded = open_keras(source, import_options(conversion.options))
    model = loaded.model
    graph = getattr(model, "_functional", None) or model  # Keras 3 wraps a Sequential model's
    found = {}
    for nodes in getattr(graph, "_nodes_by_depth", {}).values():
        for node in nodes:
            layer = node.operation if hasattr(node, "operation") else node.layer
            for index, tensor in enumerate(tf.nest.flatten(node.outputs)):
                if (key := f"{model.name}/{layer.name}/{index}") in keys:
                    found[key] = tensor
    if not found:
        return loaded, []
    keras = sys.modules["keras" if hasattr(graph, "_operations") else "tf_keras"]
    inputs = model.inputs if len(model.inputs) > 1 else model.inputs[0]
    return replace(loaded, model=keras.Model(inputs, [*model.outputs, *found.values()])), list(found)
