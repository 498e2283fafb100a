"""What lets one file compile as C99 and as C++, with GNU's extensions and without."""

import textwrap

ATTRIBUTES = """\
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The weights are stored little-endian."
#endif

#if defined(__GNUC__)
#define INLINE static inline __attribute__((always_inline, unused))
#define KERNEL static __attribute__((noinline))
#define MAY_ALIAS __attribute__((may_alias))
#define COPY __builtin_memcpy
typedef int32_t unaligned_i32 __attribute__((may_alias, aligned(1)));
#else
#include <string.h>
#define INLINE static inline
#define KERNEL static
#define MAY_ALIAS /* so turn off type-based alias analysis, if the compiler has it */
#define COPY memcpy
#endif
#if defined(__GNUC__) || defined(__clang__) || defined(__ICCARM__) || defined(__CC_ARM) || defined(__TINYC__)
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
#define ALIGNED(bytes) _Alignas(bytes)
#else
#define ALIGNED(bytes)
#endif
#ifdef __cplusplus
#define EXTERN extern "C"
#define EXPORTED extern "C"
#else
#define EXTERN extern
#define EXPORTED
#endif"""

STRINGS = """\
/* Large arrays are written as strings, which compile far faster than numbers. C limits a string's length, so there they
 * come in rows. C++ insists on each string's terminator, so there the rows are joined. */
#ifdef __cplusplus
#define ROWS(count, length, rest) struct { char text[count * length + rest + 1]; }
#define BEGIN_ROWS
#define NEXT_ROW
#define END_ROWS
#if defined(__GNUC__)
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif
#else
#define ROWS(count, length, rest) struct { char rows[count][length], tail[rest]; }
#define BEGIN_ROWS {
#define NEXT_ROW ,
#define END_ROWS },
#if defined(__clang__) && __clang_major__ >= 21 || !defined(__clang__) && defined(__GNUC__) && __GNUC__ >= 15
#pragma GCC diagnostic ignored "-Wunterminated-string-initialization"
#endif
#endif"""


def notice(text: str) -> list[str]:
    """Makes the build print the text. Unlike a warning, that does not fail it under -Werror."""
    pieces = textwrap.wrap(f"{text} Define TOSA_QUIET to hide this note.", 100, drop_whitespace=False)
    joined = '" \\\n                "'.join(pieces)
    return ["#ifndef TOSA_QUIET", f'#pragma message("{joined}")', "#endif"]
