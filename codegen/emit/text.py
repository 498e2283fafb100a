"""Makes text from a model safe to put in a comment or a string of generated code."""

import re
import textwrap
from collections.abc import Sequence

COLUMNS = 120
# A question mark is escaped too, as two of them can start a trigraph.
ESCAPES = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)]
"""Each byte's spelling in a string."""


def _harmless(text: str) -> str:
    """One line of ASCII that can neither end a comment, nor start one, nor form a trigraph."""
    plain = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)


def comment(text: str) -> str:
    return _harmless(text)[:200]


def block_comment(paragraphs: Sequence[str], columns: int = COLUMNS) -> list[str]:
    """The lines of a comment that holds all of the text."""
    wrapper = textwrap.TextWrapper(columns - 6, subsequent_indent="    ", break_on_hyphens=False)
    first, *rest = [line for text in paragraphs for line in wrapper.wrap(_harmless(text)) or [""]]
    return [f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"] if rest else [f"/* {first} */"]


def string_literal(data: bytes) -> str:
    """In pieces, between which a line may break."""
    spelt = "".join(ESCAPES[byte] for byte in data).replace("\\012", "\\n")
    return " ".join(f'"{piece}"' for piece in re.findall(r"(?:[^\\]{1,20}|\\(?:n|...)){1,5}", spelt) or [""])
