"""The integer instructions of Arm's DSP extension, which the Cortex-M4, M7 and M33 have."""

from codegen.targets.description import COUNT_LEADING_ZEROS, Dot, Native
from midlevel_tosa.ir import I8, I16

INSTRUCTIONS = {
    "dot_i16": "smlad {0}, {2}, {3}, {1}",
    "dot_low": "smlabb {0}, {2}, {3}, {1}",
    "dot_high": "smlatt {0}, {2}, {3}, {1}",
    "dot_low_high": "smlabt {0}, {2}, {3}, {1}",
    "add_halves": "sadd16 {0}, {1}, {2}",
    "sub_halves": "ssub16 {0}, {1}, {2}",
    "low_halves": "pkhbt {0}, {1}, {2}, lsl #16",
    "high_halves": "pkhtb {0}, {2}, {1}, asr #16",
    "saturate8": "ssat {0}, #8, {1}",
    "saturate16": "ssat {0}, #16, {1}",
    "even_bytes": "sxtb16 {0}, {1}",
    "odd_bytes": "sxtb16 {0}, {1}, ror #8",
    "fma_high": "smmla {0}, {1}, {2}, {3}",
    "fma_high_rounded": "smmlar {0}, {1}, {2}, {3}",
}
"""By primitive. {0} is the result, and the primitive's operands follow."""


def statement(result: str, text: str) -> str:
    """Volatile, so that GCC keeps the kernel's order: hoisting the loads would leave it short of registers."""
    return f"__extension__({{{{ {result}; __asm__ volatile({text}); r; }}}})"


def _native(template: str, llvm: str) -> Native:
    text = template.format("%0", "%1", "%2", "%3")
    inputs = ", ".join(f'"r"({{{i}}})' for i in range(text.count("%") - 1))
    return Native(statement("int32_t r", f'"{text}" : "=r"(r) : {inputs}'), llvm)


def _intrinsic(name: str, *operands: str) -> str:
    return f"%r = call i32 @llvm.arm.{name}({', '.join(f'i32 {operand}' for operand in operands)})"


_LLVM = {
    **{
        name: _intrinsic(INSTRUCTIONS[name].split()[0], "{1}", "{2}", "{0}")
        for name in ("dot_i16", "dot_low", "dot_high", "dot_low_high")
    },
    "add_halves": _intrinsic("sadd16", "{0}", "{1}"),
    "sub_halves": _intrinsic("ssub16", "{0}", "{1}"),
    "saturate8": _intrinsic("ssat", "{0}", "8"),
    "saturate16": _intrinsic("ssat", "{0}", "16"),
    "even_bytes": _intrinsic("sxtb16", "{0}"),
    "odd_bytes": "%t = call i32 @llvm.fshr.i32(i32 {0}, i32 {0}, i32 8)\n" + _intrinsic("sxtb16", "%t"),
}
NATIVES = {f"{name}_i32": _native(template, _LLVM.get(name, "")) for name, template in INSTRUCTIONS.items()} | {
    "fma_long_i32": Native(statement("int64_t r = {0}", '"smlal %Q0, %R0, %1, %2" : "+r"(r) : "r"({1}), "r"({2})')),
    "max_bytes_i32": Native(
        statement("int32_t r", '"ssub8 %0, %1, %2\\n\\tsel %0, %1, %2" : "=&r"(r) : "r"({0}), "r"({1}) : "cc"'),
        _intrinsic("ssub8", "{0}", "{1}").replace("%r", "%flags") + "\n" + _intrinsic("sel", "{0}", "{1}"),
    ),
    "clz_i32": COUNT_LEADING_ZEROS,
}
ACLE_CONDITION = "defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32)"
ACLE = {
    **{
        f"{name}_i32": f"return __{INSTRUCTIONS[name].split()[0]}({{1}}, {{2}}, {{0}});"
        for name in ("dot_i16", "dot_low", "dot_high", "dot_low_high")
    },
    "add_halves_i32": "return __sadd16({0}, {1});",
    "sub_halves_i32": "return __ssub16({0}, {1});",
    "saturate8_i32": "return __ssat({0}, 8);",
    "saturate16_i32": "return __ssat({0}, 16);",
    "even_bytes_i32": "return __sxtb16({0});",
    "odd_bytes_i32": "return __sxtb16((int32_t)((uint32_t){0} >> 8 | (uint32_t){0} << 24));",
    "max_bytes_i32": "(void)__ssub8({0}, {1}); return (int32_t)__sel((uint32_t){0}, (uint32_t){1});",
    "clz_i32": "return (int32_t)__clz((uint32_t){0});",
}
"""C statements for a compiler without GNU's `asm`. It is left to find the other instructions in their plain C."""
SMLAD = Dot("dot_i16", 4, I16, I8, form="halves", tiles=((6, 1), (1, 6)))
