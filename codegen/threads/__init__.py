"""Runs each tick on several threads, by a table that is fixed at convert time."""

from codegen.threads.entries import lower_threaded

__all__ = ["lower_threaded"]
