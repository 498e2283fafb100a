"""How each primitive is spelt. The scalar C is its definition; the other spellings must agree with it.

In templates {0}, {1} and {2} are the operands. C has {T}, the result's type, and {U}, its unsigned twin. LLVM has
{T} for the result's type, {A} for the first operand's, {M} for its name in intrinsics, and names the result %r.
Other names that start with % are private to one use.
"""

from dataclasses import dataclass

from codegen.loops.expr import Op


@dataclass(frozen=True)
class Spelling:
    scalar: str
    vector: str = ""
    """With GNU vector types, where a true lane is -1. Without one, `scalar` is applied lane by lane."""
    llvm: str = ""
    infix: bool = False
    """Whether the scalar form reads well in place: it names each operand once."""


def _operator(symbol: str, instruction: str) -> Spelling:
    text = f"{{0}} {symbol} {{1}}"
    return Spelling(text, text, f"%r = {instruction} {{A}} {{0}}, {{1}}", infix=True)


def _wrapping(symbol: str, instruction: str) -> Spelling:
    text = f"({{T}})(({{U}}){{0}} {symbol} ({{U}}){{1}})"
    return Spelling(text, text, f"%r = {instruction} {{T}} {{0}}, {{1}}")


def _pick(symbol: str, test: str) -> Spelling:
    mask = f"({{0}} {symbol} {{1}})"
    return Spelling(
        f"{{0}} {symbol} {{1}} ? {{0}} : {{1}}",
        f"({{T}})((({{U}}){mask} & ({{U}}){{0}}) | (~({{U}}){mask} & ({{U}}){{1}}))",
        f"%c = {test} {{T}} {{0}}, {{1}}\n%r = select {{B}} %c, {{T}} {{0}}, {{T}} {{1}}",
    )


def _library(name: str, intrinsic: str, count: int = 1) -> Spelling:
    operands = [f"{{{i}}}" for i in range(count)]
    call = ", ".join(f"{{T}} {operand}" for operand in operands)
    return Spelling(f"{name}({', '.join(operands)})", "", f"%r = call {{T}} @llvm.{intrinsic}.{{M}}({call})", True)


_SELECT = Spelling(
    "{0} ? {1} : {2}",
    "({T})((({U}){0} & ({U}){1}) | (~({U}){0} & ({U}){2}))",
    "%r = select {A} {0}, {T} {1}, {T} {2}",
    infix=True,
)

FLOAT = {
    "add": _operator("+", "fadd"),
    "sub": _operator("-", "fsub"),
    "mul": _operator("*", "fmul"),
    "div": _operator("/", "fdiv"),
    "rem": Spelling("fmodf({0}, {1})", "", "%r = frem {T} {0}, {1}", infix=True),
    "fma": Spelling(
        "{0} * {1} + {2}", "{0} * {1} + {2}", "%r = call {T} @llvm.fmuladd.{M}({T} {0}, {T} {1}, {T} {2})", True
    ),
    "min": _pick("<", "fcmp olt"),
    "max": _pick(">", "fcmp ogt"),
    "lt": _operator("<", "fcmp olt"),
    "le": _operator("<=", "fcmp ole"),
    "eq": _operator("==", "fcmp oeq"),
    "ne": _operator("!=", "fcmp une"),
    "sqrt": _library("square_root", "sqrt"),
    # The nearest int32, with ties to even. It saturates, and NaN gives 0.
    "nearest": Spelling("nearest_integer({0})"),
    "sin": _library("sinf", "sin"),
    "cos": _library("cosf", "cos"),
    "pow": _library("powf", "pow", 2),
}

_BITS = {"and": _operator("&", "and"), "or": _operator("|", "or"), "xor": _operator("^", "xor")}
_ORDERED = {
    "div": _operator("/", "sdiv"),  # the divisor is not 0, nor -1 with the lowest dividend
    "rem": _operator("%", "srem"),
    "min": _pick("<", "icmp slt"),
    "max": _pick(">", "icmp sgt"),
    "lt": _operator("<", "icmp slt"),
    "le": _operator("<=", "icmp sle"),
    "eq": _operator("==", "icmp eq"),
    "ne": _operator("!=", "icmp ne"),
    "shr": _operator(">>", "ashr"),  # shift counts are below the width
    **_BITS,
}
INDEX = _ORDERED | {
    "add": _operator("+", "add nsw"),
    "sub": _operator("-", "sub nsw"),
    "mul": _operator("*", "mul nsw"),
}


def _part(operand: int, cast: str, shift: int) -> str:
    return f"({cast})({{{operand}}} >> {shift})" if shift else f"({cast}){{{operand}}}"


def _dot(left: str, right: str, bits: int) -> Spelling:
    """{0} plus the products of the small integers packed in {1} and {2}. Only a target that has it may use it."""
    products = [f"({{U}})({_part(1, left, shift)} * {_part(2, right, shift)})" for shift in range(0, 32, bits)]
    return Spelling(f"({{T}})(({{U}}){{0}} + {' + '.join(products)})")


def _larger_byte(shift: int) -> str:
    a, b = (_part(operand, "int8_t", shift) for operand in (0, 1))
    return f"({{U}})(uint8_t)({a} > {b} ? {a} : {b}) << {shift}"


def _fma_high(nudge: int) -> Spelling:
    return Spelling(
        f"({{T}})(({{U}})(((int64_t){{0}} * {{1}} + {nudge}) >> 32) + ({{U}}){{2}})",
        llvm="%a = sext i32 {0} to i64\n%b = sext i32 {1} to i64\n%p = mul i64 %a, %b\n"
        f"%n = add i64 %p, {nudge}\n%s = lshr i64 %n, 32\n%h = trunc i64 %s to i32\n%r = add i32 %h, {{2}}",
    )


_MULTIPLY_ADD = "({T})(({U}){0} * ({U}){1} + ({U}){2})"
INTEGER = _ORDERED | {
    "add": _wrapping("+", "add"),
    "sub": _wrapping("-", "sub"),
    "mul": _wrapping("*", "mul"),
    "shl": _wrapping("<<", "shl"),
    "lshr": _wrapping(">>", "lshr"),
    "fma": Spelling(_MULTIPLY_ADD, _MULTIPLY_ADD, "%p = mul {T} {0}, {1}\n%r = add {T} %p, {2}"),
    # On 64-bit lanes: the product of their low halves.
    "mul_low": Spelling(
        "(int64_t)(int32_t){0} * (int32_t){1}",
        llvm="%a = shl {T} {0}, {K32}\n%x = ashr {T} %a, {K32}\n%b = shl {T} {1}, {K32}\n%y = ashr {T} %b, {K32}\n"
        "%r = mul {T} %x, %y",
    ),
    # A 64-bit sum plus the product of two words.
    "fma_long": Spelling(
        "({T})(({U}){0} + ({U})((int64_t){1} * {2}))",
        llvm="%a = sext i32 {1} to i64\n%b = sext i32 {2} to i64\n%p = mul i64 %a, %b\n%r = add i64 {0}, %p",
    ),
    # On 64-bit lanes: the low half of the first with the high half of the second.
    "join_halves": Spelling(
        "({0} & 4294967295) | ({1} & -4294967296)",
        llvm="%a = and {T} {0}, {K4294967295}\n%b = and {T} {1}, {K-4294967296}\n%r = or {T} %a, %b",
    ),
    # On 64-bit lanes: the high half of the first, moved down, with the high half of the second.
    "join_highs": Spelling(
        "({T})(({U}){0} >> 32) | ({1} & -4294967296)",
        llvm="%a = lshr {T} {0}, {K32}\n%b = and {T} {1}, {K-4294967296}\n%r = or {T} %a, %b",
    ),
    "dot_i16": _dot("int16_t", "int16_t", 16),
    "dot_i8": _dot("int8_t", "int8_t", 8),
    "add_pairs": Spelling("({T})(({U}){0} + ({U})((int16_t){1} + ({1} >> 16)))"),  # both halves of the second
    "dot_low": Spelling("({T})(({U}){0} + ({U})((int16_t){1} * (int16_t){2}))"),
    "dot_high": Spelling("({T})(({U}){0} + ({U})(({1} >> 16) * ({2} >> 16)))"),
    "dot_low_high": Spelling("({T})(({U}){0} + ({U})((int16_t){1} * ({2} >> 16)))"),
    "add_halves": Spelling("({T})((uint16_t)(({U}){0} + ({U}){1}) | ((({U}){0} >> 16) + (({U}){1} >> 16)) << 16)"),
    "sub_halves": Spelling("({T})((uint16_t)(({U}){0} - ({U}){1}) | ((({U}){0} >> 16) - (({U}){1} >> 16)) << 16)"),
    "low_halves": Spelling(
        "({T})((uint16_t){0} | ({U}){1} << 16)",
        llvm="%a = and i32 {0}, 65535\n%b = shl i32 {1}, 16\n%r = or i32 %a, %b",
    ),
    "high_halves": Spelling(
        "({T})(({U}){0} >> 16 | (({U}){1} & 0xFFFF0000u))",
        llvm="%a = lshr i32 {0}, 16\n%b = and i32 {1}, -65536\n%r = or i32 %a, %b",
    ),
    "max_bytes": Spelling(f"({{T}})({' | '.join(map(_larger_byte, range(0, 32, 8)))})"),
    # Two of a word's four bytes, each widened to 16 bits. They are masked, as tcc miscompiles (uint16_t)(int8_t)x.
    "even_bytes": Spelling("({T})((({U})(int8_t){0} & 0xFFFFu) | ({U})(int8_t)({0} >> 16) << 16)"),
    "odd_bytes": Spelling("({T})((({U})(int8_t)({0} >> 8) & 0xFFFFu) | ({U})({0} >> 24) << 16)"),
    # A product of fractions with 31 bits, to the nearest and downwards. The second is not negative.
    "mul_q31": Spelling("({T})(((int64_t){0} * {1} + 1073741824) >> 31)"),
    "mul_q31_down": Spelling("({T})(((int64_t){0} * {1}) >> 31)"),
    "mul_high": Spelling("({T})(((int64_t){0} * {1}) >> 32)"),
    # The high word of the product of the first two, plus the third.
    "fma_high": _fma_high(0),
    "fma_high_rounded": _fma_high(1 << 31),
    "clz": Spelling(
        "{0} < 0 ? 0 : " + "".join(f"{{0}} >> {31 - n} ? {n} : " for n in range(1, 32)) + "32",
        llvm="%r = call {T} @llvm.ctlz.{M}({T} {0}, i1 false)",
    ),
    # A shift to the right by minus the second, which is from -31 to 0. Halves round upwards.
    "round_shift": Spelling("({T})((((int64_t){0} * 2 >> -{1}) + 1) >> 1)"),
    "saturate8": Spelling("{0} < -128 ? -128 : {0} > 127 ? 127 : {0}"),
    "pack": Spelling("({T})({0} < -128 ? -128 : {0} > 127 ? 127 : {0})"),  # the same, into 8-bit lanes
    "saturate16": Spelling("{0} < -32768 ? -32768 : {0} > 32767 ? 32767 : {0}"),
    "dot_u8": _dot("uint8_t", "int8_t", 8),
}


def spelling(op: Op) -> Spelling:
    """For primitives that work lane by lane on operands of one type."""
    type = op.args[-1].type
    if op.name == "select":
        return _SELECT
    if type.kind == "index":
        return INDEX[op.name]
    # "fma_now" is an fma that the C compiler must not put off.
    return {"f": FLOAT, "b": _BITS}.get(type.dtype.kind, INTEGER)[op.name.removesuffix("_now")]
