"""Reads Keras 2 and Keras 3 models, without importing Keras or TensorFlow."""

from frontends.keras.files import read
from frontends.keras.importer import import_model, supported
from frontends.keras.layer import NeedsTensorFlow

__all__ = ["NeedsTensorFlow", "import_model", "read", "supported"]
