"""Makes text from a model safe to put in a comment of generated code."""

import re


def comment(text: str) -> str:
    """One line of ASCII that can neither end a comment, nor start one, nor form a trigraph."""
    plain = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)[:200]
