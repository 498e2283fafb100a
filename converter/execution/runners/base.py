"""What every way to run generated code offers. `check` knows them only through `Runner`."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from codegen.targets.board import Board
from converter.artifacts.bundle import Bundle
from converter.execution.loaded import Outputs
from converter.options import UsageError
from midlevel_tosa.ir import Array

Stream: TypeAlias = Sequence[Sequence[Array]]
"""The inputs of each tick. Those with fewer frames than a step takes are for NAME_step_frames."""


class Runner(Protocol):
    """It takes whole streams, so that the code may as well be in another process or on another machine."""

    name: str

    def run(self, streams: Sequence[Stream]) -> list[list[Outputs]]:
        """For each stream in turn, on the same state: reset, every step, then flush. Gives each call's outputs."""


def back_ends(conversion: Bundle) -> dict[str, str]:
    """The name of each back end that the conversion emits, and the kind of file that a linker takes from it."""
    emit = set(conversion.options.emit)
    found = {name: kinds[0] for name, kinds in (("C", ["c"]), ("LLVM", ["obj", "llvm"])) if emit & set(kinds)}
    if not found:
        raise UsageError("There is no code to run: add --emit c, llvm or obj.")
    return found


def board_for(conversion: Bundle) -> Board | None:
    """None if the code runs on this machine."""
    return conversion.compiled.target.board
