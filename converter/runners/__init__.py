"""Ways to run generated code. `check` knows them only through `Runner`."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from converter.conversion import Conversion
from converter.loaded import Outputs
from converter.options import UsageError
from converter.runners.boards import BOARDS, Board
from midlevel_tosa.ir import Array

Stream: TypeAlias = Sequence[Sequence[Array]]
"""The inputs of each tick."""


class Runner(Protocol):
    """It takes whole streams, so that the code may as well be in another process or on another machine."""

    name: str

    def run(self, streams: Sequence[Stream]) -> list[list[Outputs]]:
        """For each stream in turn, on the same state: reset, every step, then flush. Gives each call's outputs."""


def back_ends(conversion: Conversion) -> dict[str, str]:
    """The name of each back end that the conversion emits, and the kind of file that a linker takes from it."""
    emit = set(conversion.options.emit)
    found = {name: kinds[0] for name, kinds in (("C", ["c"]), ("LLVM", ["obj", "llvm"])) if emit & set(kinds)}
    if not found:
        raise UsageError("There is no code to run: add --emit c, llvm or obj.")
    return found


def board_for(conversion: Conversion) -> Board | None:
    """None if the code runs on this machine."""
    return BOARDS.get(conversion.compiled.target.name)


def runners_for(conversion: Conversion) -> Sequence[Runner]:
    """One runner for each back end that the conversion emits."""
    from converter.runners.emulated import emulated_runners
    from converter.runners.host import host_runners

    return emulated_runners(conversion) if board_for(conversion) else host_runners(conversion)
