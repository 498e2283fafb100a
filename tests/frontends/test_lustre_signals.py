"""Lustre's built-in functions for signal processing, and --fix on programs."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import converter

FEATURES = Path(__file__).parents[2] / "models" / "spoken_digits" / "features.py"
SAMPLED = """node f(x, k: float^3; c: bool) returns (y: float^3 when c; n: int)
    let y = (x * k) when c; n = 0 fby n + 1; tel"""


@pytest.fixture
def load(tmp_path):
    def loaded(text, **options):
        (tmp_path / "f.lus").write_text(text)
        return converter.convert(tmp_path / "f.lus", **options).load()

    return loaded


def test_slice_clamps_its_start_and_correlate_strides(load):
    program = load("""node f(x: float^23; i: int; h: float^3^5) returns (a: float^4; b: float^19; c: float^3^10)
        let a = slice(x, i, 4); b = correlate(x, h[0..4, 0]); c = correlate(x, h, 2); tel""")
    rng = np.random.default_rng(0)
    x, h = rng.standard_normal(23, np.float32), rng.standard_normal((5, 3), np.float32)
    expected = np.stack([np.correlate(x, taps) for taps in h.T], 1)
    for start, first in ((-2, 0), (7, 7), (21, 19)):
        a, b, c = program.step(x, np.int32(start), h)
        np.testing.assert_array_equal(a, x[first : first + 4])
        np.testing.assert_allclose(b, expected[:, 0], atol=1e-5)
        np.testing.assert_allclose(c, expected[::2], atol=1e-5)


def test_atan2_in_every_quadrant_and_on_the_axes(load):
    values = np.float32([-1e30, -3, -1, -0.2, -1e-30, 0, 1e-30, 0.3, 1, 7, 1e30])
    y, x = (grid.ravel() for grid in np.meshgrid(values, values))
    (angle,) = load("node f(y, x: float^121) returns (a: float^121) let a = atan2(y, x); tel").step(y, x)
    np.testing.assert_allclose(angle, np.arctan2(y, x), rtol=1e-6, atol=1e-37)


def test_scatters_clamp_their_indices_and_take_repeats_in_order(load):
    program = load("""node f(x: float^3^5; i: int^7; u: float^3^7) returns (put, added: float^3^5; counts: int^5)
        let put = scatter(x, i, u); added = scatter_add(x, i, u); counts = scatter_add(0^5, i, 1^7); tel""")
    rng, indices = np.random.default_rng(0), np.int32([2, -1, 2, 9, 4, 1, 2])
    x, updates = (rng.standard_normal((rows, 3), np.float32) for rows in (5, 7))
    put, added = x.copy(), x.copy()
    for index, row in zip(indices.clip(0, 4), updates, strict=True):
        put[index] = row
        added[index] += row
    for got, expected in zip(program.step(x, indices, updates), [put, added, [1, 1, 3, 0, 2]], strict=True):
        np.testing.assert_array_equal(got, expected)


def test_windows_and_mel_matrices(load):
    program = load("""node f() returns (a, b, c: float^11; m: float^40^129)
        let (a, b, c) = (hann(11), hamming(11), blackman(11)); m = mel_matrix(40, 256, 8000, 60.0, 3800); tel""")
    windows = [window(12)[:-1] for window in (np.hanning, np.hamming, np.blackman)]
    for got, expected in zip(program.step(), [*windows, runpy.run_path(str(FEATURES))["mel_filters"]()], strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("atan2(x, 1)", "atan2 cannot take int"),
        ("scatter(x, [0, 1], x)", "one element or row for each index"),
        ("scatter_add(x, x, x)", "scatter_add cannot take float"),
        ("hann(0)", "length is 0"),
        ("mel_matrix(4, 16, 8000, 0, 5000)", "no band between"),
        ("mel_matrix(4, 16, x[0], 0, 100)", "known at compile time"),
    ],
)
def test_misuse_is_refused(load, call, problem):
    with pytest.raises(converter.Refusal, match=problem):
        load(f"node f(x: float^4) returns (y: float^4) let y = {call}; tel")


@pytest.mark.parametrize("present", [True, False])
def test_fixed_inputs_leave_the_interface(load, present):
    program = load(SAMPLED, fix={"k": [1, 2, 3], "c": present})
    assert [port.port.name for port in (*program.inputs, *program.outputs)] == ["x", "y", "n"]
    for tick in range(2):
        y, n = program.step(np.float32([4, 5, 6]))
        assert (y if y is None else y.tolist(), n) == ([4, 10, 18] if present else None, tick)


@pytest.mark.parametrize(("fix", "problem"), [({"kk": 1}, "Did you mean 'k'"), ({"c": 2}, "holds bool")])
def test_a_wrong_fix_is_refused(load, fix, problem):
    with pytest.raises(converter.Refusal, match=problem):
        load(SAMPLED, fix=fix)
