"""Float instructions of the Cortex-M4 and M33 that stay where the kernel put them: see `kernels.scheduling`."""

from codegen.targets.description import Native


def _in_order(assembly: str, operands: str, plain: str, llvm: str) -> Native:
    """`plain` is for a build with floats in software. LLVM moves no arithmetic past a change to the status register."""
    return Native(
        "__extension__({{\n        float r;\n#if defined(__ARM_FP)\n"
        f'        __asm__ volatile("{assembly}" : {operands});\n'
        f"#else\n        r = {plain};\n#endif\n        r;\n    }}}})",
        f'call void asm sideeffect "", "~{{{{fpscr}}}}"()\n%v = {llvm}\n'
        '%r = call float asm sideeffect "", "=t,0"(float %v)',
    )


_FREE = '"=t"(r) : "t"({0}), "t"({1})'
# Unless it is told that a sum had better stay in its register, GCC moves a tile's sums about and spills some.
_IN_PLACE = '"=t,t"(r) : "0,?t"({0}), "t,t"({1})'
IN_ORDER = {
    "add_now_f32": _in_order("vadd.f32 %0, %1, %2", _IN_PLACE, "{0} + {1}", "fadd float {0}, {1}"),
    "sub_now_f32": _in_order("vsub.f32 %0, %1, %2", _FREE, "{0} - {1}", "fsub float {0}, {1}"),
    "mul_now_f32": _in_order("vmul.f32 %0, %1, %2", _FREE, "{0} * {1}", "fmul float {0}, {1}"),
    "fma_now_f32": _in_order(
        "vfma.f32 %0, %1, %2",
        '"=t"(r) : "t"({0}), "t"({1}), "0"({2})',
        "{0} * {1} + {2}",
        "call float @llvm.fma.f32(float {0}, float {1}, float {2})",
    ),
    "pin_f32": _in_order("", '"=t"(r) : "0"({0})', "{0}", "bitcast float {0} to float"),
}
