"""Writes a set of files so that a failure or an interruption leaves the folder as it was."""

import contextlib
import errno
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from midlevel_tosa.errors import Refusal

_STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


def write_all(folder: Path, files: Mapping[str, bytes], obsolete: Sequence[str] = ()) -> list[Path]:
    """Every file is complete on disk before the first one takes its name, and all take their names or none.

    The `obsolete` files go in the same move, and so do the subfolders that they leave empty. A name may have folders.
    """
    try:
        with _held_signals() as received:
            _write(folder, files, obsolete, received)
    except OSError as error:
        raise Refusal(
            f"cannot write to {folder}: {error.strerror}", "Choose a folder that you can write to with -o."
        ) from None
    return [folder / name for name in files]


@contextlib.contextmanager
def _held_signals() -> Iterator[list[int]]:
    """Collects requests to stop, and delivers them afterwards, so that none cuts the tidying up short."""
    received: list[int] = []
    stops = _STOPS if threading.current_thread() is threading.main_thread() else []
    handlers = {stop: old for stop in stops if (old := signal.getsignal(stop)) not in (None, signal.SIG_IGN)}
    try:
        for stop in handlers:
            signal.signal(stop, lambda number, _: received.append(number))
        yield received
    finally:
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        for number in received:
            signal.raise_signal(number)


def _write(folder: Path, files: Mapping[str, bytes], obsolete: Sequence[str], signals: list[int]) -> None:
    missing = [path for path in (*_subfolders(folder, files), folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tosa-convert-", dir=folder) as staging:
            new, old = Path(staging, "new"), Path(staging, "old")
            for root in (folder, new, old):
                for path in (root, *_subfolders(root, [*files, *obsolete])):
                    path.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                _keep(folder / name, old / name)
                with (new / name).open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())  # a full disk may show only now
            try:
                for name in obsolete:
                    os.replace(folder / name, old / name)
                for name in files:
                    os.replace(new / name, folder / name)
                if signals:
                    raise InterruptedError(errno.EINTR, "the run was interrupted")
            except BaseException:
                _restore(folder, old, [name for name in files if not (new / name).exists()])
                _restore(folder, old, [name for name in obsolete if (old / name).exists()])
                raise
    except BaseException:
        _remove_if_empty(missing)
        raise
    _remove_if_empty(_subfolders(folder, obsolete))


def _subfolders(folder: Path, names: Iterable[str]) -> list[Path]:
    """Those that the files lie in, each before its parent."""
    return sorted({folder / parent for name in names for parent in Path(name).parents[:-1]}, reverse=True)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for path in folders:
        with contextlib.suppress(OSError):
            path.rmdir()


def _keep(path: Path, backup: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, f"{path.name} is a folder")
    if os.path.lexists(path):
        try:
            os.link(path, backup, follow_symlinks=False)
        except (OSError, NotImplementedError):  # not every file system has hard links
            shutil.copy2(path, backup, follow_symlinks=False)


def _restore(folder: Path, backups: Path, names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            if os.path.lexists(backups / name):
                os.replace(backups / name, folder / name)
            else:
                (folder / name).unlink()
