"""Records the files that a conversion reads, so that a build system or a cache can tell when its result is stale."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_RECORD: ContextVar[list[Path] | None] = ContextVar("dependencies", default=None)


@contextmanager
def recording() -> Iterator[list[Path]]:
    """The list receives each file once, in the order of reading."""
    files: list[Path] = []
    token = _RECORD.set(files)
    try:
        yield files
    finally:
        _RECORD.reset(token)


def record(path: str | os.PathLike[str]) -> None:
    """Whatever opens one of the user's files says so here. A link stays unresolved: it may be pointed elsewhere."""
    files, file = _RECORD.get(), Path(path).absolute()
    if files is not None and file not in files and os.path.isfile(file):
        files.append(file)
