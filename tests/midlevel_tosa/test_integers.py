"""`rescale` and `table`, against Python's unbounded integers."""

import math
from fractions import Fraction

import numpy as np
import pytest

from midlevel_tosa.builder import Builder
from midlevel_tosa.ir import I8, I16, I32, I64, U8

HALF = Fraction(1, 2)


def rescale(values, source, multiplier, shift, **attrs):
    b = Builder()
    operands = b.const(values, source), b.const([multiplier], I32), b.const([shift], I8)
    return b.op("rescale", *operands, **attrs).constant.tolist()


def samples(bits):
    top = 1 << (bits - 1)
    spread = np.random.default_rng(bits).integers(-top, top, 200) >> np.arange(200) % bits
    return [-top, top - 1, *range(-40, 40), *spread.tolist()]


@pytest.mark.parametrize("dtype", [I8, U8, I16, I32])
@pytest.mark.parametrize(
    ("source", "bits", "multiplier", "shift"),
    [(I8, 8, 1 << 30, 31), (I32, 32, 2**31 - 1, 62), (I32, 32, 1518500250, 37), (I32, 32, 3, 1), (I64, 48, 32767, 30)],
)
def test_rescale_rounds_halves_up_and_saturates(source, bits, multiplier, shift, dtype):
    values, limits = samples(bits), np.iinfo(dtype)
    exact = [math.floor(Fraction((value - 3) * multiplier, 2**shift) + HALF) + 5 for value in values]
    expected = [min(max(value, limits.min), limits.max) for value in exact]
    assert rescale(values, source, multiplier, shift, dtype=dtype, input_zp=3, output_zp=5) == expected


@pytest.mark.parametrize("shift", [31, 32, 33, 40])
@pytest.mark.parametrize("multiplier", [1 << 30, 1518500250, 2**31 - 1])
def test_double_rounding_rounds_up_and_then_away_from_zero(multiplier, shift):
    def twice(value):
        high = Fraction(math.floor(Fraction(value * multiplier, 2**31) + HALF), 2 ** (shift - 31))
        return math.floor(abs(high) + HALF) * (1 if high > 0 else -1)

    values = samples(32)
    assert rescale(values, I32, multiplier, shift, dtype=I32, double_round=True) == list(map(twice, values))


def test_an_int8_table_starts_at_the_lowest_input():
    b, table = Builder(), np.random.default_rng(0).integers(-128, 128, 256).astype(I8)
    assert b.op("table", b.const(range(-128, 128), I8), table=table).constant.tolist() == table.tolist()


def test_an_int16_table_interpolates():
    b, table, values = Builder(), np.random.default_rng(0).integers(-32768, 32768, 513).tolist(), samples(16)
    places = [Fraction(value + 32768, 128) for value in values]
    expected = [128 * (table[int(p)] * (1 - p % 1) + table[int(p) + 1] * (p % 1)) for p in places]
    assert b.op("table", b.const(values, I16), table=np.array(table, I16)).constant.tolist() == expected
