"""The processors that we generate code for."""

from dataclasses import replace
from functools import cache

from codegen.targets import arm
from codegen.targets.description import Target
from codegen.targets.x86 import x86

__all__ = ["NAMES", "Target", "resolve"]

_RV32IMC = Target(
    "rv32imc",
    "riscv32-unknown-none-elf",
    features="+m,+c",
    cflags=("-march=rv32imc", "-mabi=ilp32"),
    pointer_bits=32,
    registers=24,
    float_registers=10,
    unaligned_words=False,
)
_CROSS = (arm.aarch64("aarch64", "aarch64-unknown-linux-gnu"), arm.CORTEX_M0, arm.CORTEX_M4, arm.CORTEX_M7)
_FIXED = {target.name: target for target in (*_CROSS, arm.CORTEX_M33, arm.CORTEX_M55, _RV32IMC)}
NAMES = ("host", "generic", "x86-64-v3", *_FIXED)


@cache
def resolve(name: str, optimize: str = "speed") -> Target:
    if optimize == "size":
        return replace(resolve(name), spends_memory=False, unrolls=False)
    if name not in NAMES:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(NAMES)}")
    if name in _FIXED:
        return _FIXED[name]
    from llvmlite import binding

    triple = binding.get_process_triple()
    on_x86 = triple.startswith("x86_64")
    if name == "x86-64-v3":
        return x86(name, triple if on_x86 else "x86_64-unknown-linux-gnu")
    if name == "host" and on_x86:
        has = binding.get_host_cpu_features()
        if all(has.get(feature) for feature in ("avx2", "fma", "f16c")):
            avx512 = all(has.get(f"avx512{part}") for part in ("f", "vl", "bw", "dq"))
            return x86(name, triple, avx512, avx512 and bool(has.get("avx512vnni")))
    if name == "host" and triple.startswith(("aarch64", "arm64")):
        return arm.aarch64(name, triple, bool(binding.get_host_cpu_features().get("dotprod")))
    return Target(name, triple)
