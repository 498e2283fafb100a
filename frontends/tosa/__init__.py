"""TOSA 1.0, as a flatbuffer or as MLIR text."""

from frontends.tosa import control, elementwise, layout, network, resizing
from frontends.tosa.importer import import_model, read

__all__ = ["control", "elementwise", "import_model", "layout", "network", "read", "resizing"]
