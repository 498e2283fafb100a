"""The processors that we generate code for."""

from functools import cache

from codegen.targets.description import Target
from codegen.targets.x86 import x86

__all__ = ["NAMES", "Target", "resolve"]

NAMES = ("host", "generic", "x86-64-v3")


@cache
def resolve(name: str) -> Target:
    if name not in NAMES:
        raise ValueError(f"unknown target {name!r}; the targets are {', '.join(NAMES)}")
    from llvmlite import binding

    triple = binding.get_process_triple()
    on_x86 = triple.startswith("x86_64")
    if name == "x86-64-v3":
        return x86(name, triple if on_x86 else "x86_64-unknown-linux-gnu")
    if name == "host" and on_x86:
        has = binding.get_host_cpu_features()
        if has.get("avx2") and has.get("fma"):
            avx512 = all(has.get(f"avx512{part}") for part in ("f", "vl", "bw", "dq"))
            return x86(name, triple, avx512, avx512 and bool(has.get("avx512vnni")))
    return Target(name, triple)
