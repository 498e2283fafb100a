"""Cortex-M with nothing, the DSP extension or Helium, and what `neon` shares with those."""

from dataclasses import replace

from codegen.targets.board import MIB, Board, Tool, Toolchain
from codegen.targets.description import COUNT_LEADING_ZEROS, SLOW_PRIMITIVES, Costs, Dot, Native, Target
from codegen.targets.families import arm_dsp, arm_fpu
from codegen.targets.families.arm_dsp import statement
from codegen.targets.stack import StackReader
from midlevel_tosa.ir import I8, I16

_NEAREST = Native(llvm="%f = call float @llvm.arm.vcvtr.f32(float {0})\n%r = bitcast float %f to i32")
_SINGLE_ISSUE = ("cortex-m4", "cortex-m33")
"""Those whose floats `kernels.scheduling` orders. The Cortex-M7 issues two instructions at once, and fuses quickly."""
THUMB2_SOFT_FLOATS = {
    **dict.fromkeys(("lt_f32", "le_f32", "eq_f32", "ne_f32", "min_f32", "max_f32"), 40),
    **{"add_f32": 60, "sub_f32": 60, "mul_f32": 40, "fma_f32": 100, "div_f32": 150, "sqrt_f32": 320},
    **{"sin_f32": 1300, "cos_f32": 1300, "pow_f32": 5000, "rem_f32": 150},
}
"""Rough cycles for libgcc's and newlib's functions, which are far shorter in Thumb-2 than on a Cortex-M0."""


def _compared(result: str, test: str, left: str, right: str) -> str:
    """If LLVM saw a scalar on the left, or the same value twice, it would use Helium's "less than"."""
    return f'%left = call {{A}} asm "", "=w,0"({{A}} {left})\n%{result} = fcmp {test} {{A}} %left, {right}'


def _helium() -> dict[str, Native]:
    words, floats, tail = "(int32x4_t)", "(float32x4_t)", "vctp32q({count})"
    natives = {
        "nearest_f32": _NEAREST,
        "nearest_f32x4": Native(
            f"({{T}})vcvtnq_s32_f32({floats}{{0}})", "%r = call {T} @llvm.arm.mve.vcvtn.v4i32.v4f32(i32 0, {A} {0})"
        ),
        # LLVM would merge these with a product by a power of two, and can then crash on the instruction that it made.
        "convert_i32x4_f32x4": Native(llvm='%c = sitofp {A} {0} to {T}\n%r = call {T} asm "", "=w,0"({T} %c)'),
        "convert_f32x4_i32x4": Native(llvm='%c = call {A} asm "", "=w,0"({A} {0})\n%r = fptosi {A} %c to {T}'),
        # GCC would spend a register on each count and each limit, and then spill them.
        "shl_i32x4_immediate": Native(f"({{T}})vshlq_n_s32({words}{{0}}, {{1}})"),
        "shr_i32x4_immediate": Native(f"({{T}})vshrq_n_s32({words}{{0}}, {{1}})"),
        "lshr_i32x4_immediate": Native("({T})vshrq_n_u32((uint32x4_t){0}, {1})"),
        "round_shift_i32x4_immediate": Native(f"({{T}})vrshrq_n_s32({words}{{0}}, {{1}})"),
        "saturate16_i32x4": Native(
            # With the intrinsics for these, Clang 14's code gives zeros.
            '__extension__({{ {T} r; __asm__("vqmovnb.s32 %q0, %q1\\n\\tvmovlb.s16 %q0, %q0" '
            ': "=w"(r) : "w"({0})); r; }})',
            "%a = call {T} @llvm.smax.v4i32({T} {0}, {T} {K-32768})\n"
            "%r = call {T} @llvm.smin.v4i32({T} %a, {T} {K32767})",
        ),
        "clz_i32": COUNT_LEADING_ZEROS,
        "clz_i32x4": Native(f"({{T}})vclzq_s32({words}{{0}})"),
        "mul_high_i32x4": Native(
            f"({{T}})vmulhq_s32({words}{{0}}, {words}{{1}})",
            "%r = call {T} @llvm.arm.mve.vmulh.v4i32({T} {0}, {T} {1}, i32 0)",
        ),
        "fma_f32x4": Native(f"({{T}})vfmaq_f32({floats}{{2}}, {floats}{{0}}, {floats}{{1}})"),
        "fma_now_f32x4": Native(statement("{T} r = {2}", '"vfma.f32 %q0, %q1, %q2" : "+w"(r) : "w"({0}), "w"({1})')),
        "fma_now_i32x4": Native(
            statement(
                "{T} r = {2}, p",
                '"vmul.i32 %q1, %q2, %q3\\n\\tvadd.i32 %q0, %q0, %q1" : "+&w"(r), "=w"(p) : "w"({0}), "w"({1})',
            )
        ),
        "splat_f32_f32x4": Native("({T})vdupq_n_f32({0})"),
        "splat_i32_i32x4": Native("({T})vdupq_n_s32({0})"),
        "round_shift_i32x4": Native(
            f"({{T}})vrshlq_s32({words}{{0}}, {words}{{1}})",
            "%r = call {T} @llvm.arm.mve.vshl.vector.v4i32.v4i32({T} {0}, {T} {1}, i32 0, i32 1, i32 0)",
        ),
        "vector_i32x4": Native(
            '__extension__({{ {T} r; __asm__("vmov %q0[2], %q0[0], %3, %1\\n\\tvmov %q0[3], %q0[1], %4, %2" '
            ': "=w"(r) : "r"({2}), "r"({3}), "r"({0}), "r"({1})); r; }})'
        ),
    }
    for width in (8, 16, 32):
        lanes = 128 // width
        operands = f"i32 0, i32 0, i32 0, i32 {{0}}, <{lanes} x i{width}> {{1}}, <{lanes} x i{width}> {{2}}"
        natives[f"dot_across_i{width}x{lanes}"] = Native(
            statement("int32_t r = {0}", f'"vmlava.s{width} %0, %q1, %q2" : "+Te"(r) : "w"({{1}}), "w"({{2}})'),
            f"%r = call i32 @llvm.arm.mve.vmldava.v{lanes}i{width}({operands})",
        )
    for width, size, shifted in ((8, "b", ""), (16, "h", "shifted_")):
        operands = f"ptr {{0}}, {{T}} {{1}}, i32 {width}, i32 {width // 16}, i32 0"
        natives[f"look_up_i{width}_i32x4"] = Native(
            f"({{T}})vldr{size}q_gather_{shifted}offset_s32({{0}}, (uint32x4_t){{1}})",
            f"%r = call {{T}} @llvm.arm.mve.vldr.gather.offset.v4i32.p0.v4i32({operands})",
        )
    # Helium's "less than" is true of NaN, so both test for "greater".
    for name, (greater, less) in (("min", ("{1}", "{0}")), ("max", ("{0}", "{1}"))):
        natives[f"{name}_i32x4"] = Native(f"({{T}})v{name}q_s32({words}{{0}}, {words}{{1}})")
        test = f"vcmpgtq_f32({floats}{greater}, {floats}{less})"
        natives[f"{name}_f32x4"] = Native(
            f"({{T}})vpselq_f32({floats}{{0}}, {floats}{{1}}, {test})",
            _compared("c", "ogt", greater, less) + "\n%r = select {B} %c, {T} {0}, {T} {1}",
        )
    # GCC would compare lane by lane.
    test = f"vcmpgtq_f32({floats}{{1}}, {floats}{{0}})"
    natives["lt_f32x4"] = Native(
        f"({{T}})vpselq_s32(vdupq_n_s32(-1), vdupq_n_s32(0), {test})", _compared("r", "ogt", "{1}", "{0}")
    )
    for name, test in (("le", "oge"), ("eq", "oeq"), ("ne", "une")):
        natives[f"{name}_f32x4"] = Native(llvm=_compared("r", test, "{1}", "{0}"))
    for name in ("lt", "le", "eq", "ne"):
        test = f"vcmp{name}q_s32({words}{{0}}, {words}{{1}})"
        natives[f"{name}_i32x4"] = Native(f"({{T}})vpselq_s32(vdupq_n_s32(-1), vdupq_n_s32(0), {test})")
    for name, instruction in (("mul_q31", "vqrdmulh"), ("mul_q31_down", "vqdmulh")):
        natives[f"{name}_i32x4"] = Native(
            f"({{T}}){instruction}q_s32({words}{{0}}, {words}{{1}})",
            f"%r = call {{T}} @llvm.arm.mve.{instruction}.v4i32({{T}} {{0}}, {{T}} {{1}})",
        )
    for key, instruction in (("f32x4", "w.u32"), ("i32x4", "w.u32"), ("i32x4_i16", "h.s32"), ("i32x4_i8", "b.s32")):
        offsets = f'"w"({words}{{{{{{1}}}}}})'
        gather = f'"vldr{instruction} %q0, [%1, %q2]" : "=&w"(r) : "r"({{0}}), {offsets} : "memory"'
        natives[f"gather_{key}"] = Native(statement("{T} r", gather))
    kinds = [("f32x4", "w", "f32", "float32x4_t"), ("i32x4", "w", "s32", "int32x4_t")]
    kinds += [("i32x4_i8", "b", "s32", "int32x4_t"), ("i32x4_u8", "b", "u32", "uint32x4_t")]
    kinds += [
        ("i32x4_i16", "h", "s32", "int32x4_t"),
        ("i32x4_u16", "h", "u32", "uint32x4_t"),
        ("i32x4_u32", "w", "u32", "uint32x4_t"),
        ("i8x16", "b", "s8", "int8x16_t"),
        ("u8x16", "b", "u8", "uint8x16_t"),
        ("i16x8", "h", "s16", "int16x8_t"),
        ("i16x8_i8", "b", "s16", "int16x8_t"),
    ]
    for key, size, suffix, type in kinds:
        # Widening and narrowing take their address from a low register.
        bits, register = suffix[1:], "l" if key.count("_") else "r"
        load = (
            f'"vldr{size}.{suffix.replace("f", "u")} %q0, [%1, #{{offset}}]" : "=w"(r) : "{register}"({{0}}) : "memory"'
        )
        store = f'"vstr{size}.{bits} %q1, [%0, #{{offset}}]" : : "{register}"({{0}}), "w"({{1}}) : "memory"'
        natives[f"load_{key}"] = Native(statement("{T} r", load))
        natives[f"store_{key}"] = Native(f"__asm__ volatile({store})")
        if "x4" in key:
            natives[f"load_{key}_first"] = Native(f"({{T}})vldr{size}q_z_{suffix}({{0}}, {tail})")
            natives[f"store_{key}_first"] = Native(f"vstr{size}q_p_{suffix}({{0}}, ({type}){{1}}, {tail})")
    return natives


STACK_READER = StackReader(
    comment="//|@",
    call=r"bl?(?:[a-z]{2})?(?:\.w)? (?!(?:lr|[rx]\d+)$)([A-Za-z_]\w*)",
    lowers=(r"sub\S* sp, (?:sp, )?#(\d+)(?:, lsl #(12))?", r"st.*\[sp, #-(\d+)\]!"),
    raises=r"add\S* sp, (sp, )?#?\d+(, lsl #12)?|ld.*\[sp\], #\d+",
    unknown=r"\S+ sp!.*|(?!v?stm|v?ldm)\S+ sp,.*|.*\[sp[^]]*\][!,].*|(blx|blr) .*",
    push=r"v?push\S* \{(.*)\}",
)
CORTEX_M_TOOLCHAIN = Toolchain(
    Tool("arm-none-eabi-gcc", "gcc-arm-none-eabi"), "cortex_m.h", "libnewlib-arm-none-eabi", has_libc=True
)
QEMU = Tool("qemu-system-arm", "qemu-system-arm")


def mps_board(machine: str, *, boot: int, origin: int, mib: int, mhz: int, counter: int) -> Board:
    """One of Arm's prototyping boards. `counter` is the address of its FPGA's."""
    defines = (f"FPGA_COUNTER={counter:#x}",)
    return Board(CORTEX_M_TOOLCHAIN, QEMU, machine, boot, origin, mib * MIB, mhz * 10**6, defines)


def cortex_m_dsp(name: str, architecture: str, board: Board | None, fpu: str = "", features: str = "") -> Target:
    """With the DSP extension and a floating-point unit. `name` is also the compilers' name for the processor."""
    return Target(
        name,
        f"{architecture}-unknown-none-eabihf",
        cpu=name,
        features=f"{features},-slowfpvfmx".lstrip(","),  # so that LLVM fuses multiply-adds, as GCC does
        cflags=(f"-mcpu={name}", "-mthumb", "-mfloat-abi=hard", *[f"-mfpu={fpu}"] * bool(fpu)),
        c_condition="defined(__ARM_FEATURE_DSP)",
        pointer_bits=32,
        registers=13,
        float_registers=32,
        dots=(arm_dsp.SMLAD,),
        natives=arm_dsp.NATIVES | {"nearest_f32": _NEAREST} | (arm_fpu.IN_ORDER if name in _SINGLE_ISSUE else {}),
        stack_reader=STACK_READER,
        board=board,
    )


def cortex_m_helium(name: str, board: Board | None) -> Target:
    """With vectors of integers and floats."""
    return replace(
        cortex_m_dsp(name, "thumbv8.1m.main", board, features="+mve.fp"),
        c_condition="defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE == 3",
        c_header="arm_mve.h",
        widths=(1, 4),
        reach=127,
        divides_vectors=False,
        flushes_vectors=True,
        registers=8,
        float_registers=8,
        dots=tuple(Dot("dot_across", 16 // x.itemsize, x, x, form="across", tiles=((1, 1),)) for x in (I8, I16)),
        natives=_helium(),
        costs=Costs(primitives=SLOW_PRIMITIVES | {"div_f32x4": 56, "sqrt_f32x4": 56, "div_i32x4": 28}),  # lane by lane
    )


def with_softfp(target: Target) -> Target:
    """The same instructions, but calls pass floats in integer registers, and the object is marked so."""
    cflags = tuple(flag.replace("=hard", "=softfp") for flag in target.cflags)
    return replace(target, name=f"{target.name}-softfp", triple=target.triple.removesuffix("hf"), cflags=cflags)


def without_fpu(target: Target) -> Target:
    """A core with the DSP extension, as chips have it that leave the floating-point unit out."""
    return replace(
        target,
        name=f"{target.name}-nofpu",
        triple=target.triple.removesuffix("hf"),
        features="+soft-float,-fpregs",
        cflags=(f"-mcpu={target.cpu}", "-mthumb", "-mfloat-abi=soft"),
        has_fpu=False,
        float_registers=8,
        natives=arm_dsp.NATIVES,
        costs=replace(target.costs, primitives={**target.costs.primitives, **THUMB2_SOFT_FLOATS}),
    )
