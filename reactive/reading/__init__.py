"""Reads back the text that `reactive.printer.to_text` writes."""

import re
from pathlib import Path

from midlevel_tosa.errors import Refusal
from reactive.lus import Program

_START = re.compile(rb"(\xef\xbb\xbf)?\s*+(//[^\n]*+\s*+)*+lus\.")


def is_printed(head: bytes) -> bool:
    """Whether a file that starts like this holds a printed program, as opposed to Lustre source or a model."""
    return bool(_START.match(head))


def parse(text: str, file: str = "<text>") -> Program:
    """Raises Refusal, whose `file` has the line and the column."""
    from reactive.reading.reader import read_program
    from reactive.reading.syntax import Damage

    try:
        return read_program(text)
    except Damage as damage:
        refusal = Refusal(damage.problem, damage.remedy)
        refusal.file = f"{file}:{damage.line}:{damage.column}"
        raise refusal from None


def read(path: Path) -> Program:
    return parse(path.read_text("utf-8-sig", errors="replace"), str(path))
