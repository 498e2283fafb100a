"""Calls of OpenCL kernels, and the C that describes them to NAME_runtime.c."""

from collections.abc import Sequence
from dataclasses import dataclass

from codegen.externals import External
from midlevel_tosa.cost import op_macs
from midlevel_tosa.dims import at
from midlevel_tosa.ir import Operation, types_of

# A launch and the wait for its results take some tens of microseconds, whatever the kernel does.
_LAUNCH = 100_000


@dataclass
class Offload:
    """One call, which has a kernel object and buffers of its own."""

    op: Operation
    function: External
    """What the step calls. It takes the state's runtime field before the inputs."""
    constant: Sequence[bool]
    """For each input, whether it is the same on every tick."""
    queue: int = 0

    @staticmethod
    def of(op: Operation, symbol: str, constant: Sequence[bool]) -> "Offload":
        return Offload(op, External(symbol, tuple(types_of(op.operands)), tuple(types_of(op.results)), False), constant)


def waiting_time(op: Operation) -> int:
    """How long the calling thread is held, in the cost model's instructions. The device's speed is unknown."""
    moved = sum(value.type.nbytes for value in (*op.operands, *op.results))
    return _LAUNCH + moved + at(op_macs(op), 0) // 8
