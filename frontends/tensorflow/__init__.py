"""Models that only TensorFlow can open: SavedModel folders, live Keras models, and custom or Lambda layers.

TensorFlow traces them to TFLite's builtin operators, which the TFLite front end imports. Importing this package does
not import TensorFlow.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from frontends.options import ImportOptions
from midlevel_tosa.errors import Refusal
from midlevel_tosa.model import Model

__all__ = ["import_custom", "import_live", "import_traced", "is_live_model"]


def is_live_model(source: object) -> bool:
    from frontends.tensorflow.live import package_of

    return package_of(source) is not None


def import_traced(source: object, options: ImportOptions) -> Model:
    from frontends.tensorflow.opening import open_model

    function = open_model(source, options, mended=True)  # first, since it says so if TensorFlow is missing
    from frontends.tensorflow.tracing import trace

    return trace(function, options)


def import_custom(path: Path, options: ImportOptions, reason: Refusal) -> Model:
    """A Keras file that the direct reader has refused for `reason`."""
    from frontends.tensorflow.loading import require_permission

    require_permission(path, options, reason)
    return import_traced(path, options)


def import_live(model: Any, options: ImportOptions) -> Model:
    """A model of built-in layers is saved and read like any file, which keeps its layers' names."""
    from frontends.keras import NeedsTensorFlow, import_model, read
    from frontends.tensorflow.live import saved_copy

    if not model.built:
        raise Refusal("the model is not built", "Start it with a keras.Input, or call it once.")
    with saved_copy(model) as path, suppress(NeedsTensorFlow):
        if path:
            return import_model(read(path), replace(options, custom_objects=()), is_live=True)
    return import_traced(model, options)
