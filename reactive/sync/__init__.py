"""The sync level: each node as an automaton in SSA form, with explicit inputs, outputs and ticks."""

from reactive.sync.expansion import expand
from reactive.sync.lowering import to_sync
from reactive.sync.printer import to_text

__all__ = ["expand", "to_sync", "to_text"]
