"""The multi-rate operators, which last only until a node's phases are chosen.

The clock [p, n] ticks on p, p + n, p + 2n and so on, counted from 0. A link carries its last operand from one such
clock to another; docs/multirate.md gives the rules.
"""

from collections.abc import Iterable
from fractions import Fraction

from midlevel_tosa.errors import Location, Refusal
from midlevel_tosa.ir import Operation, Value
from midlevel_tosa.ops import define, required

DELAY = "phase.delay"  # by `ticks`
BUFFER = "phase.buffer"
WHEN, OPEN_WHEN = "phase.when", "phase.when?"  # one value in `ratio`; for WHEN, the one at `index`
CURRENT, OPEN_CURRENT = "phase.current", "phase.current?"  # each value `ratio` times, after the constant first operand
LINKS = (DELAY, BUFFER, WHEN, OPEN_WHEN, CURRENT, OPEN_CURRENT)
OPEN_FBY = "phase.fby?"  # up to `most` fbys
CLOCK = "phase.clock"  # its variable has this `period`, and this `phase` unless that is None
LATENCY = "phase.latency"  # along its chain of variables, a value gets at `most` this many ticks old

MAX_PERIOD = 4096  # the problem has a row for each tick of the longest period

_COUNTS = {DELAY: ["ticks"], BUFFER: [], WHEN: ["ratio", "index"], OPEN_FBY: ["most"]}
for _name in (*LINKS, OPEN_FBY):
    define(_name, lambda op: [op.operands[-1].type], attrs=dict.fromkeys(_COUNTS.get(_name, ["ratio"]), required(int)))
define(CLOCK, lambda op: [], attrs={"period": required(int), "phase": required(int | None)})
define(LATENCY, lambda op: [], attrs={"most": required(int)})


def spelling(op: Operation) -> str:
    return op.name.partition(".")[2]


def slowdown(link: Operation) -> Fraction:
    """The period of its result over that of its operand."""
    ratio = Fraction(link.attrs.get("ratio", 1))
    return 1 / ratio if link.name in (CURRENT, OPEN_CURRENT) else ratio


def is_variable(value: Value) -> bool:
    return value.op is None or value.op.name == "lus.copy"


class Conflict(Refusal):
    """Constraints that cannot hold together, each with the place that asks for it."""

    def __init__(self, what: str, reasons: Iterable[tuple[Location, str]], remedy: str) -> None:
        self.reasons = list(dict.fromkeys((location.place, text) for location, text in reasons))
        lines = "".join(f"\n  {place}: {text}" for place, text in self.reasons)
        super().__init__(f"{what}:{lines}", remedy)

    def __str__(self) -> str:
        return f"{self.file}{': ' * bool(self.file)}{self.problem}\n{self.remedy}"
