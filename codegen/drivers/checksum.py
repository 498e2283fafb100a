"""A checksum of the weights as they lie in the device's memory. Any one damaged byte changes it."""

from dataclasses import replace

import numpy as np

from codegen.loops.expr import MASK_BITS, WORD, Global, const, convert, load, pointer_to, recast
from codegen.loops.function import FunctionBuilder
from codegen.program import Program
from midlevel_tosa.ir import U8

_FACTOR = 65599  # odd, so that no power of it is 0 in 32 bits


def with_checksum(program: Program) -> Program:
    """Adds the entry NAME_checksum."""
    f = FunctionBuilder()
    total = f.variable(const(0, MASK_BITS), "total")
    for constant in program.constants:
        start = recast(Global(pointer_to(constant.data.dtype), constant.name), U8)
        for i in f.range(constant.data.nbytes, "i"):
            f.assign(total, total * _FACTOR + convert(load(start + i, WORD), MASK_BITS.dtype))
    return replace(program, entries=[*program.entries, f.finish(f"{program.name}_checksum", total)])


def checksum(program: Program) -> int:
    """What NAME_checksum gives for sound weights."""
    data = np.frombuffer(b"".join(constant.data.tobytes() for constant in program.constants), np.uint8)
    powers = np.full(data.size, _FACTOR, np.uint32)
    powers[:1] = 1
    return int((powers.cumprod(dtype=np.uint32) * data[::-1]).sum(dtype=np.uint32))
