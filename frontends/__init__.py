"""Importers: one sub-package per file format, and the layer lowerings that they share."""
