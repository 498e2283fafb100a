"""The cycles that a Cortex-M's instructions take, from Arm's technical reference manuals.

`converter.execution.cycles` applies them to a trace. Like the manuals, they are for memory with no wait states.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Timings:
    """Unless it is named here, an instruction takes one cycle, and one more for each word that it loads or stores."""

    core: str
    assumes: str
    """What the manual leaves to the chip or to the data, and how that is settled here."""
    refill: int
    """What a taken branch adds."""
    slow: Mapping[str, int] = field(default_factory=dict)
    """Cycles by mnemonic, without a refill."""
    overlaps: bool = False
    """Whether it has the Cortex-M4's pipeline, in which an instruction's time depends on the one before it."""


CORTEX_M0_PLUS = Timings("Cortex-M0+", "the one-cycle multiplier", refill=1, slow={"bl": 2})
"""Arm DDI 0484C, table 3-1."""

CORTEX_M4 = Timings(
    "Cortex-M4",
    "aligned data, 3 cycles for a taken branch (Arm gives 2 to 4) and 7 for an integer division (2 to 12)",
    refill=2,
    slow={
        **dict.fromkeys(("tbb", "tbh"), 2),
        **dict.fromkeys(("vmla", "vmls", "vnmla", "vnmls", "vfma", "vfms", "vfnma", "vfnms"), 3),
        **dict.fromkeys(("sdiv", "udiv"), 7),
        **dict.fromkeys(("vdiv", "vsqrt"), 14),
    },
    overlaps=True,
)
"""Arm DDI 0439: the instruction set summary, "Load/store timings", and the FPU's instruction set."""

CORTEX_M3 = Timings(
    "Cortex-M3",
    "aligned data, 3 cycles for a taken branch (Arm gives 2 to 4), 7 for an integer division (2 to 12), "
    "4 for a long multiplication (3 to 5) and 6 for one that accumulates (4 to 7)",
    refill=2,
    slow={
        **dict.fromkeys(("tbb", "tbh", "mla", "mls"), 2),
        **dict.fromkeys(("smull", "umull"), 4),
        **dict.fromkeys(("smlal", "umlal"), 6),
        **dict.fromkeys(("sdiv", "udiv"), 7),
    },
    overlaps=True,
)
"""Arm DDI 0337: the Cortex-M4's pipeline, with a slower multiplier."""

CORTEX_M33 = replace(
    CORTEX_M4,
    core="Cortex-M33",
    assumes=f"the Cortex-M4's timings, for want of a table of its own: {CORTEX_M4.assumes}",
)
