"""A rule in Make's syntax, as `cc -MD -MP` writes it. Make, Ninja and CMake all read those."""

import os
import re
from collections.abc import Sequence
from pathlib import Path


def make_rule(targets: Sequence[str], prerequisites: Sequence[Path]) -> bytes:
    """Each prerequisite is also a target of its own, so that a file that is no longer needed may be deleted."""
    needed = [_escaped(os.fspath(path)) for path in prerequisites]
    rule = " \\\n  ".join([f"{' '.join(map(_escaped, targets))}:", *needed])
    return os.fsencode("\n".join([rule, *(f"{path}:" for path in needed), ""]))


def _escaped(path: str) -> str:
    """Make has no sure way to quote the likes of `;` and `=`, so the wildcard `?` stands for them.

    A tool that knows no wildcards finds no such file, and converts on every build.
    """
    drive, rest = os.path.splitdrive(path.replace(os.sep, "/"))
    plain = re.sub(r"[^\w /.,+@#$~\x80-\U0010ffff-]", "?", rest)
    return drive + re.sub("[ #]", r"\\\g<0>", plain).replace("$", "$$")
