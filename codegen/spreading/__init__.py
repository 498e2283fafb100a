"""Spreads the work of a busy step over the steps after it, for a fixed delay of every output."""

from codegen.spreading.entries import lower_spread

__all__ = ["lower_spread"]
