"""Opens a model in TensorFlow. Tracing and `check` both come through here, so one rule says whose code may run."""

import importlib
import importlib.util
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from frontends.options import ImportOptions
from frontends.tensorflow.runtime import optional, refusing_failures
from midlevel_tosa.errors import Refusal

if TYPE_CHECKING:
    from frontends.tensorflow.function import Function

_STORED_CODE = re.compile(r'"class_name": "(Lambda|__lambda__)"')
_ALLOW = "If you trust the file, pass --allow-code, which runs that code in TensorFlow"
_SUPPLY = "Name the Python file or module that defines the custom layers with --custom-objects"


def is_live_model(source: object) -> bool:
    return any(_is_model_of(package, source) for package in ("keras", "tf_keras"))


def open_model(source: object, options: ImportOptions) -> "Function":
    """`source` is a live Keras model, or the path of a Keras file or a SavedModel."""
    optional("tensorflow", "tensorflow", "running this model")
    if isinstance(source, str | os.PathLike):
        from frontends import detect_format
        from frontends.tensorflow.saved_model import open_saved_model

        if detect_format(Path(source)) == "saved_model":
            return open_saved_model(Path(source), options)
        source = load_keras(Path(source), options)
    with refusing_failures("TensorFlow cannot trace the model", "Check that the model runs inside a tf.function."):
        return _keras_function(source, options)


def require_permission(path: Path, options: ImportOptions, reason: Refusal) -> None:
    if not options.allow_code and not options.custom_objects:
        stores_code = _STORED_CODE.search(_header(path)[1])
        remedy = _ALLOW if stores_code else f"{_SUPPLY}; --allow-code is enough if Keras knows them already"
        raise Refusal(reason.problem, f"{remedy}. This needs the tensorflow extra.", reason.location)


def _is_model_of(package: str, source: object) -> bool:
    return package in sys.modules and isinstance(source, sys.modules[package].Model)


def _header(path: Path) -> tuple[str, str]:
    """The version of Keras that wrote the file, and the model's configuration as JSON in a normal form."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            metadata = json.loads(archive.read("metadata.json")) if "metadata.json" in archive.namelist() else {}
            version, config = metadata.get("keras_version", "3"), archive.read("config.json")
    else:
        import h5py

        with h5py.File(path, "r") as file:
            version, config = file.attrs.get("keras_version", "2"), file.attrs["model_config"]
    return version.decode() if isinstance(version, bytes) else version, json.dumps(json.loads(config))


def load_keras(path: Path, options: ImportOptions) -> Any:
    version, config = _header(path)
    # Keras's safe mode does not cover every version and format.
    if _STORED_CODE.search(config) and not options.allow_code:
        raise Refusal("the file holds Python code, such as a Lambda layer", f"{_ALLOW}.")
    package = "keras" if version.startswith("3") else "tf_keras"
    keras = optional(package, "tensorflow", f"running a Keras {version.partition('.')[0]} file")
    objects = (_newer_inputs(keras) if package == "tf_keras" else {}) | _custom_objects(options)
    with refusing_failures(f"{package} cannot load the file", f"{_SUPPLY}, if there are any."):
        return _load_by_content(keras, path, custom_objects=objects, compile=False, safe_mode=not options.allow_code)


def _newer_inputs(keras: Any) -> dict[str, Any]:
    """Later versions of tf-keras write `optional` for each input, which earlier ones refuse even when it is false."""

    def make(optional: bool = False, **config: Any) -> Any:
        return keras.layers.InputLayer(**config, **({"optional": True} if optional else {}))

    return {"InputLayer": type("InputLayer", (), {"from_config": staticmethod(lambda config: make(**config))})}


def _load_by_content(keras: Any, path: Path, **keywords: Any) -> Any:
    """Keras goes by the file's suffix."""
    suffix = ".keras" if zipfile.is_zipfile(path) else ".h5"
    with tempfile.TemporaryDirectory() as folder:
        named = path if path.suffix == suffix else shutil.copyfile(path, Path(folder, f"model{suffix}"))
        return keras.models.load_model(os.fspath(named), **keywords)


def _custom_objects(options: ImportOptions) -> dict[str, Any]:
    objects: dict[str, Any] = {}
    for item in options.custom_objects:
        if isinstance(item, Mapping):
            objects |= item
            continue
        with refusing_failures(f"cannot import {item}", "Give --custom-objects a Python file or a module's name."):
            objects |= {name: value for name, value in vars(_import(item)).items() if callable(value)}
    return objects


def _import(name: str) -> Any:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    path = Path(name).resolve()
    key = re.sub(r"\W", "_", f"custom_objects{path}")
    if key not in sys.modules:
        spec = importlib.util.spec_from_file_location(key, path)
        assert spec and spec.loader
        module = sys.modules[key] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(path.parent))  # as for a script, its neighbours can be imported
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[key]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[key]


def _keras_function(model: Any, options: ImportOptions) -> "Function":
    import tensorflow as tf

    from frontends.tensorflow.function import Function

    is_keras_3 = _is_model_of("keras", model)
    keras = sys.modules["keras" if is_keras_3 else "tf_keras"]
    if is_keras_3 and keras.backend.backend() != "tensorflow":
        raise Refusal(f"Keras is set to run on {keras.backend.backend()}", "Set KERAS_BACKEND=tensorflow.")

    if tensors := getattr(model, "inputs", None):
        names = [tensor._keras_history[0].name for tensor in tensors]
        inputs = [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(tensors, names, strict=True)]
        structure = None if isinstance(model, keras.Sequential) else model.input
    else:
        shapes = _subclass_shapes(model, options)
        inputs = [tf.TensorSpec(shape, tf.float32, name) for name, shape in shapes.items()]
        structure = None

    def call(flat: list[Any]) -> list[Any]:
        packed = flat[0] if len(flat) == 1 else flat
        outputs = model(packed if structure is None else tf.nest.pack_sequence_as(structure, flat), training=False)
        return list(tf.nest.flatten(outputs))

    def restart() -> None:
        for layer in model._flatten_layers():
            if layer is not model and getattr(layer, "stateful", False) and hasattr(layer, "reset_states"):
                layer.reset_states()

    runtime = f"{'Keras' if is_keras_3 else 'tf-keras'} {_version(keras)} on TensorFlow {tf.__version__}"
    outputs = [model.layers[-1].name] if isinstance(model, keras.Sequential) else getattr(model, "output_names", None)
    return Function(runtime, call, inputs, outputs or (), options, restart)


def _version(keras: Any) -> str:
    from importlib.metadata import version

    return version(keras.__name__)


def _subclass_shapes(model: Any, options: ImportOptions) -> Mapping[str, Any]:
    """A subclassed model has no input tensors. It may remember the shape that it was built for."""
    if options.input_shapes:
        return dict.fromkeys(options.input_shapes)
    shape = (model.get_build_config() or {}).get("input_shape")
    if not shape or not all(dim is None or isinstance(dim, int) for dim in shape):
        raise Refusal(
            "the model does not say what its inputs are", "Name and shape each, in order, with --input-shape."
        )
    return {"input": [None, *shape[1:]]}
