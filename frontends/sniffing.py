"""Tells a file's format from its content, and says what a file is when it is no model that we read."""

import os
import re
import stat
import zipfile
from pathlib import Path

from midlevel_tosa.errors import Refusal

GIVE_A_MODEL = "Give an ONNX, Keras, TFLite, PyTorch .pt2 or TOSA model, or a SavedModel folder."
_AGAIN = "Export or download the model again."
_EXPORT = "Load it in its own framework, and export the model as ONNX or TFLite."
_UNPACK = "Unpack it, and give the model that is inside."
_RAW = "Download the file itself, with the page's raw or download link."
_TORCH = (
    "Build the module in PyTorch and load its weights. Then call `converter.convert(module, example_inputs=...)`, or "
    "export it with `torch.export.save` or `torch.onnx.export`."
)
_TORCHSCRIPT = (
    "Load it with `torch.jit.load`, and export it with `torch.onnx.export(..., dynamo=False)`. Or give the original "
    "module to `converter.convert(module, example_inputs=...)`."
)

_HEAD_BYTES = 4096
_HDF5 = b"\x89HDF\r\n\x1a\n"
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_TEXT = rb"(\xef\xbb\xbf)?\s*"
_MLIR = re.compile(
    _TEXT + rb'(//[^\n]*+\s*+)*+([#!][\w.]+ = |module\b[^\n]*\{|(\w+\.)?func [@p]|"(builtin|func|tosa)\.|tosa\.)'
)
_MODEL_NAME = re.compile(r".*(\.(onnx|tflite|keras|h5|pt2|tosa|mlir)|saved_model\.pb)", re.IGNORECASE | re.DOTALL)

# How a file starts, what it is then, and the remedy. The first match counts.
_SIGNATURES = [
    (_TEXT + rb"version https://git-lfs", "a Git LFS pointer", "Fetch the model with `git lfs pull`."),
    (_TEXT + rb"(?=<).*?(?i:<!doctype html|<html|<head|<body)", "a saved HTML page", _RAW),
    (_TEXT + rb"<[?!A-Za-z][ -~]{3}", "an XML document", GIVE_A_MODEL),
    (rb"\x80[\x02-\x05].{0,9}\x8a\x0a\x6c\xfc\x9c\x46", "a PyTorch checkpoint", _TORCH),
    (rb"\x80[\x02-\x05].*torch", "a PyTorch checkpoint", _TORCH),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb'.{4}\0{4}\{\s*"', "a safetensors file of weights", _EXPORT),
    (
        rb"ML\xefR",
        "MLIR bytecode",
        "If it holds TOSA, convert it to text with `tosa-opt FILE --mlir-print-op-generic`.",
    ),
    (
        _TEXT + rb"(<\s*)?ir_version\s*:",
        "an ONNX model as text",
        "Save it in binary, with `onnx.save(model, 'm.onnx')`.",
    ),
    (rb"GGUF", "a GGUF file", _EXPORT),
    (rb".{4}ET\d\d", "an ExecuTorch program", _TORCH),
    (rb".{4}ORTM", "in onnxruntime's own ORT format", "Give the ONNX file that it was made from."),
    (rb"\x93NUMPY", "a NumPy array", GIVE_A_MODEL),
    (rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!", "a compressed archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb"RIFF.{4}WAVE", "a WAV recording", GIVE_A_MODEL),
    (rb"\x89PNG|\xff\xd8\xff|GIF8", "an image", GIVE_A_MODEL),
    (rb"%PDF", "a PDF document", GIVE_A_MODEL),
    (rb"\n.*\x12(\x0bPlaceholder|\x05Const)", "a frozen TensorFlow graph", "Give a SavedModel, or export as TFLite."),
    (_TEXT + rb'\{.*"class_name"', "a Keras architecture in JSON", "Save the whole model with `model.save`."),
    (_TEXT + rb'\{\s*"', "a JSON document", GIVE_A_MODEL),
    (rb"[^\0]*0x54,\s*0x46,\s*0x4[cC],\s*0x33", "C source with a TFLite array", "Give the .tflite file itself."),
    (rb"\0+\Z", "blank (it starts with nothing but zeros)", _AGAIN),
    (rb"(\xff\xfe|\xfe\xff)|[^\0-\x08\x0e-\x1f]{8,}\Z", "text", GIVE_A_MODEL),
]


def detect_format(path: Path) -> str:
    """One of "onnx", "tflite", "keras", "h5", "pt2", "tosa", "mlir" and "saved_model". ONNX has no signature."""
    if os.path.isfile(path / "saved_model.pb"):
        return "saved_model"
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise _other_folder(path)
        if not stat.S_ISREG(mode):  # reading a pipe or a device might never end
            raise Refusal("this is a pipe or a device, not a file", "Save the model to a file first.")
        return _file_format(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Refusal(f"cannot read the file ({reason})", "Check the path of the model.") from None


def _file_format(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise Refusal("the file is empty", _AGAIN)
    if head[4:8] == b"TFL3":
        return "tflite"
    if head[4:8] == b"TOSA":
        return "tosa"
    if _MLIR.match(head):
        return "mlir"
    if head.startswith(_ZIP):
        return _archive_format(path, head)
    if head.startswith(_HDF5[:4]):
        return "h5"
    # A model in protobuf starts with its version, and may hold any bytes after that.
    if not re.match(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a\x42]", head):
        for signature, what, remedy in _SIGNATURES:
            if re.match(signature, head, re.DOTALL):
                raise Refusal(f"the file is {what}, not a model that can be converted", remedy)
    if len(head) < 8:
        raise Refusal(f"the file is damaged or cut short: it ends after byte {len(head)}", _AGAIN)
    if path.name == "saved_model.pb" and not _has_onnx_graph(path):
        return "saved_model"
    if head.startswith(b"\x08"):
        _has_onnx_graph(path)
    return "onnx"


def _has_onnx_graph(path: Path) -> bool:
    """Steps over the outermost protobuf fields, and refuses a file that ends within one."""
    size, found = path.stat().st_size, False
    with path.open("rb") as file:

        def number() -> int:
            value = 0
            for shift in range(0, 70, 7):
                byte = file.read(1) or b"\0"
                value |= (byte[0] & 0x7F) << shift
                if byte[0] < 0x80:
                    break
            return value

        for _ in range(16):  # the graph is among the first fields
            field, wire_type = divmod(number(), 8)
            if not field or wire_type not in (0, 2):
                break
            end = number() + file.tell()
            if wire_type == 2:
                if end > size:
                    raise Refusal(
                        f"the file is damaged or cut short: it has {size:,} of at least {end:,} bytes", _AGAIN
                    )
                found |= field == 7
                file.seek(end)
    return found


def _archive_format(path: Path, head: bytes) -> str:
    """Refuses the ZIP files that are known to be something else. The Keras reader reports damage."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        if b"/data.pkl" in head:
            raise Refusal("the file is a PyTorch checkpoint, and is cut short", _TORCH) from None
        if re.search(rb"/data/(weights|constants|sample_inputs)/", head):
            raise Refusal("the file is a PyTorch exported program, and is cut short", _AGAIN) from None
        return "keras"
    if "config.json" in names and "model.weights.h5" in names:
        return "keras"
    last_parts = {name.rpartition("/")[2] for name in names}
    if last_parts & {"archive_format", "serialized_exported_program.json"}:
        return "pt2"
    if {"data.pkl", "constants.pkl"} <= last_parts:
        raise Refusal("the file is a TorchScript archive, not a model that can be converted", _TORCHSCRIPT)
    if "data.pkl" in last_parts:
        raise Refusal("the file is a PyTorch checkpoint, not a model that can be converted", _TORCH)
    if names and all(name.endswith(".npy") for name in names):
        raise Refusal("the file is an archive of NumPy arrays, not a model that can be converted", GIVE_A_MODEL)
    if "config.json" not in names and (model := next(filter(_MODEL_NAME.fullmatch, names), None)):
        raise Refusal(f"the file is a ZIP archive that holds {model!r}", _UNPACK)
    return "keras"


def _other_folder(path: Path) -> Refusal:
    names = sorted(os.listdir(path))
    problem = "this is a folder, and it has no saved_model.pb"
    if "config.json" in names and "model.weights.h5" in names:
        return Refusal("this folder is an unpacked Keras model", "Save it as one file, with `model.save('m.keras')`.")
    if model := next(filter(_MODEL_NAME.fullmatch, names), None):
        return Refusal(problem, f"Give a model that is inside it, such as {model!r}.")
    return Refusal(problem, GIVE_A_MODEL)
