"""The TFLite front end."""

from frontends.tflite.coverage import LEFT_OUT, supported
from frontends.tflite.files import read
from frontends.tflite.importer import import_model

__all__ = ["LEFT_OUT", "import_model", "read", "supported"]
