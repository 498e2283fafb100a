"""Reads the weights that an ONNX model keeps in other files."""

from collections.abc import Sequence
from pathlib import Path

from onnx import TensorProto

from frontends import dependencies
from midlevel_tosa import limits
from midlevel_tosa.errors import Refusal

_AGAIN = "Export or download the model again."


def load_external(tensors: Sequence[TensorProto], model: Path) -> None:
    """Puts each tensor's data in place. All are measured before any is read."""
    unpacked = limits.Unpacked()
    places = [_locate(tensor, model, unpacked) for tensor in tensors]
    for tensor, (path, offset, length) in zip(tensors, places, strict=True):
        dependencies.record(path)
        try:
            with path.open("rb") as file:
                file.seek(offset)
                tensor.raw_data = file.read(length)
        except OSError as error:
            raise Refusal(f"cannot read the external weights file {path.name!r} ({error.strerror})", _AGAIN) from None
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]


def _belongs_to(model: Path, name: Path) -> bool:
    """Weights lie in the model's folder or below it. In a hub's cache, both are links into one folder of blobs."""
    target = (model.parent / name).resolve()
    if target.is_relative_to(model.parent.resolve()):
        return True
    stays_inside = not name.is_absolute() and ".." not in name.parts
    return stays_inside and target.parent == model.resolve().parent


def _locate(tensor: TensorProto, model: Path, unpacked: limits.Unpacked) -> tuple[Path, int, int]:
    """The file, offset and length."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    name = entries.get("location", "")
    try:
        path = model.parent / name
        if not _belongs_to(model, Path(name)):
            raise Refusal(f"the weights file {name!r} is outside the model's folder", "Keep it beside the model.")
        if not path.is_file():
            raise Refusal(f"the external weights file {name!r} is missing", "Put it in the same folder as the model.")
        size, offset = path.stat().st_size, int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
        if min(offset, length) < 0 or offset + length > size:
            raise Refusal(f"the external weights file {name!r} is too short for {tensor.name!r}", _AGAIN)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last is a cycle of symbolic links
        raise Refusal(f"cannot read the external weights file {name!r} ({error})", _AGAIN) from None
    unpacked.add(length, tensor.name)
    return path, offset, length
