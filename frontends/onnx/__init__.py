"""The ONNX front end."""

from frontends.onnx.files import read
from frontends.onnx.importer import import_model
from frontends.onnx.node import OPERATORS

__all__ = ["import_model", "read", "supported"]


def supported() -> list[str]:
    """The operators that can be imported. Those outside the standard set start with their domain."""
    return sorted(OPERATORS)
