"""Ways to run generated code: in this process, or under an emulator."""

from collections.abc import Sequence

from converter.artifacts.bundle import Bundle
from converter.execution.runners.base import Runner, Stream, back_ends, board_for

__all__ = ["Runner", "Stream", "back_ends", "board_for", "runners_for"]


def runners_for(conversion: Bundle) -> Sequence[Runner]:
    """One runner for each back end that the conversion emits."""
    from converter.execution.runners.emulated import emulated_runners
    from converter.execution.runners.host import host_runners

    return emulated_runners(conversion) if board_for(conversion) else host_runners(conversion)
