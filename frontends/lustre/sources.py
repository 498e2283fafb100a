"""Reads a program's files. Each sees its own declarations, then those of what it includes, and never its includer's."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from frontends import dependencies
from frontends.lustre import syntax
from frontends.lustre.parser import parse
from frontends.lustre.syntax import Declaration, SourceError
from midlevel_tosa import limits
from midlevel_tosa.errors import Place, Refusal
from reactive.lus import reading

LIBRARY = Path(__file__).with_name("library")


@dataclass(eq=False)
class Source:
    file: Path
    declarations: dict[str, Declaration]
    included: list[Source] = field(default_factory=list)
    """Directly or not, each once."""

    def owner(self, name: str) -> Source | None:
        """The file whose declaration the name means here. A file hides the names of those that it includes."""
        if name in self.declarations:
            return self
        found = [] if name.startswith("_") else [other for other in self.included if name in other.declarations]
        found = [one for one in found if not any(one in other.included for other in found)]
        if len(found) > 1:
            places = " and ".join(str(one.declarations[name].place) for one in found)
            raise Refusal(f"{name} is ambiguous: it is declared at {places}", "Rename one of them.")
        return found[0] if found else None


def in_library(place: Place | None) -> bool:
    return place is not None and Path(place.file).parent == LIBRARY


def remedy_for_unknown(name: str, is_declared: bool) -> str:
    """For a call of something that is no node."""
    if is_declared:
        return f"{name} is a constant or a type here, which hides any included node of that name. Rename it."
    for file in sorted(LIBRARY.glob("*.lus")):
        if not name.startswith("_") and f"\nnode {name}(" in file.read_text("utf-8"):
            return f'It is in the standard library: write include "{file.stem}";'
    return "Declare it, or see docs/lustre.md."


def read_sources(text: str, file: str) -> Source:
    main = _Reader().source(text, file)
    # These names reach the generated files, where there is one name space.
    everything = [item for source in (*main.included, main) for item in source.declarations.values()]
    require_distinct(item for item in everything if isinstance(item, syntax.External | syntax.Kernel | syntax.Import))
    return main


def require_distinct(items: Iterable[Declaration | syntax.Variable | syntax.Parameter]) -> None:
    places: dict[str, Place] = {}
    for item in items:
        if first := places.get(item.name):
            where = f"on line {first.line}" if first.file == item.place.file else f"at {first}"
            raise SourceError(f"{item.name} is already declared {where}", "Rename one of them.", item.place)
        places[item.name] = item.place


class _Reader:
    def __init__(self) -> None:
        self._read: dict[str, Source] = {}
        self._open: dict[str, str] = {}
        """The chain of files that leads here: each real path, with its spelling."""

    def source(self, text: str, file: str) -> Source:
        items, real = parse(text, file), os.path.realpath(file)
        declarations = [item for item in items if not isinstance(item, syntax.Include)]
        require_distinct(declarations)
        source = self._read[real] = Source(Path(file), {item.name: item for item in declarations})
        self._open[real] = file
        direct = [self._included(source.file.parent, item) for item in items if isinstance(item, syntax.Include)]
        del self._open[real]
        source.included = list(dict.fromkeys(other for one in direct for other in (*one.included, one)))
        return source

    def _included(self, folder: Path, item: syntax.Include) -> Source:
        file = _file(folder, item)
        dependencies.record(file)
        if (real := os.path.realpath(file)) in self._open:
            chain = " includes ".join([*list(self._open.values())[list(self._open).index(real) :], str(file)])
            raise SourceError(f"the includes form a cycle: {chain}", "Move what both need to a third file.", item.place)
        if real in self._read:
            return self._read[real]
        if len(self._open) > limits.MAX_NESTING:
            problem = f"the nesting of includes is over the limit of {limits.MAX_NESTING} levels"
            raise SourceError(problem, "Include the files side by side.", item.place)
        return self.source(_text(file, item), str(file))


def _file(folder: Path, item: syntax.Include) -> Path:
    if Path(item.path).suffix:
        return folder / item.path
    if item.path not in (names := sorted(file.stem for file in LIBRARY.glob("*.lus"))):
        remedy = f"Give one of {', '.join(names)}, or a file of your own with its suffix, .lus."
        raise SourceError(f'the standard library has no "{item.path}"', remedy, item.place)
    return LIBRARY / f"{item.path}.lus"


def _text(file: Path, item: syntax.Include) -> str:
    remedy = "Name a file of Lustre source, relative to this one."
    try:
        if file.stat().st_size > limits.MAX_DESCRIPTION_BYTES:
            problem = f"{item.path} is over the limit of {limits.MAX_DESCRIPTION_BYTES} bytes"
            raise SourceError(problem, "Keep tensors in .npy files, and `load` them.", item.place)
        if not file.is_file():
            raise SourceError(f"{item.path} is no regular file", remedy, item.place)
        text = file.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise SourceError(f"cannot read {item.path}: {error.strerror}", remedy, item.place) from None
    if reading.is_printed(text):
        raise SourceError(f"{item.path} is a printed program", remedy, item.place)
    return text
