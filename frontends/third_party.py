"""Imports optional runtimes, and keeps what they print off the user's terminal."""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any

from midlevel_tosa.errors import Refusal


def optional(module: str, extra: str, purpose: str) -> Any:
    try:
        with quietly():
            return import_module(module)
    except ImportError as error:
        raise Refusal(
            f"{purpose} needs {module.partition('.')[0]}, which cannot be imported ({error})",
            f"Install the {extra} extra: pip install 'tosa-convert[{extra}]'.",
        ) from None


@contextmanager
def quietly() -> Iterator[None]:
    """Native code writes straight to the descriptors, whatever the log level, so those are redirected too."""
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with (
            open(os.devnull, "wb") as sink,
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            for descriptor in saved:
                os.dup2(sink.fileno(), descriptor)
            yield
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)


@contextmanager
def refusing_failures(problem: str, remedy: str) -> Iterator[None]:
    """Runs a runtime quietly. Its errors share no narrower base class than Exception."""
    try:
        with quietly():
            yield
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(f"{problem}: {_gist(error)}", remedy) from error


def _gist(error: BaseException) -> str:
    """Keras wraps the cause in errors that quote the whole model, and the converter adds its call stacks."""
    while (cause := error.__cause__ or error.__context__) and "could not be deserialized" in str(error):
        error = cause
    text = re.sub(r"\x1b\[\d+m", "", str(error)).partition("Full object config")[0]
    named = re.search(r"TF Select ops: .*|Custom ops: .*|(?<=error: )'.*", text)
    words = " ".join((named[0] if named else text).split())
    return words[:300] or type(error).__name__
