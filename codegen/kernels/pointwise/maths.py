"""Float functions, written once from primitives so that they vectorise and need no libm.

The coefficients are minimax fits of the relative error on the ranges given. NaN propagates.
A `fence` marks each rounding that a formula relies on, which -ffast-math would otherwise simplify away.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

from codegen.kernels.kernel import Kernel
from codegen.kernels.scheduling import is_scheduled
from codegen.loops.expr import Expr, Operand, apply, bitcast, clamp, const, convert, fence, fma, minimum, select
from midlevel_tosa.ir import F32, I32

_Scheme = Callable[[Kernel, Expr, Sequence[float]], Expr]
_SIGN = -(1 << 31)
_LEAST_NORMAL, _INFINITY = 0x00800000, 0x7F800000  # as bits
# Adding this rounds to an integer, which can then be read from the low bits, with a float exponent's bias.
_ROUNDER = 1.5 * 2**23 + 127
_INVERSE = 0x7EF311C7  # less a float's bits, this gives its reciprocal to within 6%
# ln 2 in two parts; the first has few enough bits to multiply exactly.
_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375

# At each limit the function is within 2.5e-7 of 1. Just past it, rounding could take the quotient above 1.
_TANH_LIMIT = 8.0  # error 1.2e-8 up to here
_TANH_ODD = (1.0, 0.134132355, 0.00353401314, 2.12508121e-05, 1.42688889e-08)
_TANH_EVEN = (1.0, 0.467465582, 0.0260226995, 0.000334884212, 8.14498861e-07)
# One term fewer, with an error of 1.5e-7, and scaled so that the numerator starts with an addition.
_LEAN_TANH_ODD = (87144.85, 11268.141, 257.58368, 1.0)
_LEAN_TANH_EVEN = (87144.85, 40316.355, 2077.167, 20.855103, 0.021553043)
_LEAN_TANH_ONE = 8.000003  # times the numerator at the limit, this rounds to the denominator there
_ERF_LIMIT = 3.65  # error 2.5e-8
_ERF_ODD = (1.12837914, 0.193547792, 0.0531020622, 0.00388345013, 0.000284566396, 1.98673587e-06)
_ERF_EVEN = (1.0, 0.50485982, 0.115351088, 0.0152074634, 0.00118559345, 3.74197205e-05)
_EXP = (1.0, 1.0, 0.499999934, 0.166665204, 0.04166839, 0.00836874091, 0.0013814575)  # error 3e-9 within ln 2 / 2
_EXP2_ODD, _EXP2_EVEN = 0.346571422, 0.039937506  # 2**r = (1 + odd r + even r**2) / the same at -r, error 4e-7


def _polynomial(k: Kernel, x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's scheme has the fewest instructions, which is all that counts where elements are interleaved."""
    if not is_scheduled(k):
        return _estrin(k, x, coefficients)
    x, terms = k.let(x, "x"), list[Expr](const(coefficient, x.type) for coefficient in coefficients)
    return reduce(lambda total, term: fma(total, x, term), reversed(terms))


def _estrin(k: Kernel, x: Expr, coefficients: Sequence[float]) -> Expr:
    """Estrin's scheme has the shortest wait, and a recurrence waits for the result."""
    terms: list[Expr] = [const(coefficient, x.type) for coefficient in coefficients]
    while len(terms) > 1:
        x = k.let(x, "x")
        terms = [fma(terms[i + 1], x, terms[i]) if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


def _is_short_of_multipliers(k: Kernel, x: Expr) -> bool:
    """As on x86, whose two multiply-add pipes also do blends. Additions, minima and divisions can go beside them."""
    return k.target.divides_vectors and x.type.lanes > 1 and k.target.has("min", x.type)


def _fenced_horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    *rest, second, first = coefficients
    start = x + second if first == 1 else fma(first, x, second)
    return reduce(lambda total, term: fence(fma(total, x, term)), reversed(rest), fence(start))


def _quotient(k: Kernel, top: Expr, bottom: Expr) -> Expr:
    """For a positive `bottom`. Where lanes would be divided one by one, Newton's method is several times faster."""
    top, bottom = k.let(top, "top"), k.let(bottom, "bottom")
    if k.target.divides_vectors or top.type.lanes == 1:
        return top / bottom
    inverse, minus = k.let(bitcast(_INVERSE - bitcast(bottom, I32), F32), "inverse"), k.let(negated(bottom), "minus")
    for _ in range(2):
        inverse = k.let(fence(fma(inverse, fence(fma(minus, inverse, 1.0)), inverse)), "inverse")
    rough = k.let(fence(top * inverse), "rough")
    return fma(fence(fma(minus, rough, top)), inverse, rough)


def _odd_rational(
    k: Kernel, x: Expr, limit: float, odd: Sequence[float], even: Sequence[float], scheme: _Scheme = _polynomial
) -> Expr:
    """Exactly 1 or -1 past the limit, since Gelu multiplies a huge x by one plus this."""
    square = k.let(x * x, "square")
    inside = _quotient(k, x * scheme(k, square, odd), scheme(k, square, even))
    return select(square > limit**2, _with_sign_of(const(1, x.type), x), inside)


def tanh(k: Kernel, x: Expr) -> Expr:
    """The lean form has 8 multiplications for 12, and no blend.

    Past the limit its polynomials stand still, so it rises along a straight line, and stops at exactly 1. The limit's
    square is a power of two, so they have the same value there whether or not multiply-adds are fused.
    """
    if not _is_short_of_multipliers(k, x):
        return _odd_rational(k, x, _TANH_LIMIT, _TANH_ODD, _TANH_EVEN)
    square = k.let(minimum(_TANH_LIMIT**2, x * x), "square")
    odd, even = (_fenced_horner(square, terms) for terms in (_LEAN_TANH_ODD, _LEAN_TANH_EVEN))
    return _quotient(k, clamp(x, -_LEAN_TANH_ONE, _LEAN_TANH_ONE) * odd, even)


def erf(k: Kernel, x: Expr) -> Expr:
    return _odd_rational(k, x, _ERF_LIMIT, _ERF_ODD, _ERF_EVEN, _estrin)  # Horner's roundings would pass 1


def _fenced_fma(k: Kernel, a: Expr, b: float, c: Operand) -> Expr:
    """For a sum that is as good whether or not the product is rounded first."""
    return fence(a * b + c if is_scheduled(k) else fma(a, b, c))


def _rounded_exponent(k: Kernel, x: Expr) -> Expr:
    return k.let(_fenced_fma(k, x, math.log2(math.e), _ROUNDER), "rounded")


def sigmoid(k: Kernel, x: Expr) -> Expr:
    """e / (e + 1) for e = 2**n * p / q, with one division.

    Unlike a rescaled tanh, it keeps its precision for tiny results. At the lower limit, 2**n has the bits of 0.
    """
    x = k.let(clamp(x, -88.0, 20.0), "x")
    rounded = _rounded_exponent(k, x)
    r = fma(x, math.log2(math.e), fence(_ROUNDER - rounded))
    if is_scheduled(k):  # the fence keeps it fused, which the precision needs
        r = k.let(fence(r), "r")
        even, odd = k.let(fma(r * r, _EXP2_EVEN, 1.0), "even"), k.let(r * _EXP2_ODD, "odd")
        q, p = k.let(even - odd, "q"), k.let(even + odd, "p")  # a sum replaces its first term
    elif _is_short_of_multipliers(k, x):  # p and q are scaled so that each starts with an addition
        r, power = k.let(fence(r), "r"), k.let(bitcast(bitcast(rounded, I32) << 23, F32), "power")
        scaled = ((1 / _EXP2_EVEN, odd / _EXP2_EVEN, 1.0) for odd in (_EXP2_ODD, -_EXP2_ODD))
        p, q = (k.let(_fenced_horner(r, terms), "p") for terms in scaled)
        return _quotient(k, power * p, fma(power, p, q))
    else:
        r = k.let(r, "r")
        p, q = (k.let(fma(r, fma(r, _EXP2_EVEN, odd), 1.0), "p") for odd in (_EXP2_ODD, -_EXP2_ODD))
    top = k.let(bitcast(bitcast(rounded, I32) << 23, F32) * p, "top")
    return _quotient(k, top, q + top if is_scheduled(k) else top + q)


def exp(k: Kernel, x: Expr) -> Expr:
    x = k.let(clamp(x, -104.0, 89.0), "x")
    rounded = _rounded_exponent(k, x)
    n = k.let(fence(rounded - _ROUNDER), "n")
    power = _polynomial(k, fma(n, -_LN2_LOW, _fenced_fma(k, n, -_LN2_HIGH, x)), _EXP)
    # 2**n goes in as two factors, so that the result can underflow to 0 and overflow to infinity.
    both = k.let(bitcast(rounded, I32) - (bitcast(const(_ROUNDER, x.type), I32) - 254), "exponents")
    half = k.let(both >> 1, "half")
    return fence(power * bitcast(half << 23, F32)) * bitcast((both - half) << 23, F32)


def log(k: Kernel, x: Expr) -> Expr:
    """With x = m * 2**e and m near 1, log m = 2 atanh((m - 1) / (m + 1)).

    It reads only the bits of x, so a processor that takes denormals for zero gives no infinity for them.
    """
    bits = k.let(bitcast(x, I32), "bits")
    tiny = k.let(bits < _LEAST_NORMAL, "tiny")
    normal = k.let(select(tiny, bitcast(convert(bits, F32), I32), bits), "normal")
    exponent = k.let((normal - 0x3F3504F3) >> 23, "exponent")  # the bits of sqrt(1/2)
    m = k.let(bitcast(normal - (exponent << 23), F32), "m")
    s = k.let((m - 1.0) / (m + 1.0), "s")
    e = k.let(convert(select(tiny, exponent - 149, exponent), F32), "e")
    series = s * _polynomial(k, s * s, [2 / n for n in (1, 3, 5, 7, 9)])
    finite = select(bits < _INFINITY, fma(e, _LN2_HIGH, fma(e, _LN2_LOW, series)), x)
    return select(bits > 0, finite, select(apply("eq", bits << 1, 0), const(-math.inf, x.type), math.nan))


def absolute(x: Expr) -> Expr:
    return bitcast(bitcast(x, I32) & ~_SIGN, F32)


def negated(x: Expr) -> Expr:
    return bitcast(bitcast(x, I32) ^ _SIGN, F32)


def _with_sign_of(magnitude: Expr, x: Expr) -> Expr:
    return bitcast(bitcast(magnitude, I32) | (bitcast(x, I32) & _SIGN), F32)


def round_even(k: Kernel, x: Expr) -> Expr:
    size = k.let(absolute(x), "size")
    return select(size < 2.0**23, _with_sign_of(k.let(fence(size + 2.0**23), "shifted") - 2.0**23, x), x)


def floor(k: Kernel, x: Expr) -> Expr:
    nearest = k.let(round_even(k, x), "nearest")
    return select(nearest > x, nearest - 1.0, nearest)


def ceil(k: Kernel, x: Expr) -> Expr:
    return negated(floor(k, k.let(negated(x))))


def trunc(k: Kernel, x: Expr) -> Expr:
    return _with_sign_of(floor(k, k.let(absolute(x))), x)
