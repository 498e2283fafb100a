"""Makes text from a model safe to put in a comment of generated code."""

import re
import textwrap
from collections.abc import Sequence

COLUMNS = 120


def _harmless(text: str) -> str:
    """One line of ASCII that can neither end a comment, nor start one, nor form a trigraph."""
    plain = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)


def comment(text: str) -> str:
    return _harmless(text)[:200]


def block_comment(paragraphs: Sequence[str]) -> list[str]:
    """The lines of a comment that holds all of the text."""
    wrapper = textwrap.TextWrapper(COLUMNS - 6, subsequent_indent="    ", break_on_hyphens=False)
    first, *rest = [line for text in paragraphs for line in wrapper.wrap(_harmless(text)) or [""]]
    return [f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"] if rest else [f"/* {first} */"]
