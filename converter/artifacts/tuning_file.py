"""The file that keeps what --tune chose: for each target, the name of a candidate for each shape of kernel."""

import json
from pathlib import Path
from typing import Any

from codegen.policy import Policy
from codegen.targets.description import Target
from converter.artifacts.files import write_all
from converter.options import UsageError
from midlevel_tosa.errors import Refusal

FORMAT = 1
DEFAULT_FILE = "tosa-tuning.json"


def read_choices(path: Path, target: Target, policy: Policy, may_be_missing: bool = False) -> dict[str, str]:
    """They are only names. A kernel takes one if it is among its own candidates, so none can make it wrong."""
    section = _sections(path, may_be_missing).get(_section_name(target, policy))
    return {key: str(name) for key, name in section.items()} if isinstance(section, dict) else {}


def add_choices(path: Path, target: Target, policy: Policy, choices: dict[str, str]) -> None:
    """Reads the file again, as another conversion may have added to it meanwhile."""
    sections = _sections(path, True) | {
        _section_name(target, policy): read_choices(path, target, policy, True) | choices
    }
    text = json.dumps({"format": FORMAT, "targets": sections}, indent=2, sort_keys=True) + "\n"
    try:
        write_all(path.parent, {path.name: text.encode()})
    except Refusal as refusal:
        raise Refusal(refusal.problem, "Choose a file that you can write to with --tuning.") from None


def _section_name(target: Target, policy: Policy) -> str:
    """The flags tell one host from another."""
    variant = ["size"] * (not policy.unrolls) + ["float16"] * policy.half_weights
    return " ".join([target.name, *target.cflags, *variant])


def _sections(path: Path, may_be_missing: bool) -> dict[str, Any]:
    """What is not a tuning file is never overwritten."""
    remedy = "Name another with --tuning, or delete it and make a new one with --tune."
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        if may_be_missing:
            return {}
        raise UsageError(f"There is no tuning file {str(path)!r}. Add --tune to make it.") from None
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read the tuning file {str(path)!r}: {error}. {remedy}") from None
    if not (isinstance(content, dict) and content.get("format") == FORMAT and isinstance(content.get("targets"), dict)):
        raise UsageError(f"{str(path)!r} is no tuning file of format {FORMAT}. {remedy}")
    return dict(content["targets"])
