"""Imports what --custom-objects names, and records every file of the user's that this depends on."""

import ast
import importlib
import importlib.util
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from frontends import dependencies
from frontends.keras.provenance import KERAS
from frontends.options import ImportOptions
from frontends.third_party import refusing_failures


@dataclass(frozen=True)
class _Imported:
    module: ModuleType
    contents: dict[Path, bytes]
    """Its file and those that it imports, as they were."""
    brought: dict[str, ModuleType]
    """The user's modules that Python had not imported before."""


_IMPORTED: dict[str, _Imported] = {}


def supplied(options: ImportOptions, package: str) -> dict[str, Any]:
    """The objects by name, with those that the user's code has registered with that Keras."""
    objects: dict[str, Any] = {}
    for item in options.custom_objects:
        if isinstance(item, Mapping):
            objects |= item
            modules = (sys.modules.get(getattr(value, "__module__", None) or "") for value in item.values())
            files = _sources([file for module in modules if (file := _file_of(module)) and _is_local(file)])
        else:
            with refusing_failures(f"cannot import {item}", "Give --custom-objects a Python file or a module's name."):
                imported = _import(item)
            objects |= {name: value for name, value in vars(imported.module).items() if callable(value)}
            files = list(imported.contents)
        for file in files:
            dependencies.record(file)
    registered = sys.modules[package].utils.get_custom_objects() if package in sys.modules else {}
    return {**registered, **objects}


def redefined(objects: Mapping[str, Any]) -> set[str]:
    """The names that mean something else than in Keras. A user's file offers all that it imports, such as `Dense`."""
    return {name for name, value in objects.items() if not _is_built_in(name, value)}


def _is_built_in(name: str, value: Any) -> bool:
    parts = str(getattr(value, "__module__", "")).split(".")
    is_keras = parts[0] in KERAS and (isinstance(value, type) or "activations" in parts)
    return is_keras and getattr(value, "__name__", None) == name


def _import(name: str) -> _Imported:
    """A module runs again if any of its files has changed."""
    path = Path(name).absolute() if name.endswith(".py") else None
    key = re.sub(r"\W", "_", f"custom_objects{path}") if path else name
    if (known := _IMPORTED.get(key)) and all(
        x.is_file() and x.read_bytes() == old for x, old in known.contents.items()
    ):
        return known
    # Those may be stale, or namesakes from another folder.
    for other in _IMPORTED.values():
        for each, module in other.brought.items():
            if sys.modules.get(each) is module:
                del sys.modules[each]
    importlib.invalidate_caches()
    before = set(sys.modules)
    with _importing_from(path.resolve().parent if path else None):
        module = _run(key, path) if path else importlib.import_module(name)
        new = {each: sys.modules[each] for each in sorted(sys.modules.keys() - before)}
        local = {each: file for each, item in new.items() if (file := _file_of(item)) and _is_local(file)}
        files = _sources([*filter(None, [_file_of(module)]), *local.values()])
    _IMPORTED[key] = _Imported(module, {x: x.read_bytes() for x in files}, {each: new[each] for each in local})
    return _IMPORTED[key]


@contextmanager
def _importing_from(folder: Path | None) -> Iterator[None]:
    """As for a script, a file's neighbours can be imported. Bytecode would hide a change made within one second."""
    sys.path[:0] = added = [str(folder)] if folder else []
    writes_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_none
        for item in added:
            sys.path.remove(item)


def _run(key: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(key, path)
    assert spec and spec.loader
    module = sys.modules[key] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[key]
        raise
    return module


def _file_of(module: object) -> Path | None:
    """Lazy modules would load themselves if asked for an attribute."""
    file = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, ModuleType) else None
    return Path(file) if isinstance(file, str) and Path(file).is_file() else None


def _is_local(file: Path) -> bool:
    """Whether it is the user's own, not Python's or an installed package's."""
    is_standard = file.resolve().is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return not is_standard and {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _sources(files: Iterable[Path]) -> list[Path]:
    """Those, and the user's files that they import. Read from the text, since a cached module imports nothing."""
    found, seen = list(dict.fromkeys(files)), set[str | None]()
    for file in found:
        for spec in _imports(file):
            if spec.origin and spec.has_location and spec.origin not in seen:
                seen.add(spec.origin)
                other = Path(spec.origin)
                found += [other] if _is_local(other) and other not in found and other.is_file() else []
    return found


def _imports(file: Path) -> Iterator[ModuleSpec]:
    with suppress(SyntaxError, ValueError):  # an extension module has no text
        for level, name in _imported_names(file.read_bytes()):
            folders = [str(file.parents[level - 1])] if 0 < level <= len(file.parents) else None
            yield from _specs("__init__", folders) if folders else ()
            yield from _specs(name, folders)


@lru_cache(4096)
def _imported_names(source: bytes) -> list[tuple[int, str]]:
    """Each with its number of leading dots. One conversion asks several times, and a project may be large."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [(node.level, f"{node.module}.{x.name}" if node.module else x.name) for x in node.names]
    return names


def _specs(name: str, folders: list[str] | None) -> Iterator[ModuleSpec]:
    """Each package on the way to a module, and the module, without running any."""
    for part in name.split("."):
        if not (spec := importlib.util.find_spec(part) if folders is None else PathFinder.find_spec(part, folders)):
            return
        yield spec
        folders = list(spec.submodule_search_locations or ())
