"""Models that only TensorFlow can open: SavedModel folders, live Keras models, and custom or Lambda layers.

TensorFlow traces them to TFLite's builtin operators, which the TFLite front end imports. Importing this package does
not import TensorFlow.
"""

import tempfile
from pathlib import Path
from typing import Any

from frontends.options import ImportOptions
from frontends.tensorflow.opening import is_live_model, open_model, require_permission
from frontends.tensorflow.runtime import quietly
from midlevel_tosa.errors import Refusal
from midlevel_tosa.model import Model

__all__ = ["import_custom", "import_live", "import_traced", "is_live_model"]


def import_traced(source: object, options: ImportOptions) -> Model:
    from frontends.tensorflow.tracing import trace

    return trace(open_model(source, options), options)


def import_custom(path: Path, options: ImportOptions, reason: Refusal) -> Model:
    """A Keras file that the direct reader has refused for `reason`."""
    require_permission(path, options, reason)
    return import_traced(path, options)


def import_live(model: Any, options: ImportOptions) -> Model:
    """A model of built-in layers is saved and read like any file, which keeps its layers' names."""
    from frontends.keras import NeedsTensorFlow, import_model, read

    packages = {type(layer).__module__.partition(".")[0] for layer in model._flatten_layers()}
    if not model.built:
        raise Refusal("the model is not built", "Start it with a keras.Input, or call it once.")
    if packages in ({"keras"}, {"tf_keras"}):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.keras" if packages == {"keras"} else "model.h5")
            try:
                if _saved(model, path):
                    return import_model(read(path), options)
            except NeedsTensorFlow:
                pass
    return import_traced(model, options)


def _saved(model: Any, path: Path) -> bool:
    try:
        with quietly():
            model.save(path)
    except (TypeError, ValueError, NotImplementedError):  # it holds a Python object that Keras cannot serialise
        return False
    return True
