"""--style automaton: reactive functions as resumable automata, and a main loop that drives the outermost.

`reactive.sync` has unrolled each node over its clocks' period, into one block for each tick. A node that runs `b` on
every other tick becomes

    switch (state->resume_at) {
    case 0: a(); b(); state->resume_at = 1; break;
    case 1: a();      state->resume_at = 0; break;
    }

Each block is planned like an ordinary step, and a node's instances are inlined with a `resume_at` each.
"""

from codegen.drivers.automaton.entries import lower_automaton

__all__ = ["lower_automaton"]
