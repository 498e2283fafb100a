"""Where a conversion came from: the tool's version, the options, and a digest of each file that it read.

The same model and options must give the same bytes wherever they lie. So a file is recorded without its folder, and
the model by its digest alone.
"""

import hashlib
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from converter.exits import PROGRAM
from converter.pipeline import Source


@dataclass(frozen=True)
class Provenance:
    version: str
    arguments: Sequence[str]
    model: str | None
    """Its SHA-256, unless it has no bytes that could be hashed again."""
    files: Sequence[tuple[str, str]]
    """The name and SHA-256 of each other file."""

    @property
    def lines(self) -> list[str]:
        return [
            f"Version: {self.version}",
            f"Command: {shlex.join([PROGRAM, 'MODEL', *self.arguments])}",
            f"SHA-256 of MODEL: {self.model or 'none, since it was no file'}",
            *(f"SHA-256 of {name}: {digest}" for name, digest in self.files),
        ]

    def to_json(self) -> dict[str, Any]:
        files = [{"name": name, "sha256": digest} for name, digest in self.files]
        return {"version": self.version, "arguments": list(self.arguments), "sha256": self.model, "files": files}


def provenance_of(source: Source, arguments: Sequence[str], read: Iterable[Path]) -> Provenance:
    """A SavedModel's digest is that of its saved_model.pb, and its variables are among the other files."""
    digests = {path: digest for path in set(read) if (digest := _digest(path))}
    if isinstance(source, str | os.PathLike):
        path = Path(source).absolute()
        model = digests.pop(path / "saved_model.pb" if path.is_dir() else path, None)
    else:
        model = _digest_in_memory(source)
    return Provenance(_version(), arguments, model, sorted({(path.name, x) for path, x in digests.items()}))


def _digest(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # it was only named, as a file to link may be
        return None


def _digest_in_memory(model: Any) -> str | None:
    """That of the file which `onnx.save` would write. Keras and PyTorch save other bytes each time."""
    if type(model).__name__ != "ModelProto":
        return None
    from google.protobuf.message import EncodeError

    try:
        return hashlib.sha256(model.SerializeToString()).hexdigest()
    except (EncodeError, ValueError):  # over protobuf's 2 GiB
        return None


def _version() -> str:
    from importlib import metadata

    try:
        return metadata.version(PROGRAM)
    except metadata.PackageNotFoundError:  # run from a checkout
        return "unknown"
