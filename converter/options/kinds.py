"""The kinds of value that options take, as the command line, Python and users' files spell them."""

import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from converter.options import spelling

# With the output folder on the include path, NAME.h would hide the system header of the same name.
_SYSTEM_HEADERS = (
    "alloca|assert|complex|ctype|endian|errno|features|fenv|float|inttypes|limits|locale|malloc|math|memory|setjmp"
    "|signal|std(align|arg|bool|def|int|io|lib)|strings?|time|unistd|wchar|.*intrin|mm_malloc|arm_(acle|bf16|fp16|mve|neon)"
)
# Compilers reserve these for code or for other kinds of data.
_SECTION = r"(?!\.(text|[st]?bss|tdata|noinit|note|(pre)?init_array|fini_array)(\.|$))\.?[A-Za-z_][\w.]*"

_Value = TypeVar("_Value")
_Test: TypeAlias = Callable[[Any], bool]
_Words = list[str] | None
Link: TypeAlias = str | Mapping[str, Callable[..., Any]]
"""A C file, or Python functions by name."""


class UsageError(ValueError):
    """An option is wrong, whatever the model."""


def _unchanged(_: object, value: Any) -> Any:
    return value


class Kind(NamedTuple):
    """Command-line words, and literals in a zoo manifest or a Lustre program, first become keywords of `convert`."""

    wanted: str
    """What a literal must be, for messages."""
    fits: _Test
    """Whether a literal is of this kind."""
    normalized: Callable[[str, Any], Any] = _unchanged
    """From the flag and a keyword's value to what `Options` holds. Raises UsageError."""
    words: Any = str | None
    """The type that the command line's parser gives."""
    from_words: Callable[[Any], Any] = lambda words: words
    in_folder: Callable[[Path, Any], Any] = _unchanged
    """A literal with the files that it names taken relative to a folder."""
    to_words: Callable[[Any], list[str]] = spelling.plain
    """From what `Options` holds back to a command line."""


def _is(kind: type) -> _Test:
    return lambda value: type(value) is kind


def _list_of(test: _Test) -> _Test:
    return lambda value: isinstance(value, list | tuple) and all(map(test, value))


def _by_input(test: _Test) -> _Test:
    return lambda value: isinstance(value, Mapping) and all(map(test, value.values()))


def _either(*tests: _Test) -> _Test:
    return lambda value: any(test(value) for test in tests)


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 1


def count(most: int | None = None) -> Kind:
    def normalized(flag: str, value: Any) -> int:
        if not (isinstance(value, Integral) and int(value) >= 1):
            raise UsageError(f"{flag} must be a whole number from 1 {f'to {most}' if most else 'up'}.")
        if most and int(value) > most:
            raise UsageError(f"{flag} is over the limit of {most}.")
        return int(value)

    wanted = f"a whole number from 1 to {most}" if most else "a whole number of at least 1"
    return Kind(wanted, lambda value: _is_count(value) and value <= (most or value), normalized, int | None)


def one_of(*choices: str) -> Kind:
    def normalized(flag: str, value: Any) -> Any:
        if value not in choices:
            guess = "".join(f" Did you mean {near}?" for near in get_close_matches(str(value).lower(), choices, 1))
            raise UsageError(f"{flag} {value!r} is not one of {', '.join(choices)}.{guess}")
        return value

    return Kind("one of " + ", ".join(f'"{choice}"' for choice in choices), lambda x: x in choices, normalized)


def some_of(*choices: str) -> Kind:
    one = one_of(*choices)

    def normalized(flag: str, value: Any) -> tuple[str, ...]:
        if not (chosen := (value,) if isinstance(value, str) else tuple(value)):
            raise UsageError(f"{flag} needs at least one of {', '.join(choices)}.")
        return tuple(one.normalized(flag, item) for item in chosen)

    fits = _either(one.fits, _list_of(one.fits))
    return Kind(f"{one.wanted}, or a list", fits, normalized, _Words, to_words=spelling.unordered)


def _schedule(flag: str, schedule: Any) -> tuple[tuple[str, ...], ...]:
    """A file holds a list of names for each thread, alone or under "schedule" as in NAME.json."""
    import json

    columns: Any = schedule
    if isinstance(schedule, str | os.PathLike):
        try:
            with open(schedule, "rb") as file:
                columns = json.load(file)
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"Cannot read the schedule {os.fspath(schedule)!r}: {error}.") from None
        columns = columns.get("schedule") if isinstance(columns, dict) else columns
    lists = (list, tuple)
    if not isinstance(columns, lists) or not all(isinstance(c, lists) and {*map(type, c)} <= {str} for c in columns):
        raise UsageError('A schedule is a list of names for each thread, such as [["encoder*"], ["decoder*"]].')
    return tuple(map(tuple, columns))


def identifier(text: str) -> str:
    """A prefix for C symbols and file names that stays as near to `text` as it can."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    name = "_".join(re.findall("[A-Za-z0-9]+", plain))
    if re.fullmatch("[A-Za-z][A-Za-z0-9_]*", text):
        name = text
    if not name[:1].isalpha() or re.fullmatch(_SYSTEM_HEADERS, name, re.IGNORECASE):
        return f"model_{name}".rstrip("_")
    return name


def _size(size: object) -> re.Match[str] | None:
    return re.fullmatch(r"(\d+(?:\.\d+(?= ?[KM]))?) ?(?:([KM])I?)?B?", str(size).strip().upper())


def parse_size(flag: str, size: int | str | None) -> int | None:
    """Bytes, from a number or from a text such as 64K or 1.5MB."""
    if size is None:
        return None
    match = _size(size)
    if not match:
        raise UsageError(f"{flag} {size!r} is not a size such as 2048, 64K or 1.5M.")
    return int(float(match[1]) * {None: 1, "K": 1 << 10, "M": 1 << 20}[match[2]])


def parse_time_axes(items: Iterable[str]) -> dict[str | None, int]:
    pairs = _pairs("--time-axis", "[INPUT=]N", items, int, needs_name=False)
    return {name or None: axis for name, axis in pairs.items()}


def parse_states(items: Iterable[str]) -> dict[str, str]:
    return _pairs("--state", "IN=OUT", items, str)


def parse_input_shapes(items: Iterable[str]) -> dict[str, tuple[int | str, ...]]:
    def shape(text: str) -> tuple[int | str, ...]:
        return tuple("T" if dim.strip() == "T" else int(dim) for dim in text.split(","))

    return _pairs("--input-shape", "INPUT=1,49,40, with T for an unbounded dimension", items, shape)


def parse_fixed(items: Iterable[str]) -> dict[str, Any]:
    def numbers(text: str) -> Any:
        import json

        import numpy as np

        if "[" in text:
            value = np.array(json.loads(text.lower()))
        else:
            value = np.array([_number(part.strip().lower()) for part in text.split(",")]).squeeze()
        if value.dtype.kind not in "bif":
            raise ValueError(text)
        return value if value.ndim else value.item()

    return _pairs("--fix", "INPUT=VALUE, with a number or a list such as 1,2,3 or [[1,2],[3,4]]", items, numbers)


def _number(text: str) -> bool | int | float:
    if text in ("true", "false"):
        return text == "true"
    return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)


def _pairs(
    flag: str, form: str, items: Iterable[str], parse: Callable[[str], _Value], needs_name: bool = True
) -> dict[str, _Value]:
    pairs = {}
    for item in items:
        name, _, text = item.rpartition("=")
        try:
            if not text or (needs_name and not name):
                raise ValueError(item)
            value = parse(text)
        except ValueError:
            raise UsageError(f"{flag} {item!r} is not of the form {form}.") from None
        if name in pairs:
            raise UsageError(f"{flag} is given twice{f' for {name!r}' if name else ''}.")
        pairs[name] = value
    return pairs


def _shapes(flag: str, shapes: Mapping[str, Sequence[Any]]) -> dict[str, tuple[int | str, ...]]:
    shapes = dict(shapes)
    for name, shape in shapes.items():
        if not all(dim == "T" or (not isinstance(dim, str) and dim > 0) for dim in shape):
            raise UsageError(f"{flag} of {name!r}: each dimension is a positive integer or T.")
    return {name: tuple(shape) for name, shape in shapes.items()}


def _section(flag: str, name: str) -> str:
    if name and not re.fullmatch(_SECTION, name, re.A):
        raise UsageError(
            f"{flag} {name!r} cannot hold weights. Name a section of your own in letters, digits, '_' and '.', such "
            "as .model_weights."
        )
    return name


def _version(flag: str, text: Any) -> str:
    """The form that every ecosystem takes."""
    if not (isinstance(text, str) and re.fullmatch(r"\.".join(["(0|[1-9][0-9]{0,5})"] * 3), text)):
        raise UsageError(f"{flag} {text!r} is not three numbers without leading zeros, such as 1.4.0.")
    return text


def _code(flag: str, value: Any) -> tuple[Any, ...]:
    """Files, and Python objects by name. One may stand for a list of one."""
    items = [value] if isinstance(value, str | os.PathLike | Mapping) else value
    return tuple(item if isinstance(item, Mapping) else os.fspath(item) for item in items)


def _c_code(flag: str, value: Any) -> tuple[Link, ...]:
    for item in (items := _code(flag, value)):
        if isinstance(item, str) and not (item.endswith(".c") and os.path.isfile(item)):
            raise UsageError(f"{flag} {item!r} is no C file.")
    return items


def _files(suffix: str, wanted: str, normalized: Callable[[str, Any], Any]) -> Kind:
    def in_folder(folder: Path, items: Sequence[str]) -> list[str | Path]:
        return [folder / item if item.endswith(suffix) else item for item in items]

    return Kind(wanted, _list_of(_is(str)), normalized, _Words, in_folder=in_folder, to_words=spelling.files)


def _data(flag: str, value: Any) -> tuple[Any, ...]:
    """Files, arrays, or those by input. One may stand for a list of one."""
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(os.fspath(item) if isinstance(item, os.PathLike) else item for item in items)


def _data_in_folder(folder: Path, value: Any) -> list[Any]:
    def placed(item: Any) -> Any:
        return {name: folder / file for name, file in item.items()} if isinstance(item, Mapping) else folder / item

    return list(map(placed, _data("", value)))


def _decibels(flag: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 200:
        raise UsageError(f"{flag} takes a number of decibels between 0 and 200.")
    return float(value)


def _print_ir(pass_name: str, text: str) -> None:
    print(f"// ----- after {pass_name} -----\n{text}", file=sys.stderr)


FLAG = Kind("true or false", _is(bool), lambda flag, value: bool(value), bool)
TEXT = Kind("a name in quotes", _is(str))
NAMES = Kind(
    "a name in quotes, or a list",
    _either(_is(str), _list_of(_is(str))),
    lambda flag, names: (names,) if isinstance(names, str) else tuple(names),
    _Words,
    to_words=spelling.unordered,
)
IDENTIFIER = Kind("a name in quotes", _is(str), lambda flag, text: text and identifier(text))
VERSION = Kind("a version in quotes", _is(str), _version)
SECTION = Kind("a section's name", _is(str), _section)
SIZE = Kind('bytes, or a size such as "64K"', lambda value: bool(_size(value)), parse_size)
FILE = Kind(
    "a file's name",
    _is(str),
    lambda flag, path: os.fspath(path),
    Path | None,
    in_folder=Path.joinpath,
    to_words=spelling.file,
)
C_CODE = _files(".c", "a list of C files", _c_code)._replace(to_words=lambda items: sorted(spelling.files(items)))
PYTHON_CODE = _files(".py", "a list of Python files or modules", _code)
_RECORDING = _either(_is(str), _by_input(_is(str)))
DATA = Kind(
    "a file's name, one for each input, or a list of such",
    _either(_RECORDING, _list_of(_RECORDING)),
    _data,
    _Words,
    in_folder=_data_in_folder,
    to_words=spelling.data,
)
DECIBELS = Kind("a number of decibels", _either(_is(int), _is(float)), _decibels, float | None)
SCHEDULE = Kind(
    "a file's name, or a list of names for each thread",
    _either(_is(str), _list_of(_list_of(_is(str)))),
    _schedule,
    Path | None,
    in_folder=lambda folder, value: folder / value if isinstance(value, str) else value,
    to_words=spelling.file,
)
AXES = Kind(
    "an axis, or one for each input",
    _either(_is(int), _by_input(_is(int))),
    lambda flag, axes: {None: axes} if isinstance(axes, int) else dict(axes),
    _Words,
    parse_time_axes,
    to_words=spelling.pairs,
)
PAIRS = Kind(
    "an output's name for each input",
    _by_input(_is(str)),
    lambda flag, x: dict(x),
    _Words,
    parse_states,
    to_words=spelling.pairs,
)
SHAPES = Kind(
    'positive dimensions or "T" for each input',
    _by_input(_list_of(lambda dim: dim == "T" or _is_count(dim))),
    _shapes,
    _Words,
    parse_input_shapes,
    to_words=spelling.shapes,
)
VALUES = Kind(
    "a number or a list for each input",
    _by_input(lambda value: not isinstance(value, str)),
    lambda flag, values: dict(values),
    _Words,
    parse_fixed,
    to_words=spelling.arrays,
)
IR_READER = Kind("a function", callable, words=bool, from_words=lambda given: _print_ir if given else None)
