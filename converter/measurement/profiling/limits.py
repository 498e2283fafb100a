"""Measures how fast one core of this machine can multiply and read."""

import platform
import re
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from llvmlite import binding

from codegen import targets
from codegen.loops.expr import INDEX, Expr, Type, apply, load, pointer_to
from codegen.loops.function import Function, FunctionBuilder
from codegen.program import Site
from codegen.targets.description import Target
from converter.measurement.profiling.native import Loops, aligned
from midlevel_tosa.ir import F32, I32

WORKING_SETS = tuple(1 << shift for shift in (14, 16, 20, 23, 26))
_CHAINS = 12  # enough to hide any latency, and few enough for 16 registers
_LOADS = 8
_ROUNDS = 3


@dataclass(frozen=True)
class Limits:
    """All per nanosecond."""

    float_macs: float
    integer_macs: float
    bytes_read: dict[int, float]
    """By the size of the working set."""
    processor: str = ""
    vector_bits: int = 0
    """Of the vectors that they were measured with, or 0 for scalars."""

    def least_ns(self, site: Site) -> tuple[float, str]:
        """The time that a call cannot beat, and whether "compute" or "memory" sets it."""
        size = max((size for size in self.bytes_read if size <= site.nbytes), default=min(self.bytes_read))
        compute = site.macs / (self.float_macs if site.is_float else self.integer_macs)
        return max((compute, "compute"), (site.nbytes / self.bytes_read[size], "memory"))


def processor_name() -> str:
    """With LLVM's name for its cores, since a virtual machine's may be as vague as "AMD EPYC"."""
    info, cores = Path("/proc/cpuinfo"), binding.get_host_cpu_name()
    model = re.search(r"^model name\s*: (.+)", info.read_text(), re.M) if info.exists() else None
    return f"{model[1] if model else platform.machine()} ({cores})"


def measure_limits(seconds: float, target: Target | None = None) -> Limits:
    """With the widest vectors of a target that this machine can run: by default, its own."""
    target = target or targets.resolve("host")
    dot = next((dot for dot in target.dots if dot.form == "lanes"), None)
    floats, words = Type(F32, target.lanes), Type(I32, target.lanes)
    per_turn = _CHAINS * target.lanes
    cases = [
        (_products("floats", floats, "fma"), per_turn, aligned(per_turn, F32)),
        (
            _products("integers", words, dot.primitive if dot else ""),
            per_turn * (dot.depth if dot else 1),
            aligned(per_turn, I32),
        ),
    ]
    memory = aligned(max(WORKING_SETS) // 4, I32)
    memory.fill(1)  # untouched pages would all be one page of zeros
    cases += [(_reads(size, words), size, memory) for size in WORKING_SETS]
    loops, share = Loops(target, [function for function, _, _ in cases]), seconds / _ROUNDS / len(cases)
    rounds = [[work / loops.time(f.name, [data], share) for f, work, data in cases] for _ in range(_ROUNDS)]
    float_macs, integer_macs, *reads = map(max, zip(*rounds, strict=True))
    bits = 32 * target.lanes if target.lanes > 1 else 0
    return Limits(float_macs, integer_macs, dict(zip(WORKING_SETS, reads, strict=True)), processor_name(), bits)


def _products(name: str, type: Type, primitive: str) -> Function:
    """Each sum is also a factor, so that no product can be moved out of the loop."""
    f = FunctionBuilder()
    turns, data = f.parameter("turns", INDEX), f.parameter("data", pointer_to(type.dtype, writable=True))
    factor = f.let(load(data + 1, type))
    sums = [f.variable(load(data + chain * type.lanes, type), "sum") for chain in range(_CHAINS)]
    for _ in f.range(turns, "turn"):
        for total in sums:
            f.assign(total, apply(primitive, total, total, factor) if primitive else total * factor + total)
    for chain, total in enumerate(sums):
        f.store(data + chain * type.lanes, total)
    return f.finish(name)


def _reads(size: int, type: Type) -> Function:
    f = FunctionBuilder()
    turns, data = f.parameter("turns", INDEX), f.parameter("data", pointer_to(type.dtype, writable=True))
    sums = [f.variable(load(data, type), "sum") for _ in range(_LOADS)]
    for _ in f.range(turns, "turn"):
        for position in f.range(size // 4, "i", step=len(sums) * type.lanes):
            for number, total in enumerate(sums):
                f.assign(total, total ^ load(data + position + number * type.lanes, type))
    f.store(data, reduce(Expr.__xor__, sums[1:], sums[0] ^ 1))
    return f.finish(f"read_{size}")
