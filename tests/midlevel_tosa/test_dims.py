"""Symbolic lengths, against plain integers."""

import math
import operator
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midlevel_tosa import dims
from midlevel_tosa.dims import Length, T
from midlevel_tosa.errors import Refusal

seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
steps = st.one_of(
    st.tuples(st.sampled_from([operator.add, operator.sub, operator.mul]), st.integers(-7, 7)),
    st.tuples(st.sampled_from([operator.floordiv, operator.mod]), st.sampled_from([-3, -2, 1, 2, 3, 4])),
)
formulas = st.lists(steps, max_size=4)


def compute(formula, value):
    for function, number in formula:
        value = function(value, number)
    return value


@seeded
@given(formulas, formulas, st.sampled_from([operator.add, operator.sub]))
def test_arithmetic_is_that_of_integers(first, second, join):
    symbolic = join(compute(first, T), compute(second, T))
    for frames in (*range(60), 10**6 + 1):
        assert dims.at(symbolic, frames) == join(compute(first, frames), compute(second, frames))


@seeded
@given(formulas, formulas, st.sampled_from([operator.lt, operator.le, operator.gt, operator.ge, operator.eq]))
def test_a_decided_comparison_holds_for_every_stream(first, second, compare):
    sides = compute(first, T), compute(second, T)
    growing = [side for side in sides if isinstance(side, Length) and side.growth > 0]
    streams = [n for n in (*range(1, 200), 10**5) if all(side.at(n) > 0 for side in growing)]
    try:
        outcome = dims.decide(compare, *sides)
    except Refusal:
        return
    assert {compare(compute(first, n), compute(second, n)) for n in streams} <= {outcome}


@pytest.mark.parametrize("divisor", [-3, 2, 4])
@pytest.mark.parametrize("dividend", [T, -T, 1 - T, T % 7 - 5, -7, 7])
def test_truncation_goes_towards_zero(dividend, divisor):
    for frames in range(1, 30):
        expected = math.trunc(Fraction(dims.at(dividend, frames), divisor))
        assert dims.at(dims.truncated(dividend, divisor), frames) == expected


@pytest.mark.parametrize("length", [T, (T - 3) // 2 + 1, T // 3 * 2, T * 2 - 5])
def test_frames_for_is_the_first_length_that_suffices(length):
    for count in range(1, 12):
        assert length.frames_for(count) == next(n for n in range(-20, 99) if length.at(n) >= count)


def test_equal_functions_are_equal():
    assert (T // 2 // 3, T // 2 + (T + 1) // 2, T * 4 // T, T + 3 - T) == (T // 6, T, 4, 3)


def test_comparisons_that_hold_for_every_stream_are_decided():
    assert T > 0 and T + 1 > T and T // 2 <= T and T < 2**31 - 1


@pytest.mark.parametrize("attempt", [lambda: T * T, lambda: 5 // T, lambda: T > 9, lambda: T * 0.5, lambda: T % 2 > 0])
def test_what_depends_on_the_stream_is_refused(attempt):
    with pytest.raises(Refusal, match="--input-shape"):
        attempt()
