"""Compiles loops of the loop IR into this process, and times them."""

import ctypes
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from codegen.emit import llvm_printer
from codegen.emit.llvm import Jit
from codegen.loops.function import Function
from codegen.policy import Policy
from codegen.program import Program
from codegen.targets.description import Target
from converter.execution.timing import fastest_ns
from midlevel_tosa.ir import Array, DType

_MARGIN = 4096  # bytes around an array, as kernels may read a little past their operands


class Loops:
    """Those named in `opaque` are never merged into their callers, nor specialised for them."""

    def __init__(
        self,
        target: Target,
        functions: list[Function],
        opaque: Collection[str] = (),
        linked: Mapping[str, int] | None = None,
    ) -> None:
        text = llvm_printer.module(Program("loops", target, Policy(), [], [], [], 0, 0, [], [], functions))
        for name in opaque:
            text = text.replace(f"call void @{name}(", f"call void @{name}_opaque(")
            text += f"@{name}_opaque = weak alias void (), ptr @{name}\n"
        self._jit = Jit(text, target, functions=linked)

    def time(self, name: str, arrays: Sequence[Array], seconds: float) -> float:
        """Nanoseconds per turn of a function that takes a number of turns, then pointers."""
        signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))
        function, pointers = signature(self._jit.address(name)), [array.ctypes.data for array in arrays]
        return fastest_ns(lambda turns: function(turns, *pointers), seconds)


def aligned(size: int, dtype: DType) -> Array:
    """Zeros that start on a cache line."""
    memory = np.zeros(size * dtype.itemsize + 2 * _MARGIN, np.uint8)
    start = _MARGIN - memory.ctypes.data % 64
    return memory[start : start + size * dtype.itemsize].view(dtype)
