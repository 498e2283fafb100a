"""The ONNX front end."""

from frontends.onnx.files import read
from frontends.onnx.importer import import_model

__all__ = ["import_model", "read"]
