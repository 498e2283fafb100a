"""State as plain operations, so that a step with memory is an ordinary graph in order, which any pass can rebuild.

h = state.read(first)       `first` at the start, and afterwards what the write with the same key got last time
state.write(next)
y = state.call(x)           runs a region with state of its own. `restarts` if that never lasts beyond a window
"""

from midlevel_tosa.ir import types_of
from midlevel_tosa.ops import Trait, define, required

READ, WRITE, CALL = "state.read", "state.write", "state.call"

define(READ, lambda op: [op.operands[0].type], attrs={"key": required(tuple)}, traits={Trait.MEMORY}, dialect="ext")
define(WRITE, lambda op: [], attrs={"key": required(tuple)}, dialect="ext")
define(
    CALL,
    lambda op: types_of(op.regions[0].results),
    attrs={"name": required(str), "restarts": required(bool)},
    dialect="ext",
)
