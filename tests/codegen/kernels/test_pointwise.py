import numpy as np

from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, U8
from tests.codegen.support import Case

SPECIAL = np.float32([0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-30, 1e30, -1e30, np.inf, -np.inf, np.nan, 2**23 + 1])


def test_float_functions_keep_their_relative_precision(back_end):
    c = Case()
    sweep = np.geomspace(1e-8, 86, 1500)
    x = c.given(np.float32([*sweep, *-sweep, *np.linspace(-10, 10, 2001), *SPECIAL]))
    names = "tanh erf exp log round floor ceil trunc sqrt rsqrt reciprocal abs negate sin cos"
    c.check([c.b.op(name, x) for name in names.split()], back_end, relative=1e-6)
    # Far out, rounding x * log2(e) alone costs |x| * 6e-8.
    c.check([c.b.op("sigmoid", x)], back_end, relative=86 * 6e-8)


def test_float_pairs_and_nan(back_end):
    c = Case()
    a, b = (c.given(array.ravel()) for array in np.meshgrid(SPECIAL, SPECIAL))
    names = "add sub mul div maximum minimum pow rem equal greater greater_equal"
    results = [c.b.op(name, a, b) for name in names.split()]
    results += [c.b.op("clamp", a, min=0.0, max=high) for high in (2.0, np.inf)]
    results += [c.b.pointwise("maximum", *pair) for pair in ((a, 0.25), (0.25, a))]
    c.check([*results, c.b.op("select", results[9], a, b)], back_end, relative=1e-6)


def test_integers_wrap_and_never_trap(back_end):
    c, results = Case(), []
    binary = "add sub mul maximum intdiv rem bitwise_xor logical_left_shift logical_right_shift greater"
    for dtype in (I8, U8, I32, I64):
        limits = np.iinfo(dtype)
        edges = np.array([limits.min, limits.max, 0, 1, 2, 7, 100, -1]).astype(dtype)
        a, b = (c.given(array.ravel()[1:]) for array in np.meshgrid(edges, edges))
        results += [c.b.op(name, a, b) for name in binary.split()]
        results += [c.b.op(name, a) for name in ("negate", "abs", "bitwise_not")]
        results += [c.b.op("arithmetic_right_shift", a, b, round=True)]
        results += [c.b.op("clz", a), c.b.op("mul", a, b, shift=31)] if dtype == I32 else []
    c.check(results, back_end)


def test_casts_and_logic(back_end):
    c = Case()
    sources = [c.given(np.concatenate([SPECIAL, c.array(9, low=-300, high=300)]))]
    sources += [c.input(21, dtype) for dtype in (BOOL, U8, I32, I64)]
    p, q = c.input((3, 7), BOOL), c.input((3, 1), BOOL)
    results = [c.b.cast(x, dtype) for x in sources for dtype in (F32, BOOL, I8, I16, I32, I64) if x.dtype != dtype]
    results += [c.b.op(name, p, q) for name in ("logical_and", "logical_or", "logical_xor", "equal")]
    c.check([*results, c.b.op("logical_not", p)], back_end)


def test_rescale_and_tables_are_exact(back_end):
    c, results = Case(), []
    ties = np.arange(-209, 209, dtype=np.int32).reshape(-1, 19) * 8
    sources = [c.given(ties), c.input((9, 19), I32, -(1 << 17), 1 << 17), c.input((9, 19), I8)]
    for x in sources:
        for multiplier, shift in [
            (c.b.const([[1 << 30]], I32), c.b.const([[34]], I8)),
            (c.const((1, 19), I32, 1 << 30), c.const((1, 19), I8, 27, 42)),
            (c.const((1, 19), I32, 1 << 30), c.const((1, 19), I8, 33, 42)),
        ]:
            for double, dtype in ((True, I8), (False, I16), (True, I32)):
                zero_points = {"input_zp": -7 * (x.dtype == I8), "output_zp": 5 * (dtype == I8)}
                results.append(c.b.op("rescale", x, multiplier, shift, dtype=dtype, double_round=double, **zero_points))
    wide = c.input((5, 19), I64, -(1 << 40), 1 << 40)
    results.append(c.b.op("rescale", wide, c.const((1, 19), I32, 1, 32767), c.const((1, 19), I8, 36, 45), dtype=I16))
    results += [c.b.op("table", c.input(301, dtype), table=c.array(n, dtype)) for dtype, n in ((I8, 256), (I16, 513))]
    c.check(results, back_end)
