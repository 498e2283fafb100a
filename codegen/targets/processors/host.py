"""The machine that runs the converter, with the best of the instructions that it has."""

from llvmlite import binding

from codegen.targets.description import Target
from codegen.targets.families.neon import aarch64
from codegen.targets.families.x86 import x86


def _detected() -> Target:
    triple = binding.get_process_triple()
    if triple.startswith("x86_64"):
        has = binding.get_host_cpu_features()
        if all(has.get(feature) for feature in ("avx2", "fma", "f16c")):
            avx512 = all(has.get(f"avx512{part}") for part in ("f", "vl", "bw", "dq"))
            return x86("host", avx512, vnni=avx512 and bool(has.get("avx512vnni")))
    if triple.startswith(("aarch64", "arm64")):
        return aarch64("host", triple, dot_product=bool(binding.get_host_cpu_features().get("dotprod")))
    return Target("host", triple)


TARGET = _detected()
