"""Makes names from a model safe to put in generated code."""

import re


def identifier(name: str) -> str:
    """Lower-case letters, digits and single underscores, starting with a letter. Callers add a suffix or a prefix."""
    word = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[-40:].strip("_")
    return word if word[:1].isalpha() else f"n{word}"


def comment(text: str) -> str:
    """One line of ASCII that can neither end a comment, nor start one, nor form a trigraph."""
    plain = re.sub(r"[^ -~]|\\", "_", text)
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)[:200]
