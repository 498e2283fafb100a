"""Arm's application processors, with NEON: AArch64, and 32-bit Armv7-A."""

from dataclasses import replace

from codegen.targets.board import Board, Tool, Toolchain, virt
from codegen.targets.description import COUNT_LEADING_ZEROS, SLOW_PRIMITIVES, Costs, Dot, Native, Target
from codegen.targets.families.arm import CORTEX_M_TOOLCHAIN, QEMU, STACK_READER
from codegen.targets.families.arm_dsp import statement
from midlevel_tosa.ir import I8, I16

_WORDS, _FLOATS = "(int32x4_t)", "(float32x4_t)"
_BOOT, _TIMER_HZ = 0x4020_0000, 62_500_000
_AARCH64_TOOLCHAIN = Toolchain(
    Tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    "aarch64.h",
    "libc6-dev-arm64-cross",
    flags=("-fno-pie", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"),
)
_ARMV7_NAMES = {"rshl": "rshifts", "min": "mins", "max": "maxs", "mull": "mulls"}
# Under -ffast-math, GCC would multiply by an estimate of the reciprocal.
_DIVISION = (
    "for (int i = 0; i < 4; i++) { float q; "
    '__asm__("vdiv.f32 %0, %1, %2" : "=t"(q) : "t"(a[i]), "t"(b[i])); a[i] = q; } return a;'
)
_SDOT = Dot("dot_i8", 4, I8, I8)
_IN_PAIRS = Dot("add_pairs", 4, I8, I8, form="pairs")
_IN_PLANES = Dot("dot_planes", 2, I16, I16, form="planes")


def aarch64_board(cpu: str) -> Board:
    """Bare metal too, because QEMU's user mode cannot count instructions."""
    return virt(_AARCH64_TOOLCHAIN, Tool("qemu-system-aarch64", "qemu-system-arm"), _BOOT, _TIMER_HZ, "-cpu", cpu)


def _widened_product(result: str, left: str, right: str, lanes: int, bits: int) -> str:
    narrow, wide = f"<{lanes} x i{bits}>", f"<{lanes} x i{2 * bits}>"
    return (
        f"%{result}a = sext {narrow} {left} to {wide}\n%{result}b = sext {narrow} {right} to {wide}\n"
        f"%{result} = mul {wide} %{result}a, %{result}b\n"
    )


def _in_pairs(is_64_bit: bool) -> dict[str, Native]:
    """For `kernels.product.pairs`. With intrinsics, GCC starts every product early, and spills them."""
    if is_64_bit:
        multiply, add = "smull %0.8h, %1.8b, %2.8b", "sadalp %0.4s, %1.8h"
        llvm = "%p = call {T} @llvm.aarch64.neon.saddlp.v4i32.v8i16(<8 x i16> %h)\n%r = add {T} {0}, %p"
    else:
        multiply, add = "vmull.s8 %q0, %P1, %P2", "vpadal.s16 %q0, %q1"
        llvm = "%r = call {T} @llvm.arm.neon.vpadals.v4i32.v8i16({T} {0}, <8 x i16> %h)"

    return {
        "mul_low_i8x8": Native(
            statement("{T} r", f'"{multiply}" : "=w"(r) : "w"({{0}}), "w"({{1}})'),
            _widened_product("r", "{0}", "{1}", 8, 8),
        ),
        "fma_long_i8x8": Native(
            statement("{T} r = {0}", f'"{multiply.replace("mull", "mlal")}" : "+w"(r) : "w"({{1}}), "w"({{2}})'),
            _widened_product("p", "{1}", "{2}", 8, 8) + "%r = add {T} {0}, %p",
        ),
        "add_pairs_i32x4": Native(
            statement("{T} r = {0}", f'"{add}" : "+w"(r) : "w"({{1}}) : "memory"'),
            f"%h = bitcast {{T}} {{1}} to <8 x i16>\n{llvm}",
        ),
    }


def _shared(is_64_bit: bool) -> dict[str, Native]:
    """C has the same intrinsics for both instruction sets, but LLVM has not."""

    def call(name: str, *operands: str) -> str:
        if is_64_bit:
            return f"call {{T}} @llvm.aarch64.neon.s{name}({', '.join(operands)})"
        stem, _, types = name.partition(".")
        return f"call {{T}} @llvm.arm.neon.v{_ARMV7_NAMES.get(stem, stem)}.{types}({', '.join(operands)})"

    x, w = "(int16x8_t){1}", "(int16x8_t){2}"
    first = f"vmlal_lane_s16({_WORDS}{{0}}, vget_low_s16({w}), vget_low_s16({x}), 0)"
    second = f"vmlal_lane_s16({first}, vget_high_s16({w}), vget_low_s16({x}), 1)"
    if is_64_bit:
        second = f"vmlal_high_laneq_s16(vmlal_laneq_s16({_WORDS}{{0}}, vget_low_s16({w}), {x}, 0), {w}, {x}, 1)"
    natives = {
        "dot_planes_i32x4": Native(
            f"({{T}}){second}",
            "%x = bitcast {T} {1} to <8 x i16>\n%w = bitcast {T} {2} to <8 x i16>\n"
            + "".join(
                f"%x{i} = shufflevector <8 x i16> %x, <8 x i16> poison, <4 x i32> splat (i32 {i})\n"
                f"%w{i} = shufflevector <8 x i16> %w, <8 x i16> poison, <4 x i32> <{lanes}>\n"
                f"%p{i} = {call('mull.v4i32', f'<4 x i16> %w{i}', f'<4 x i16> %x{i}')}\n"
                for i, lanes in enumerate(("i32 0, i32 1, i32 2, i32 3", "i32 4, i32 5, i32 6, i32 7"))
            )
            + "%s = add {T} {0}, %p0\n%r = add {T} %s, %p1",
        ),
        **_in_pairs(is_64_bit),
        "load_i16x8_i8": Native("({T})vmovl_s8(vld1_s8((const int8_t *){0}))"),
        "load_i32x4_i16": Native("({T})vmovl_s16(vld1_s16((const int16_t *){0}))"),
        "store_i32x4_i16": Native(f"vst1_s16((int16_t *){{0}}, vmovn_s32({_WORDS}{{1}}))"),
        "clz_i32": COUNT_LEADING_ZEROS,
        "clz_i32x4": Native(f"({{T}})vclzq_s32({_WORDS}{{0}})"),
    }
    low, high = (f"vmull_s32(vget_{h}_s32({_WORDS}{{0}}), vget_{h}_s32({_WORDS}{{1}}))" for h in ("low", "high"))
    natives["mul_high_i32x4"] = Native(
        f"({{T}})vuzp2q_s32({_WORDS}{low}, {_WORDS}vmull_high_s32({_WORDS}{{0}}, {_WORDS}{{1}}))"
        if is_64_bit
        else f"({{T}})vcombine_s32(vshrn_n_s64({low}, 32), vshrn_n_s64({high}, 32))",
        _widened_product("p", "{0}", "{1}", 4, 32)
        + "%h = lshr <4 x i64> %p, splat (i64 32)\n%r = trunc <4 x i64> %h to {T}",
    )
    instructions = {"mul_q31": "qrdmulh", "mul_q31_down": "qdmulh", "round_shift": "rshl", "min": "min", "max": "max"}
    for key, name in instructions.items():
        llvm = f"%r = {call(f'{name}.v4i32', '{T} {0}', '{T} {1}')}"
        natives[f"{key}_i32x4"] = Native(f"({{T}})v{name}q_s32({_WORDS}{{0}}, {_WORDS}{{1}})", llvm)
    for key, lanes in (("i8", "s8"), ("u8", "u8")):
        sign, bytes_ = lanes[0], f"vreinterpret_{lanes}_s32(vdup_n_s32(*(const unaligned_i32 *){{0}}))"
        natives[f"load_i32x4_{key}"] = Native(f"({{T}})vmovl_{sign}16(vget_low_{sign}16(vmovl_{lanes}({bytes_})))")
        narrow = f"vreinterpret_s32_s8(vmovn_s16(vcombine_s16(vmovn_s32({_WORDS}{{1}}), vdup_n_s16(0))))"
        natives[f"store_i32x4_{key}"] = Native(f"*(unaligned_i32 *){{0}} = vget_lane_s32({narrow}, 0)")
    return natives


def aarch64(name: str, triple: str, dot_product: bool = True, board: Board | None = None) -> Target:
    natives = _shared(is_64_bit=True) | {
        "fma_f32x4": Native(f"({{T}})vfmaq_f32({_FLOATS}{{2}}, {_FLOATS}{{0}}, {_FLOATS}{{1}})"),
        "sqrt_f32x4": Native(f"({{T}})vsqrtq_f32({_FLOATS}{{0}})"),
        "dot_i8_i32x4": Native(
            f"({{T}})vdotq_s32({_WORDS}{{0}}, (int8x16_t){{1}}, (int8x16_t){{2}})",
            "%x = bitcast {T} {1} to <16 x i8>\n%w = bitcast {T} {2} to <16 x i8>\n"
            "%r = call {T} @llvm.aarch64.neon.sdot.v4i32.v16i8({T} {0}, <16 x i8> %x, <16 x i8> %w)",
        ),
        "nearest_f32x4": Native(
            f"({{T}})vcvtnq_s32_f32({_FLOATS}{{0}})", "%r = call {T} @llvm.aarch64.neon.fcvtns.v4i32.v4f32({A} {0})"
        ),
    }
    return Target(
        name,
        triple,
        features="+neon" + ",+dotprod" * dot_product,
        cflags=("-march=armv8.2-a+dotprod",) * dot_product,
        c_condition="defined(__aarch64__)" + " && defined(__ARM_FEATURE_DOTPROD)" * dot_product,
        c_header="arm_neon.h",
        widths=(1, 4),
        registers=32,
        float_registers=32,
        accumulators=8,
        alignment=16,
        has_ample_memory=True,
        dots=(_SDOT if dot_product else _IN_PAIRS, _IN_PLANES),
        natives=natives,
        stack_reader=STACK_READER if triple.startswith("aarch64") else None,  # not Apple's syntax
        board=board,
    )


def _armv7_floats() -> dict[str, Native]:
    """These instructions flush subnormal numbers to zero, so GCC uses them only if it is asked by name."""
    a, b, c = (f"{_FLOATS}{{{i}}}" for i in range(3))
    natives = {f"{name}_f32x4": Native(f"({{T}})v{name}q_f32({a}, {b})") for name in ("add", "sub", "mul")}

    def mask(test: str, left: int, right: int) -> str:
        """For these, GCC 12 goes lane by lane even then."""
        text = f'"vc{test}.f32 %q0, %q1, %q2" : "=w"(m) : "w"({{{left}}}), "w"({{{right}}})'
        return f"__extension__({{{{ uint32x4_t m; __asm__({text}); m; }}}})"

    return natives | {
        "lt_f32x4": Native(f"({{T}}){mask('gt', 1, 0)}"),
        "le_f32x4": Native(f"({{T}}){mask('ge', 1, 0)}"),
        "eq_f32x4": Native(f"({{T}}){mask('eq', 0, 1)}"),
        "ne_f32x4": Native(f"({{T}})~{mask('eq', 0, 1)}"),
        # VMIN and VMAX give NaN if either operand is.
        "min_f32x4": Native(f"({{T}})vbslq_f32({mask('gt', 1, 0)}, {a}, {b})"),
        "max_f32x4": Native(f"({{T}})vbslq_f32({mask('gt', 0, 1)}, {a}, {b})"),
        "div_f32x4": Native(fenced=_DIVISION),
        "fma_f32x4": Native(f"({{T}})vmlaq_f32({c}, {a}, {b})"),  # a Cortex-A8 or A9 has no fused one
        "convert_i32x4_f32x4": Native(f"({{T}})vcvtq_f32_s32({_WORDS}{{0}})"),
        "convert_f32x4_i32x4": Native(f"({{T}})vcvtq_s32_f32({a})"),
    }


def _armv7_accesses() -> dict[str, Native]:
    """Left to itself, GCC takes an unaligned vector through the core's registers."""
    natives = {}
    for key in ("f32x4", "i32x4", "i16x8", "i8x16", "u8x16", "i8x8"):
        size, bytes_ = ("", "uint8x8_t") if key == "i8x8" else ("q", "uint8x16_t")
        natives[f"load_{key}"] = Native(f"({{T}})vld1{size}_u8((const uint8_t *){{0}})")
        natives[f"store_{key}"] = Native(f"vst1{size}_u8((uint8_t *){{0}}, ({bytes_}){{1}})")
    return natives


def armv7(name: str) -> Target:
    """With hard floats. It needs neither VFPv4 nor a divider, so it runs on every Cortex-A that has NEON."""
    toolchain = replace(CORTEX_M_TOOLCHAIN, port="armv7_a.h")
    return Target(
        name,
        "armv7a-unknown-linux-gnueabihf",
        features="+neon,+vfp3,+d32",
        cflags=("-march=armv7-a", "-mfpu=neon", "-mfloat-abi=hard"),
        c_condition="defined(__arm__) && defined(__ARM_NEON)",
        c_header="arm_neon.h",
        pointer_bits=32,
        widths=(1, 4),
        divides_vectors=False,
        flushes_vectors=True,
        alignment=16,
        has_ample_memory=True,
        cache=1 << 18,
        dots=(_IN_PAIRS, _IN_PLANES),
        natives=_shared(is_64_bit=False) | _armv7_floats() | _armv7_accesses(),
        costs=Costs(primitives=SLOW_PRIMITIVES | {"div_f32x4": 56, "sqrt_f32x4": 56, "div_i32": 40, "div_i32x4": 160}),
        stack_reader=STACK_READER,
        board=virt(toolchain, QEMU, _BOOT, _TIMER_HZ, "-cpu", "cortex-a7"),
    )
