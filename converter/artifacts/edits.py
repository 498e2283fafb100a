"""Keeps what a user has made of a package's manifests and example.

NAME.json has a digest of each such file as it was generated. So a later conversion can tell three versions apart: the
one that it wrote then, the one that is there, and the one that it would write now.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from midlevel_tosa.errors import Refusal


def digest(content: bytes) -> str:
    """Git may change the ends of lines, and that is no edit."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def recorded(folder: Path, name: str) -> dict[str, str]:
    """The digests of an earlier conversion, by path. None of the paths leads out of the folder."""
    try:
        digests = json.loads((folder / f"{name}.json").read_bytes())["package"]["sha256"]
        return {path: digests[path] for path in digests if _is_inside(folder, path)}
    except (OSError, ValueError, RecursionError, LookupError, TypeError, RuntimeError):  # not a manifest of a package
        return {}


def _is_inside(folder: Path, path: str) -> bool:
    return not Path(path).is_absolute() and (folder / path).resolve() == folder.resolve() / path


def found(path: Path) -> str | None:
    try:
        return digest(path.read_bytes())
    except OSError:  # writing will tell, if it is more than missing
        return None


def _port_types(manifest: Mapping[str, Any]) -> list[list[tuple[str, bool]]]:
    """What an example spells out. It takes sizes and scales from the header."""
    return [[(port["dtype"], "scale" in port) for port in manifest[kind]] for kind in ("inputs", "outputs")]


def _has_same_ports(folder: Path, manifest: Mapping[str, Any]) -> bool:
    try:
        return _port_types(json.loads((folder / f"{manifest['name']}.json").read_bytes())) == _port_types(manifest)
    except (LookupError, TypeError):
        return False


def to_keep(folder: Path, manifest: Mapping[str, Any], scaffold: Mapping[str, bytes]) -> list[str]:
    """The edited files that stay as they are. Refuses if the package needs the place of a file of the user's."""
    before, kept = recorded(folder, manifest["name"]), []
    for path, content in scaffold.items():
        if found(folder / path) in (None, before.get(path), digest(content)):
            continue
        if path not in before:
            raise foreign(folder / path)
        is_example = path.startswith(f"{manifest['package']['example']}/")
        if before[path] != digest(content) and not (is_example and _has_same_ports(folder, manifest)):
            reason = "the model's ports have other types now" if is_example else "this conversion has to change it too"
            problem = f"{folder / path} was edited, and {reason}"
            raise Refusal(problem, "Move it away, convert again, and make your edits in the new file.")
        kept.append(path)
    return kept


def foreign(path: Path) -> Refusal:
    problem = f"the package would replace {path}, which no conversion of this name wrote"
    return Refusal(problem, "Give the package a folder of its own with -o.")
