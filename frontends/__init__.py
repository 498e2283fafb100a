"""Reads model files into TOSA graphs."""

from pathlib import Path

from frontends.options import ImportOptions
from frontends.sniffing import GIVE_A_MODEL, detect_format
from midlevel_tosa.errors import Refusal
from midlevel_tosa.model import Model

__all__ = ["detect_format", "load"]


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


def _load_file(path: Path, options: ImportOptions) -> Model:
    kind = detect_format(path)
    if kind not in ("tflite", "saved_model"):
        _require_no_signature(options)
    if kind == "onnx":
        from frontends.onnx import import_model, read

        return import_model(read(path), options)
    if kind == "pt2":
        from frontends import pytorch

        return pytorch.import_model(path, options)
    if kind == "saved_model":
        from frontends.tensorflow import import_traced

        return import_traced(path, options)
    if kind == "tflite":
        from frontends import tflite

        return tflite.import_model(tflite.read(path), options)
    if kind in ("tosa", "mlir"):
        from frontends import tosa

        return tosa.import_model(tosa.read(path), options)
    from frontends import keras

    try:
        return keras.import_model(keras.read(path), options)
    except keras.NeedsTensorFlow as refusal:
        reason = refusal
    from frontends.tensorflow import import_custom

    return import_custom(path, options, reason)


def _load_object(model: object, options: ImportOptions) -> Model:
    from frontends import pytorch
    from frontends.tensorflow import import_live, is_live_model

    _require_no_signature(options)
    if is_live_model(model):
        return import_live(model, options)
    if pytorch.is_live_model(model):
        return pytorch.import_model(model, options)
    if type(model).__name__ == "ModelProto":
        import onnx

        from frontends.onnx import import_model

        if isinstance(model, onnx.ModelProto):
            return import_model(model, options)
    raise Refusal(f"a {type(model).__name__} is not a model that can be converted", GIVE_A_MODEL)


def _require_no_signature(options: ImportOptions) -> None:
    if options.signature is not None:
        raise Refusal("only a TFLite file or a SavedModel has signatures", "Leave out --signature.")
