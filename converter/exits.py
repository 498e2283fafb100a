"""How every command ends: with JSON if that is asked for, and in failure."""

import sys
from collections.abc import Mapping
from typing import NoReturn

import typer

PROGRAM = "tosa-convert"
FAILED, WRONG_USAGE = 1, 2


def print_json(result: Mapping[str, object]) -> None:
    import json  # `--help` does without it

    print(json.dumps(result, indent=2))


def fail(status: int, message: str, as_json: bool) -> NoReturn:
    if as_json:
        print_json({"ok": False, "error": message})
    print(f"{PROGRAM}: error: {message}", file=sys.stderr)
    raise typer.Exit(status)
