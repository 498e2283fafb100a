"""The processors that we generate code for.

A target is one module in `processors/`, which defines `TARGET`, a `description.Target`. The file's name is the
target's: `cortex_m4.py` is `--target cortex-m4`. Nothing else lists them. A variant takes most of its description from
its instruction set's module in `families/`.

This module imports none of them until asked, so `--help` can list `NAMES` without loading NumPy or LLVM.
"""

import os
import re
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from codegen.targets.description import Target


def _rank(name: str) -> tuple[bool, bool, str]:
    """The two that suit any machine come first, and cortex-m7 before cortex-m33."""
    return name != "host", name != "generic", re.sub(r"\d+", lambda digits: digits[0].zfill(4), name)


_FILES = os.listdir(os.path.join(os.path.dirname(__file__), "processors"))
_MODULES = [file.removesuffix(".py") for file in _FILES if file.endswith(".py") and file[0].isalpha()]
NAMES = tuple(sorted((module.replace("_", "-") for module in _MODULES), key=_rank))


def resolve(name: str) -> "Target":
    if name not in NAMES:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(NAMES)}")
    target: Target = import_module(f"{__name__}.processors.{name.replace('-', '_')}").TARGET
    return target
