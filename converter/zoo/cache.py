"""Names a measurement after the content of all that it depends on."""

import hashlib
import json
import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from converter.zoo.jobs import Job
from converter.zoo.sources import sha256

_PACKAGES = ("converter", "frontends", "midlevel_tosa", "reactive", "codegen")
_JUDGED_LATER = {"name", "path", "url", "sha256", "targets", "threshold", "max_loss", "tolerance", "budgets", "timeout"}


def cache_file(job: Job, model: Path, data: list[Path]) -> Path | None:
    """None for a model that runs the user's code, which may read anything."""
    from codegen import targets

    if job.entry.options.custom_objects or job.entry.options.allow_code:
        return None
    target = targets.resolve(job.target)
    facts = [
        job.entry.model_dump(mode="json", exclude=_JUDGED_LATER),
        [job.target, target.triple, list(target.cflags), job.budget.flash is None, job.budget.instructions is None],
        [sha256(path) for path in (*_model_files(model), *data)],
        [sha256(path) for name in _PACKAGES for path in _files(Path(import_module(name).__path__[0]))],
        sorted(path.name for folder in sys.path for path in Path(folder).glob("*.dist-info")),  # names and versions
        [sys.version, os.environ.get("CC"), _tools(job.target)],
    ]
    return job.places.cache / "results" / f"{hashlib.sha256(json.dumps(facts).encode()).hexdigest()}.json"


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)


def _tools(target: str) -> list[str | None]:
    from converter.runners.boards import BOARDS

    programs = (shlex.split(os.environ.get("CC", "")) or ["cc"])[:1]
    if board := BOARDS.get(target):
        programs = [board.toolchain.compiler.program, board.emulator.program]
    return [(path := shutil.which(program)) and sha256(Path(path)) for program in programs]


def _model_files(model: Path) -> list[Path]:
    """With the external weights of an ONNX file."""
    import frontends

    if model.is_dir():
        return _files(model)
    content = model.read_bytes()
    if b"location" not in content or frontends.detect_format(model) != "onnx":
        return [model]
    import onnx
    from google.protobuf.message import DecodeError

    try:
        named = {(model.parent / name).resolve() for name in _locations(onnx.load_from_string(content))}
    except (DecodeError, TypeError, ValueError):  # the importer says what is wrong
        return [model]
    return [model, *sorted(path for path in named if path.is_relative_to(model.parent.resolve()) and path.is_file())]


def _locations(message: Any) -> Iterator[str]:
    for field, value in message.ListFields():
        if field.name == "external_data":
            yield from (item.value for item in value if item.key == "location")
        elif field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _locations(child)
