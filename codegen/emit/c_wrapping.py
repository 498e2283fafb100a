"""Breaks the long lines of generated C where a reader would: in as few brackets as possible, at the loosest operator.

f(a * b + c, g(d, e))    breaks after `c,` if that fits, or else before `+`, and only then inside `g(`
"""

import re
from typing import NamedTuple

from codegen.emit.text import COLUMNS, block_comment

_CONTINUATION, _LEAST_ROOM, _LAST_RESORT = " " * 8, 40, 1000
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|/\*.*?\*/|[][() ]')
# From the best place for a break to the worst. Each matches at a space.
_PLACES = [
    r"(?<=[;{}]) (?!\}\))",
    r"(?<=,) ",
    r" [?:] ",
    r" (?:\|\||&&) ",
    r" [|^&] ",
    r" [-+] ",
    r"(?<==) ",
    r" \W+ ",
    " ",
]
_PLACE = re.compile("|".join(f"({place})" for place in _PLACES))


class _Break(NamedTuple):
    depth: int
    tightness: int
    position: int


def wrapped(text: str) -> str:
    return "\n".join(line if len(line) <= COLUMNS else "\n".join(_parts(line)) for line in text.split("\n"))


def one_to_a_line(statements: str) -> list[str]:
    """Lays out a function's body that was written on one line. Unlike a list's braces, a block's have spaces."""
    lines, start, level = [], 0, 1
    ends = [place.position for place in _breaks(statements) if place.tightness == 1 and not place.depth]
    for end in [*ends, len(statements)]:
        line, start = statements[start:end], end + 1
        level -= line == "}"
        lines.append("    " * level + line)
        level += line.endswith("{")
    return lines


def _parts(line: str) -> list[str]:
    text = line.lstrip()
    indent = line[: len(line) - len(text)]
    if whole := re.fullmatch(r"/\* ((?:(?!\*/).)*) \*/", text):
        return [indent + part for part in block_comment([whole[1]], max(COLUMNS - len(indent), _LEAST_ROOM))]
    ending = " \\" * text.startswith("#")
    parts, start, margin, breaks = [], 0, indent, _breaks(text)
    while breaks and len(text) - start > (room := max(COLUMNS - len(margin) - len(ending), _LEAST_ROOM)):
        fitting = [place for place in breaks if place.position <= start + room] or breaks[:1]
        late = [place for place in fitting if place.position >= start + room // 4] or fitting
        end = min(reversed(late), key=lambda place: (place.depth, place.tightness)).position
        parts.append(margin + text[start:end] + ending)
        margin, start = indent + _CONTINUATION, end + (text[end] == " ")
        breaks = [place for place in breaks if place.position > end]
    return [*parts, margin + text[start:]]


def _breaks(text: str) -> list[_Break]:
    """The spaces outside of strings and comments, and the starts of arguments."""
    found, depth = [], 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "([") - (token[0] in ")]")
        if token[0] == "(" and text[token.start() - 1].isalnum():
            found.append(_Break(depth, len(_PLACES), token.end()))
        elif place := _PLACE.match(text, token.start()):
            tightness = place.lastindex or 0
            found.append(_Break(depth + _LAST_RESORT * (tightness == len(_PLACES)), tightness, token.start()))
    return found
