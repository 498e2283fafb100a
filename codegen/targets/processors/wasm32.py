"""WebAssembly with 128-bit SIMD. The engine allocates the registers, so their number is that of a modest host."""

from codegen.targets.board import MIB, Board, Tool, Toolchain
from codegen.targets.description import COUNT_LEADING_ZEROS, Dot, Native, Target
from midlevel_tosa.ir import I16

# Every engine that has SIMD has the other three. With bulk memory, a copy or a fill needs no C library.
_FEATURES = ("simd128", "bulk-memory", "nontrapping-fptoint", "sign-ext")
_A, _B, _C = (f"(v128_t){{{i}}}" for i in range(3))


def _c(name: str, *operands: str) -> str:
    return f"({{T}})wasm_{name}({', '.join(operands)})"


def _high_words(nudge: int, doubled: bool) -> Native:
    """Of (a * b + nudge), or of twice that. The 64-bit products come two at a time."""
    halves, lines = [], []
    for half, lanes in (("low", "i32 0, i32 1"), ("high", "i32 2, i32 3")):
        product = f"wasm_i64x2_add(wasm_i64x2_extmul_{half}_i32x4({_A}, {_B}), wasm_i64x2_splat({nudge}))"
        halves.append(f"wasm_i64x2_shl({product}, {int(doubled)})")
        for i in (0, 1):
            lines.append(f"%{half}{i} = shufflevector {{T}} {{{i}}}, {{T}} poison, <2 x i32> <{lanes}>")
            lines.append(f"%{half}{i}w = sext <2 x i32> %{half}{i} to <2 x i64>")
        lines += [
            f"%{half}p = mul <2 x i64> %{half}0w, %{half}1w",
            f"%{half}n = add <2 x i64> %{half}p, splat (i64 {nudge})",
            f"%{half}d = shl <2 x i64> %{half}n, splat (i64 {int(doubled)})",
            f"%{half} = bitcast <2 x i64> %{half}d to {{T}}",
        ]
    lines.append("%r = shufflevector {T} %low, {T} %high, <4 x i32> <i32 1, i32 3, i32 5, i32 7>")
    return Native(_c("i32x4_shuffle", *halves, "1, 3, 5, 7"), "\n".join(lines))


_NATIVES = {
    "dot_i16_i32x4": Native(
        _c("i32x4_add", _A, f"wasm_i32x4_dot_i16x8({_B}, {_C})"),
        "%x = bitcast {T} {1} to <8 x i16>\n%w = bitcast {T} {2} to <8 x i16>\n"
        "%p = call {T} @llvm.wasm.dot(<8 x i16> %x, <8 x i16> %w)\n%r = add {T} {0}, %p",
    ),
    "mul_high_i32x4": _high_words(0, doubled=False),
    "mul_q31_i32x4": _high_words(1 << 30, doubled=True),
    "mul_q31_down_i32x4": _high_words(0, doubled=True),
    "sqrt_f32": Native("__builtin_sqrtf({0})"),
    "sqrt_f32x4": Native(_c("f32x4_sqrt", _A)),
    "nearest_f32x4": Native(
        _c("i32x4_trunc_sat_f32x4", f"wasm_f32x4_nearest({_A})"),
        "%n = call {A} @llvm.roundeven.v4f32({A} {0})\n%r = call {T} @llvm.fptosi.sat.v4i32.v4f32({A} %n)",
    ),
    # The pseudo-minimum gives its first operand where either is NaN, and ours the second.
    **{f"{name}_f32x4": Native(_c(f"f32x4_p{name}", _B, _A)) for name in ("min", "max")},
    **{f"{name}_i32x4": Native(_c(f"i32x4_{name}", _A, _B)) for name in ("min", "max")},
    "load_i16x8_i8": Native(_c("i16x8_load8x8", "{0}")),
    "clz_i32": COUNT_LEADING_ZEROS,
}
_BOARD = Board(
    Toolchain(Tool("clang", "clang"), "wasm.h", "", flags=("--target=wasm32",)),
    Tool("wasmtime", "wasmtime", is_module=True),
    "wasmtime",
    boot=0,
    origin=0,
    size=1024 * MIB,
    counter_hz=62_500_000,
    caveat="These are WebAssembly's instructions, each access to a local among them, and not those of a processor.",
)
TARGET = Target(
    "wasm32",
    "wasm32-unknown-unknown",
    cpu="mvp",
    features=",".join(f"+{feature}" for feature in _FEATURES),
    cflags=tuple(f"-m{feature}" for feature in _FEATURES),
    c_condition="defined(__wasm_simd128__)",
    c_header="wasm_simd128.h",
    pointer_bits=32,
    widths=(1, 4),
    registers=14,
    float_registers=14,
    shifts_each_lane=False,
    accumulators=8,
    alignment=16,
    has_ample_memory=True,
    dots=(Dot("dot_i16", 2, I16, I16),),
    natives=_NATIVES,
    board=_BOARD,
)
