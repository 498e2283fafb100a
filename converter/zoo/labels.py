"""Reads labels from a CSV file, however a spreadsheet saved it."""

import csv
import io
import re
import statistics
from pathlib import Path

import numpy as np

from converter.options import UsageError
from converter.zoo.manifest import Data
from converter.zoo.stored import hint, read_text
from midlevel_tosa.ir import Array

_TITLES = ("label", "labels", "class", "target", "y")
_COUNTERS = ("", "id", "index", "sample")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.A)

_Row = tuple[int, list[str]]
"""A line number and its cells."""


def read_labels(path: Path, data: Data, count: int) -> Array:
    """One label for each of `count` samples, in their order."""
    rows = _rows(path)
    first = [cell.lower() for cell in rows[0][1]]
    column = _column(path, first, data.label_column)
    has_header = isinstance(data.label_column, str) or _value(rows[0][1][column], data) is None
    body = rows[has_header:]
    labels = []
    for line, cells in body:
        if len(cells) != len(first):
            raise UsageError(f"{path}: line {line} has {len(cells)} cells, and line {rows[0][0]} has {len(first)}.")
        if (value := _value(cells[column], data)) is None:
            raise UsageError(f"{path}: line {line}: {cells[column]!r} is neither a number nor one of 'data.classes'.")
        labels.append(value)
    if len(labels) != count:
        header = f" below the header {rows[0][1][column]!r}" * has_header
        raise UsageError(f"{path}: has {len(labels)} labels{header}, for {count} samples. Give one row to each.")
    for index, title in enumerate(first):
        numbers = [_value(cells[index], data) or 0 for _, cells in body]
        if index != column and title in _COUNTERS and numbers != sorted(numbers):
            raise UsageError(f"{path}: is not sorted by its column {title!r}. Rows must be in the samples' order.")
    return np.array(labels)


def _rows(path: Path) -> list[_Row]:
    text, separators = read_text(path), ",;\t|"
    if declared := re.match(r"sep=(.)\n", text):  # Excel's way to name the separator
        text, separators = text[declared.end() - 1 :], declared[1]
    text = re.sub(r"(?m)^#( .*)?$", "", text)

    def split(separator: str) -> list[_Row]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        return [(line, cells) for line, cells in rows if any(cell.strip(separators) for cell in cells)]

    try:
        tables = [rows for separator in separators if (rows := split(separator))]
    except csv.Error as error:
        raise UsageError(f"{path}: is not CSV: {error}.") from None
    if not tables:
        raise UsageError(f"{path}: has no labels.")
    rows = max(tables, key=lambda rows: statistics.median_low(len(cells) for _, cells in rows))
    # Spreadsheets add empty columns on the right.
    width = max(index + 1 for _, cells in rows for index, cell in enumerate(cells) if cell)
    # A title may stand above the table; the count of rows shows if a label was taken for one.
    start = next(index for index, (_, cells) in enumerate(rows) if any(cells[1:]) or width == 1)
    return [(line, cells[:width]) for line, cells in rows[start:]]


def _column(path: Path, first: list[str], wanted: str | int | None) -> int:
    if isinstance(wanted, int):
        if wanted > len(first):
            raise UsageError(f"{path}: has {len(first)} column(s), so 'data.label_column' cannot be {wanted}.")
        return wanted - 1
    found = [index for index, title in enumerate(first) if title in ([wanted.lower()] if wanted else _TITLES)]
    if len(found) == 1:
        return found[0]
    if wanted and not found:
        raise UsageError(f"{path}: the first row has no column {wanted!r}. {hint(wanted, first)}")
    if len(first) > 1 or first[0] in _COUNTERS:
        raise UsageError(
            f"{path}: cannot tell which column of the first row, {first[:8]}, holds the labels. "
            "Give one the title 'label', or set 'data.label_column' to its title or its number from 1."
        )
    return 0


def _value(cell: str, data: Data) -> float | None:
    if cell in data.classes:
        return data.classes.index(cell)
    return float(cell) if _NUMBER.fullmatch(cell) else None
