"""Reads model files into TOSA graphs."""

import os
from pathlib import Path

from frontends.options import ImportOptions
from midlevel_tosa.errors import Refusal
from midlevel_tosa.model import Model

_REMEDY = "Give an ONNX, Keras or TFLite model, or a SavedModel folder."


def load(source: str | Path | object, options: ImportOptions | None = None) -> Model:
    """Imports a file, whose format is told from its content, or a model that is already in memory."""
    options = options or ImportOptions()
    if not isinstance(source, str | Path):
        return _load_object(source, options)
    try:
        return _load_file(Path(source), options)
    except Refusal as refusal:
        refusal.file = refusal.file or str(source)
        raise


def detect_format(path: Path) -> str:
    """One of "onnx", "tflite", "keras", "h5" and "saved_model". ONNX has no signature, so it is what remains."""
    if os.path.isfile(path / "saved_model.pb") or (path.name == "saved_model.pb" and os.path.isfile(path)):
        return "saved_model"
    try:
        with path.open("rb") as file:
            head = file.read(32)
    except OSError as error:
        raise Refusal(f"cannot read the file ({error.strerror})", "Check the path of the model.") from None
    if not head:
        raise Refusal("the file is empty", "Export or download the model again.")
    if head.startswith(b"version https://git-lfs"):
        raise Refusal("the file is a Git LFS pointer, not a model", "Fetch the model with `git lfs pull`.")
    if head[4:8] == b"TFL3":
        return "tflite"
    return "keras" if head.startswith(b"PK\x03\x04") else "h5" if head.startswith(b"\x89HDF") else "onnx"


def _load_file(path: Path, options: ImportOptions) -> Model:
    kind = detect_format(path)
    if kind == "onnx":
        from frontends.onnx import import_model, read

        return import_model(read(path), options)
    if kind == "saved_model":
        from frontends.tensorflow import import_traced

        return import_traced(path, options)
    if kind == "tflite":
        from frontends import tflite

        return tflite.import_model(tflite.read(path), options)
    from frontends import keras

    try:
        return keras.import_model(keras.read(path), options)
    except keras.NeedsTensorFlow as refusal:
        reason = refusal
    from frontends.tensorflow import import_custom

    return import_custom(path, options, reason)


def _load_object(model: object, options: ImportOptions) -> Model:
    from frontends.tensorflow import import_live, is_live_model

    if is_live_model(model):
        return import_live(model, options)
    if type(model).__name__ == "ModelProto":
        import onnx

        from frontends.onnx import import_model

        if isinstance(model, onnx.ModelProto):
            return import_model(model, options)
    raise Refusal(f"a {type(model).__name__} is not a model that can be converted", _REMEDY)
