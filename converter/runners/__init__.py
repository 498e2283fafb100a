"""Ways to run generated code. `check` and `bench` know them only through `Runner`."""

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from converter.conversion import Conversion
from converter.loaded import Outputs
from converter.options import UsageError
from midlevel_tosa.ir import Array

Stream: TypeAlias = Sequence[Sequence[Array]]
"""The inputs of each tick."""


class Runner(Protocol):
    """It takes whole streams, so that the code may as well be in another process or on another machine."""

    name: str

    def run(self, streams: Sequence[Stream]) -> list[list[Outputs]]:
        """For each stream in turn, on the same state: reset, every step, then flush. Gives each call's outputs."""

    def time(self, stream: Stream, seconds: float) -> float:
        """Nanoseconds for the steps of the stream: the fastest pass of those that fit in `seconds`."""


def runners_for(conversion: Conversion) -> list[Runner]:
    """One runner for each back end that the conversion emits."""
    from converter.runners.host import HostRunner, compile_c

    emit, runners = conversion.options.emit, list[Runner]()
    if "c" in emit:
        runners.append(HostRunner("C", compile_c(conversion)))
    if "llvm" in emit or "obj" in emit:
        runners.append(HostRunner("LLVM", conversion.load()))
    if not runners:
        raise UsageError("There is no code to run: add --emit c, llvm or obj.")
    return runners
