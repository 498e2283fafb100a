"""Writes a set of files so that a failure leaves the folder as it was."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from midlevel_tosa.errors import Refusal


def write_all(folder: Path, files: Mapping[str, bytes]) -> list[Path]:
    """Every file is complete on disk before the first one takes its name."""
    try:
        _write(folder, files)
    except OSError as error:
        raise Refusal(
            f"cannot write to {folder}: {error.strerror}", "Choose a folder that you can write to with -o."
        ) from None
    return [folder / name for name in files]


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    missing = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tosa-convert-", dir=folder) as staging:
            for name, content in files.items():
                if (folder / name).is_dir():
                    raise IsADirectoryError(errno.EISDIR, f"{name} is a folder")
                Path(staging, name).write_bytes(content)
            for name in files:
                os.replace(Path(staging, name), folder / name)
    except BaseException:
        for path in missing:
            with contextlib.suppress(OSError):
                path.rmdir()
        raise
