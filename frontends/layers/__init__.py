"""Layers lowered to TOSA, once for all formats."""
