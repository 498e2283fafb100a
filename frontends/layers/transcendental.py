"""Hyperbolic, inverse trigonometric and other functions that keep their accuracy near zero by a series."""

import math
from collections.abc import Sequence

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import Value

# Above this, x * x + 1 and x * x - 1 both round to x * x, which may overflow.
_LARGE = 1e4
_SINH = [1 / math.factorial(n) for n in (1, 3, 5, 7)]


def _if_below(b: Builder, x: Value, limit: float, below: Value, otherwise: Value) -> Value:
    return b.op("select", b.pointwise("greater", limit, x), below, otherwise)


def _with_sign(b: Builder, x: Value, magnitude: Value) -> Value:
    return _if_below(b, x, 0, b.op("negate", magnitude), magnitude)


def _odd_series(b: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    square, total = b.mul(x, x), b.const(coefficients[-1], x.dtype)
    for coefficient in coefficients[-2::-1]:
        total = b.add(b.mul(total, square), coefficient)
    return b.mul(total, x)


def log1p(b: Builder, x: Value) -> Value:
    series = _odd_series(b, b.op("div", x, b.add(x, 2)), [2 / n for n in (1, 3, 5, 7, 9)])
    return _if_below(b, b.op("abs", x), 0.4, series, b.op("log", b.add(x, 1)))


def expm1(b: Builder, x: Value) -> Value:
    half = _odd_series(b, b.mul(x, 0.5), _SINH)
    return _if_below(b, b.op("abs", x), 1, b.mul(b.mul(half, 2), b.op("exp", b.mul(x, 0.5))), b.sub(b.op("exp", x), 1))


def _half_exp(b: Builder, x: Value) -> Value:
    """As a square, it is finite wherever the result is."""
    root = b.op("exp", b.mul(x, 0.5))
    return b.mul(b.mul(root, 0.5), root)


def cosh(b: Builder, x: Value) -> Value:
    half = _half_exp(b, b.op("abs", x))
    return b.add(half, b.pointwise("div", 0.25, half))


def sinh(b: Builder, x: Value) -> Value:
    size = b.op("abs", x)
    half, series = _half_exp(b, size), _odd_series(b, x, _SINH)
    return _if_below(b, size, 0.5, series, _with_sign(b, x, b.sub(half, b.pointwise("div", 0.25, half))))


def asinh(b: Builder, x: Value) -> Value:
    size, square = b.op("abs", x), b.mul(x, x)
    moderate = log1p(b, b.add(size, b.op("div", square, b.add(b.op("sqrt", b.add(square, 1)), 1))))
    return _with_sign(b, x, _if_below(b, size, _LARGE, moderate, b.add(b.op("log", size), math.log(2))))


def acosh(b: Builder, x: Value) -> Value:
    above = b.sub(x, 1)
    moderate = log1p(b, b.add(above, b.mul(b.op("sqrt", above), b.op("sqrt", b.add(x, 1)))))
    return _if_below(b, x, _LARGE, moderate, b.add(b.op("log", x), math.log(2)))


def atanh(b: Builder, x: Value) -> Value:
    size = b.op("abs", x)
    ratio = b.op("div", b.mul(size, 2), b.sub(1, size))
    ratio = _if_below(b, ratio, 0, b.broadcast(b.const(math.nan, x.dtype), x.shape), ratio)
    return _with_sign(b, x, b.mul(log1p(b, ratio), 0.5))


def atan(b: Builder, x: Value) -> Value:
    """The angle is measured from the nearest multiple of 45 degrees, where the series converges quickly."""
    size, low, high = b.op("abs", x), math.tan(math.pi / 8), math.tan(3 * math.pi / 8)
    turned = _if_below(b, size, high, b.op("div", b.sub(size, 1), b.add(size, 1)), b.pointwise("div", -1, size))
    angle = _odd_series(b, _if_below(b, size, low, size, turned), [(-1) ** n / (2 * n + 1) for n in range(8)])
    far = _if_below(b, size, high, b.add(angle, math.pi / 4), b.add(angle, math.pi / 2))
    return _with_sign(b, x, _if_below(b, size, low, angle, far))


def atan2(b: Builder, y: Value, x: Value) -> Value:
    """The angle of the point (x, y), from -pi to pi. The origin has 0, and a zero's sign is ignored."""
    height, width = b.op("abs", y), b.op("abs", x)
    ratio = b.pointwise("select", b.pointwise("equal", height, 0), height, b.pointwise("div", height, width))
    angle = atan(b, ratio)
    angle = b.pointwise("select", b.pointwise("greater", 0, x), b.sub(math.pi, angle), angle)
    return b.pointwise("select", b.pointwise("greater", 0, y), b.op("negate", angle), angle)


def asin(b: Builder, x: Value) -> Value:
    return atan(b, b.op("div", x, b.op("sqrt", b.mul(b.sub(1, x), b.add(x, 1)))))


def acos(b: Builder, x: Value) -> Value:
    return b.mul(atan(b, b.op("sqrt", b.op("div", b.sub(1, x), b.add(x, 1)))), 2)
