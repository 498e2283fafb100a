"""Finds a model or a data file: beside the manifest, in a mirror, in the cache, or by download."""

import hashlib
import http.client
import os
import shutil
import tempfile
import urllib.parse
import urllib.request
from pathlib import Path

from converter.exits import PROGRAM
from converter.options import identifier
from converter.zoo.jobs import Places
from converter.zoo.manifest import Entry
from midlevel_tosa.errors import Refusal

_PATIENCE_SECONDS = 60


class Missing(Refusal):
    """What --skip-missing forgives. A wrong hash or a failed download is never that."""


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", PROGRAM)


def file_name(url: str) -> Path:
    return Path(urllib.parse.unquote(urllib.parse.urlsplit(url).path))


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_model(entry: Entry, places: Places) -> Path:
    if entry.url and entry.sha256:
        return _fetch(entry.url, entry.sha256, places)
    path = places.base / str(entry.path)
    if not path.exists():
        raise Missing(f"{path} does not exist", "Give 'path' from the manifest's folder.")
    if entry.sha256:
        if path.is_dir():
            raise Refusal(f"{path} is a folder, which has no sha256", "Remove that key.")
        _verify(path, entry.sha256, str(path))
    return path


def find_data(name: str, places: Places) -> Path:
    for folder in (places.base, *places.data):
        if (folder / name).is_file():
            return folder / name
    raise Missing(f"the data file {name} was not found", "Put it beside the manifest, or name its folder with --data.")


def find_calibration(entry: Entry, places: Places) -> tuple[list[Path | dict[str, Path]], list[Path]]:
    """The option `calibration` with its files found as data is, and those files."""
    given, found, files = entry.options.get("calibration", []), list[Path | dict[str, Path]](), list[Path]()
    for item in given if isinstance(given, list) else [given]:
        if isinstance(item, dict):
            found.append(by_input := {name: find_data(file, places) for name, file in item.items()})
            files += by_input.values()
        else:
            found.append(path := find_data(item, places))
            files.append(path)
    return found, files


def _fetch(url: str, digest: str, places: Places) -> Path:
    name = file_name(url)
    kept = places.cache / "downloads" / digest / f"{identifier(name.stem)}{name.suffix}"
    mirrored = [path for mirror in places.mirrors for path in sorted(mirror.rglob("*"))]
    for path in [kept, *sorted(mirrored, key=lambda path: path.name != name.name)]:
        if path.is_file() and sha256(path) == digest:
            return path
    if places.offline or places.mirrors:
        if namesake := next((path for path in mirrored if path.name == name.name and path.is_file()), None):
            _verify(namesake, digest, str(namesake))
        raise Missing(
            f"no local file has the sha256 of {name.name}", "Put it in a --mirror folder, or allow the download."
        )
    kept.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kept.parent) as staging:
        partial = Path(staging, "partial")
        try:
            with urllib.request.urlopen(url, timeout=_PATIENCE_SECONDS) as response, partial.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Refusal(f"cannot download {url}: {error}", "Check the address, or use --mirror.") from None
        _verify(partial, digest, url)
        os.replace(partial, kept)
    return kept


def _verify(path: Path, digest: str, origin: str) -> None:
    if (found := sha256(path)) != digest:
        raise Refusal(
            f"{origin} has the sha256 {found}, not {digest}",
            "It is damaged or has changed; update the manifest only if you trust the new file.",
        )
