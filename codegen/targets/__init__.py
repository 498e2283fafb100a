"""The processors that we generate code for.

A target is one module in `processors/`, which defines `TARGET`, a `description.Target`. The file's name is the
target's: `cortex_m4.py` is `--target cortex-m4`. A variant takes most of its description from its instruction set's
module in `families/`. Two kinds of name have no file: a Cortex-M with an FPU also comes with the suffix `-softfp`, and
a name in `chips` stands for a target.

This module imports none of them until asked, so `--help` can list `NAMES` without loading NumPy or LLVM.
"""

import os
import re
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from codegen.targets.chips import CHIPS

if TYPE_CHECKING:
    from codegen.targets.description import Target


def _rank(name: str) -> tuple[bool, bool, str]:
    """The two that suit any machine come first, and cortex-m7 before cortex-m33."""
    return name != "host", name != "generic", re.sub(r"\d+", lambda digits: digits[0].zfill(4), name)


_FILES = os.listdir(os.path.join(os.path.dirname(__file__), "processors"))
_MODULES = [file.removesuffix(".py").replace("_", "-") for file in _FILES if file.endswith(".py") and file[0].isalpha()]
_SOFTFP = {f"cortex-m{core}-softfp": f"cortex-m{core}" for core in (4, 7, 33, 55, 85)}
PROCESSORS = tuple(sorted([*_MODULES, *_SOFTFP], key=_rank))
"""The targets' own names."""
NAMES = (*PROCESSORS, *sorted(CHIPS, key=_rank))
"""All that --target takes."""


@cache
def resolve(name: str) -> "Target":
    """For a chip, this is the target that it stands for, under that target's own `name`."""
    if name not in NAMES:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(NAMES)}")
    if name in CHIPS:
        return replace(resolve(CHIPS[name]), chip=name)
    if name in _SOFTFP:
        from codegen.targets.families.arm import with_softfp

        return with_softfp(resolve(_SOFTFP[name]))
    target: Target = import_module(f"{__name__}.processors.{name.replace('-', '_')}").TARGET
    return target
