"""Turns a model of whole sequences into a lus program that takes one frame on each tick."""

from reactive.streaming.plan import Mode, Plan, Streamed, StreamOptions
from reactive.streaming.program import to_program

__all__ = ["Mode", "Plan", "StreamOptions", "Streamed", "to_program"]
