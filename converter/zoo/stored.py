"""Reads the files that users keep: text in any usual encoding, and tables that are checked against a schema."""

import codecs
import difflib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from converter.options import UsageError

FORMAT = 1

_Table = TypeVar("_Table", bound="Table")


class Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {hint(key, cls.model_fields)}")
        return table


def hint(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    close = difflib.get_close_matches(word.lower(), choices, 1, 0.7)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(map(repr, choices))}."


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its mark, with any line ends."""
    try:
        content = path.read_bytes()
        is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: byte {error.start} is not UTF-8. Save the file as UTF-8 text.") from None
    if "\0" in text:
        raise UsageError(f"{path}: holds zero bytes, as UTF-16 and binary files do. Save it as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def validated(schema: type[_Table], content: Any, path: Path) -> _Table:
    """The format number comes first, because a later format may have keys that this one lacks."""
    number = content.get("format") if isinstance(content, dict) else None
    if type(number) is not int or number < 1:
        raise UsageError(f"{path}: the key 'format' must be {FORMAT}, with no quotes, at the top of the file.")
    if number > FORMAT:
        raise UsageError(f"{path}: has format {number}, and this release reads up to {FORMAT}. Upgrade tosa-convert.")
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        lines = [
            ": ".join(
                filter(None, [str(path), _place(content, item["loc"]), item["msg"].removeprefix("Value error, ")])
            )
            for item in error.errors()
        ]
        raise UsageError("\n".join(lines)) from None


def _place(content: Any, keys: Iterable[int | str]) -> str:
    """An entry goes by its name, which is easier to find than its position."""
    place = ""
    for key in keys:
        if isinstance(content, list) and isinstance(key, int):
            content = content[key]
            place += f"[{content.get('name', key + 1) if isinstance(content, dict) else key + 1}]"
        elif isinstance(content, dict) and "[" not in str(key):
            content, place = content.get(key), f"{place}.{key}"
    return place.lstrip(".")
