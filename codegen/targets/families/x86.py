"""x86-64 with AVX2 and FMA, and optionally AVX-512 and VNNI."""

from llvmlite import binding

from codegen.targets.description import COUNT_LEADING_ZEROS, Dot, Native, Target
from midlevel_tosa.ir import I8, I16, U8

_PREFIX = {4: "_mm", 8: "_mm256", 16: "_mm512"}
_MULTIPLY_ADD_PAIRS = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}

# Bit 15 of MXCSR. Writing the register is slow, so a caller who has set the bit is spared that.
_FLUSH_TO_ZERO = Native(
    """\
/* State that decays would end in subnormal floats, which are slow. The barriers keep arithmetic between these two. */
#if defined(__GNUC__) && defined(__SSE__)
INLINE uint32_t flush_to_zero(void) {
    uint32_t mode = __builtin_ia32_stmxcsr();
    if (!(mode & 0x8000)) __builtin_ia32_ldmxcsr(mode | 0x8000);
    __asm__ volatile("" : : : "memory");
    return mode;
}
INLINE void restore_float_mode(uint32_t mode) {
    __asm__ volatile("" : : : "memory");
    if (!(mode & 0x8000)) __builtin_ia32_ldmxcsr(mode);
}
#else
INLINE uint32_t flush_to_zero(void) { return 0; }
INLINE void restore_float_mode(uint32_t mode) { (void)mode; }
#endif""",
    """\
declare void @llvm.x86.sse.stmxcsr(ptr)
declare void @llvm.x86.sse.ldmxcsr(ptr)
define internal void @set_unless_flushing(i32 %former, i32 %mode) alwaysinline #0 {
  %word = alloca i32
  call void asm sideeffect "", "~{memory}"()
  %bit = and i32 %former, 32768
  %is_off = icmp eq i32 %bit, 0
  br i1 %is_off, label %set, label %end
set:
  store i32 %mode, ptr %word
  call void @llvm.x86.sse.ldmxcsr(ptr %word)
  br label %end
end:
  call void asm sideeffect "", "~{memory}"()
  ret void
}
define internal i32 @flush_to_zero() alwaysinline #0 {
  %word = alloca i32
  call void @llvm.x86.sse.stmxcsr(ptr %word)
  %former = load i32, ptr %word
  %mode = or i32 %former, 32768
  call void @set_unless_flushing(i32 %former, i32 %mode)
  ret i32 %former
}
define internal void @restore_float_mode(i32 %former) alwaysinline #0 {
  call void @set_unless_flushing(i32 %former, i32 %former)
  ret void
}""",
)


def _instruction(name: str, operands: int) -> str:
    """In both of the assembler's dialects. Under -ffast-math, compilers would use an estimate or swap the operands."""
    order, inputs = [f"%{i}" for i in range(operands + 1)], ", ".join(f'"v"({letter})' for letter in "ab"[:operands])
    return f'__asm__("{name} {{{", ".join(order[::-1])}|{", ".join(order)}}}" : "=v"(a) : {inputs}); return a;'


def _in_assembly(name: str, first: str, second: str) -> str:
    """Updates the sum {0}. Given intrinsics, GCC 12 regroups a tile's additions, and spills or copies its sums."""
    assembly = f'"{name} {{{{%2, %1, %0|%0, %1, %2}}}}" : "+v"({{0}}) : "v"({first}), "v"({second})'
    return f"__extension__({{{{ __asm__({assembly}); {{0}}; }}}})"


def _arithmetic(lanes: int, vnni: bool) -> dict[str, Native]:
    mm, bits, words = _PREFIX[lanes], 32 * lanes, f"(__m{32 * lanes}i)"
    halves, quarters = f"<{2 * lanes} x i16>", f"<{4 * lanes} x i8>"
    natives = {
        f"fma_f32x{lanes}": Native(f"{mm}_fmadd_ps({{0}}, {{1}}, {{2}})"),
        f"sqrt_f32x{lanes}": Native(f"{mm}_sqrt_ps({{0}})", fenced=_instruction("vsqrtps", 1)),
        f"div_f32x{lanes}": Native(fenced=_instruction("vdivps", 2)),
        f"mul_low_i64x{lanes // 2}": Native(f"({{T}}){mm}_mul_epi32({words}{{0}}, {words}{{1}})"),
        f"dot_i16_i32x{lanes}": Native(
            _in_assembly("vpaddd", "{0}", f"{mm}_madd_epi16({words}{{1}}, {words}{{2}})"),
            f"%x = bitcast {{T}} {{1}} to {halves}\n%w = bitcast {{T}} {{2}} to {halves}\n"
            f"%p = call {{T}} @llvm.x86.{_MULTIPLY_ADD_PAIRS[lanes]}({halves} %x, {halves} %w)\n"
            "%r = add {T} {0}, %p",
        ),
        f"dot_u8_i32x{lanes}": Native(
            llvm=f"%x = bitcast {{T}} {{1}} to {quarters}\n%w = bitcast {{T}} {{2}} to {quarters}\n"
            f"%r = call {{T}} @llvm.x86.avx512.vpdpbusd.{bits}({{T}} {{0}}, {quarters} %x, {quarters} %w)",
        ),
    }
    if lanes > 4:
        natives[f"from_half_i16x{lanes}"] = Native(
            f"{mm}_cvtph_ps((__m{16 * lanes}i){{0}})",
            f"%h = bitcast {{A}} {{0}} to <{lanes} x half>\n%r = fpext <{lanes} x half> %h to {{T}}",
        )
    halves_of, odd = f"{words}{{0}}, {words}{{1}}", 0xAAAA >> (16 - lanes)
    blend = f"mask_blend_epi32({odd}, {halves_of})" if lanes == 16 else f"blend_epi32({halves_of}, {odd})"
    natives[f"join_halves_i64x{lanes // 2}"] = Native(f"({{T}}){mm}_{blend}")
    if vnni:
        for name, instruction in (("dot_u8", "vpdpbusd"), ("dot_i16", "vpdpwssd")):
            key = f"{name}_i32x{lanes}"
            natives[key] = Native(_in_assembly(instruction, "{1}", "{2}"), natives[key].llvm)
    for name in ("min", "max"):
        natives[f"{name}_f32x{lanes}"] = Native(f"{mm}_{name}_ps({{0}}, {{1}})", fenced=_instruction(f"v{name}ps", 2))
        natives[f"{name}_i32x{lanes}"] = Native(f"({{T}}){mm}_{name}_epi32({words}{{0}}, {words}{{1}})")
    return natives


def _look_up(lanes: int) -> dict[str, Native]:
    if lanes == 16:
        c = "({T})_mm512_i32gather_epi32((__m512i){1}, {0}, 2)"
        name, mask, scale = "avx512.mask.gather.dpi.512", "<16 x i1> splat (i1 true)", "i32"
    else:
        c = f"({{T}}){_PREFIX[lanes]}_i32gather_epi32((const int *)(const void *){{0}}, (__m{32 * lanes}i){{1}}, 2)"
        name, mask, scale = "avx2.gather.d.d" + ".256" * (lanes == 8), "{T} {K-1}", "i8"
    llvm = f"%r = call {{T}} @llvm.x86.{name}({{T}} zeroinitializer, ptr {{0}}, {{T}} {{1}}, {mask}, {scale} 2)"
    return {f"look_up_pair_i32x{lanes}": Native(c, llvm)}


def _read(size: int) -> str:
    if size == 4:
        return "_mm_cvtsi32_si128(*(const unaligned_i32 *){0})"
    intrinsic = {8: "_mm_loadl_epi64", 16: "_mm_loadu_si128", 32: "_mm256_loadu_si256"}[size]
    return f"{intrinsic}((const __m{max(8 * size, 128)}i *){{0}})"


def _widening_loads(lanes: int) -> dict[str, Native]:
    mm = _PREFIX[lanes]
    natives = {f"load_i16x{2 * lanes}_i8": Native(f"({{T}}){mm}_cvtepi8_epi16({_read(2 * lanes)})")}
    for name, size in (("i8", 1), ("u8", 1), ("i16", 2)):
        natives[f"load_i32x{lanes}_{name}"] = Native(f"({{T}}){mm}_cvtep{name}_epi32({_read(size * lanes)})")
    return natives


def _masked(lanes: int) -> dict[str, Native]:
    """AVX-512 loads and stores any number of leading lanes, and narrows as it stores."""
    mm, words, mask = _PREFIX[lanes], f"(__m{32 * lanes}i)", "(1 << {count}) - 1"
    natives = {
        f"load_f32x{lanes}_first": Native(f"{mm}_maskz_loadu_ps({mask}, {{0}})"),
        f"load_i32x{lanes}_first": Native(f"({{T}}){mm}_maskz_loadu_epi32({mask}, {{0}})"),
        f"store_f32x{lanes}_first": Native(f"{mm}_mask_storeu_ps({{0}}, {mask}, {{1}})"),
        f"store_i32x{lanes}_first": Native(f"{mm}_mask_storeu_epi32({{0}}, {mask}, {words}{{1}})"),
    }
    kept, odd = 0x5555 >> (16 - lanes), "(_MM_PERM_ENUM)0xF5"
    natives[f"join_highs_i64x{lanes // 2}"] = Native(
        f"({{T}}){mm}_mask_shuffle_epi32({words}{{1}}, {kept}, {words}{{0}}, {odd})"
    )
    if lanes > 4:
        natives[f"pack_i32x{lanes}"] = _leading_bytes(f"{mm}_cvtsepi32_epi8({words}{{0}})", lanes)
    for name, bits in (("i8", 8), ("u8", 8), ("i16", 16)):
        part = f"{'_mm256' if lanes * bits > 128 else '_mm'}_maskz_loadu_epi{bits}({mask}, {{0}})"
        natives[f"load_i32x{lanes}_{name}_first"] = Native(f"({{T}}){mm}_cvtep{name}_epi32({part})")
        natives[f"store_i32x{lanes}_{name}"] = _write(f"{mm}_cvtepi32_epi{bits}({words}{{1}})", lanes * bits // 8)
        natives[f"store_i32x{lanes}_{name}_first"] = Native(
            f"{mm}_mask_cvtepi32_storeu_epi{bits}({{0}}, {mask}, {words}{{1}})"
        )
    return natives


def _write(value: str, size: int) -> Native:
    if size == 4:
        return Native(f"*(unaligned_i32 *){{0}} = _mm_cvtsi128_si32({value})")
    intrinsic = {8: "_mm_storel_epi64", 16: "_mm_storeu_si128", 32: "_mm256_storeu_si256"}[size]
    return Native(f"{intrinsic}((__m{max(8 * size, 128)}i *){{0}}, {value})")


def _leading_bytes(value: str, count: int) -> Native:
    return Native(f"({{T}}){value}" if count == 16 else f"({{T}})_mm_cvtsi128_si64({value})")


def _narrowing_stores() -> dict[str, Native]:
    """AVX2 has only saturating packs, so the bits that wrap away are cleared first."""
    words = "_mm_packs_epi32(_mm256_castsi256_si128((__m256i){0}), _mm256_extracti128_si256((__m256i){0}, 1))"
    natives = {"pack_i32x8": _leading_bytes(f"_mm_packs_epi16({words}, _mm_setzero_si128())", 8)}
    for name, size in (("i8", 1), ("u8", 1), ("i16", 2)):
        low = f"({{1}} & {(1 << 8 * size) - 1})"
        halves = f"_mm256_castsi256_si128((__m256i){low}), _mm256_extracti128_si256((__m256i){low}, 1)"
        for lanes, sources in ((4, f"(__m128i){low}, _mm_setzero_si128()"), (8, halves)):
            packed = f"_mm_packus_epi32({sources})"
            packed = f"_mm_packus_epi16({packed}, _mm_setzero_si128())" if size == 1 else packed
            natives[f"store_i32x{lanes}_{name}"] = _write(packed, lanes * size)
    return natives


def x86(name: str, avx512: bool = False, vnni: bool = False) -> Target:
    """For this machine's operating system if it is an x86, and otherwise for Linux."""
    triple = binding.get_process_triple()
    features = (
        ["avx2", "fma", "f16c"] + ["avx512f", "avx512vl", "avx512bw", "avx512dq"] * avx512 + ["avx512vnni"] * vnni
    )
    widths = (4, 8, 16) if avx512 else (4, 8)
    natives = _narrowing_stores() | {"clz_i32": COUNT_LEADING_ZEROS}
    for lanes in widths:
        natives |= _arithmetic(lanes, vnni) | _widening_loads(lanes) | _look_up(lanes)
        natives |= _masked(lanes) if avx512 else {}
    return Target(
        name,
        triple if triple.startswith("x86_64") else "x86_64-unknown-linux-gnu",
        cpu="x86-64-v3",
        features=",".join(f"+{feature}" for feature in features),
        cflags=tuple(f"-m{feature}" for feature in features),
        c_condition=" && ".join(f"defined(__{feature.upper()}__)" for feature in features),
        c_header="immintrin.h",
        widths=(1, *widths),
        registers=32 if avx512 else 16,
        float_registers=32 if avx512 else 16,
        accumulators=8,
        alignment=4 * widths[-1],
        dots=(Dot("dot_u8", 4, U8, I8),) * vnni + (Dot("dot_i16", 2, I16, I16),),
        natives=natives,
        flush_to_zero=_FLUSH_TO_ZERO,
        has_ample_memory=True,
    )
