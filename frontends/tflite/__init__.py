"""The TFLite front end."""

from frontends.tflite.files import read
from frontends.tflite.importer import import_model

__all__ = ["import_model", "read"]
