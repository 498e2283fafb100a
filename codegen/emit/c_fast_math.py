"""Keeps the C right when its user builds it with -Ofast, -ffast-math or one of their parts.

Those let a compiler treat floats as finite real numbers: it turns (x + 2**23) - 2**23 into x, x / 3 into x * 0.333...,
and x == -inf into false. But it can only rewrite what it sees. A fence is an empty `asm` that hides where a value
came from, and costs no instruction. So:

- kernels put a `fence` after each step whose rounding matters;
- a division sees neither its operands nor its use, and is not replaced by an estimate;
- infinities, NaN and the largest floats are constants that the compiler cannot read;
- comparisons look for NaN in the bits, since the processor's flag for it is no longer consulted.

Without those flags all of this is compiled away, and leaves the compiler free to vectorise.
"""

import numpy as np

from midlevel_tosa.ir import Array

MACROS = """\
/* Under -ffast-math and its parts, fences hide values from the compiler, so that it cannot rewrite the formulas. */
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__ || defined(_M_FP_FAST)
#define FINITE_MATH 1
#else
#define FINITE_MATH 0
#endif
#ifndef FAST_MATH_FENCES
#if FINITE_MATH || defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__)
#define FAST_MATH_FENCES 1
#elif defined(__GCC_IEC_559) && __GCC_IEC_559 == 0 && __GNUC__ < 12
#define FAST_MATH_FENCES 1
#else
#define FAST_MATH_FENCES 0
#endif
#endif
#if defined(__AVX512VL__)
#define FLOAT_REGISTER "+v"
#elif defined(__SSE2__)
#define FLOAT_REGISTER "+x"
#elif defined(__aarch64__) && defined(__ARM_FP)
#define FLOAT_REGISTER "+w"
#elif defined(__ARM_FP)
#define FLOAT_REGISTER "+t"
#elif defined(__riscv_flen)
#define FLOAT_REGISTER "+f"
#else
#define FLOAT_REGISTER "+r"
#endif
#if !FAST_MATH_FENCES
#define FENCE(a) (void)0
#define FENCE_WORD FENCE
#define FENCE_ANEW FENCE
#if defined(__clang__) && __clang_major__ >= 13
#pragma clang fp reassociate(off) /* clang has no macro for -funsafe-math-optimizations */
#endif
#elif defined(__GNUC__)
#define FENCE(a) __asm__("" : FLOAT_REGISTER(a))
#define FENCE_WORD(a) __asm__("" : "+r"(a))
#define FENCE_ANEW(a) __asm__ volatile("" : FLOAT_REGISTER(a)) /* two uses do not even share a value */
#else
#define FENCE(a) (void)(*(volatile char *)&a = *(volatile char *)&a)
#define FENCE_WORD FENCE
#define FENCE_ANEW FENCE
#endif"""

# Bodies in C, where {T} is the operands' type, {I} the integer type of its size, and {is_nan} and {lt} are functions.
_IS_NAN = "return (u & 0x7FFFFFFF) > 0x7F800000;"
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=="}
_ANY_NAN = "({is_nan}(a) | {is_nan}(b))"
_SHARED = {
    "fence": "FENCE(a); return a;",
    "div": "FENCE(a); FENCE_ANEW(b); a /= b; FENCE(a); return a;",
}
SCALAR = _SHARED | {
    "is_nan": "{I} u; COPY(&u, &a, sizeof u); FENCE_WORD(u); " + _IS_NAN,
    **{name: f"return !(FINITE_MATH && {_ANY_NAN}) && a {symbol} b;" for name, symbol in _COMPARISONS.items()},
    "ne": f"return (FINITE_MATH && {_ANY_NAN}) || a != b;",
    "min": "return {lt}(a, b) ? a : b;",
    "max": "return {lt}(b, a) ? a : b;",
    "pow": "FENCE(a); FENCE(b); return powf(a, b);",
}
_PICK = "{I} m = {lt}(%s); return ({T})((m & ({I})a) | (~m & ({I})b));"
VECTOR = _SHARED | {
    "is_nan": "{I} u = ({I})a; FENCE(u); " + _IS_NAN,
    **{
        name: f"if (FINITE_MATH) return (a {symbol} b) & ~{_ANY_NAN}; return a {symbol} b;"
        for name, symbol in _COMPARISONS.items()
    },
    "ne": f"if (FINITE_MATH) return (a != b) | {_ANY_NAN}; return a != b;",
    "min": _PICK % "a, b",
    "max": _PICK % "b, a",
}
WORD_FENCE = "FENCE_WORD(a); return a;"
"""For an integer or a pointer."""


def must_be_hidden(numbers: Array | float) -> bool:
    """Whether one is not finite, or so large that no finite float is beyond it, which a compiler would conclude."""
    array = np.asarray(numbers)
    return array.dtype.kind == "f" and not (np.abs(array) < np.finfo(np.float32).max).all()
