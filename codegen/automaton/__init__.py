"""--style automaton: reactive functions as resumable automata, and a main loop that drives the outermost."""

from codegen.automaton.entries import lower_automaton

__all__ = ["lower_automaton"]
