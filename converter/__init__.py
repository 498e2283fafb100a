"""The Python API and the command line.

The API's names load on first use, so that `tosa-convert --help` does not wait for the compiler.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from converter.benchmark import bench
    from converter.checking import check
    from converter.conversion import Conversion, convert
    from converter.divergence import layer_errors
    from converter.inspection import inspect
    from converter.options import UsageError
    from converter.running import run
    from midlevel_tosa.errors import Refusal

__all__ = ["Conversion", "Refusal", "UsageError", "bench", "check", "convert", "inspect", "layer_errors", "run"]

_HOMES = {
    "Conversion": "converter.conversion",
    "Refusal": "midlevel_tosa.errors",
    "UsageError": "converter.options",
    "bench": "converter.benchmark",
    "check": "converter.checking",
    "convert": "converter.conversion",
    "inspect": "converter.inspection",
    "layer_errors": "converter.divergence",
    "run": "converter.running",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
