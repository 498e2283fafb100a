"""Reads back the text that `reactive.lus.printer.to_text` writes."""

import re

from midlevel_tosa.errors import Location, Place, Refusal
from reactive.lus.ir import Program

_START = re.compile(r"\s*+(//[^\n]*+\s*+)*+lus\.")
_SHOWN = 100  # characters after a mistake


def is_printed(text: str) -> bool:
    """As opposed to Lustre source."""
    return bool(_START.match(text))


def parse(text: str, file: str = "<text>") -> Program:
    """Raises Refusal, with the line and the column."""
    from reactive.lus.reading.reader import read_program
    from reactive.lus.reading.syntax import Damage

    try:
        return read_program(text)
    except Damage as damage:
        line = text.split("\n")[damage.line - 1][: damage.column + _SHOWN]
        place = Place(file, damage.line, damage.column, line.rstrip())
        raise Refusal(damage.problem, damage.remedy, Location(place=place)) from None
