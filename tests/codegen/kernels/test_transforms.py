"""The FFT and top-k kernels, against NumPy."""

import numpy as np
import pytest

from frontends.layers import fourier
from midlevel_tosa.passes import optimize
from tests.codegen.support import BACK_ENDS, Case, compiled


def run(case, results, back_end):
    return compiled(optimize(case.b.finish(results)), *back_end)(case.inputs)


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, 0, 1e-6 * np.abs(theirs).max())


@pytest.mark.parametrize("back_end", BACK_ENDS, ids="-".join)
def test_fft(back_end):
    case, lengths = Case(), [2, 4, 8, 32, 64, 128, 1024, 2048]
    results = [case.b.op("fft", case.input((3, n)), case.input((3, n))) for n in lengths]
    for ours, real, imaginary in zip(run(case, results, back_end), case.inputs[::2], case.inputs[1::2], strict=True):
        assert_close(ours[:, 0] + 1j * ours[:, 1], np.fft.fft(real + 1j * imaginary.astype(float)))


@pytest.mark.parametrize("back_end", [("host", "llvm"), ("cortex-m4", "plain")], ids="-".join)
@pytest.mark.parametrize("n", [1, 7, 12, 256])
def test_real_inverse_and_two_dimensional_transforms(n, back_end):
    case = Case()
    b, x, z = case.b, case.input((n, 32)), (case.input((n // 2 + 1, 3)), case.input((n // 2 + 1, 3)))
    results = [*fourier.rfft(b, x, 0), *fourier.rfft2d(b, x), *fourier.fft2d(b, (x, b.mul(x, x)), inverse=True)]
    *ours, signal = run(case, [*results, fourier.irfft(b, z, 0, n)], back_end)
    x, real, imaginary = (array.astype(float) for array in case.inputs)
    expected = np.fft.rfft(x, axis=0), np.fft.rfft2(x), np.fft.ifft2(x + 1j * x * x, norm="forward")
    for i, theirs in enumerate(expected):
        assert_close(ours[2 * i] + 1j * ours[2 * i + 1], theirs)
    assert_close(signal, np.fft.irfft(real + 1j * imaginary, n, 0, norm="forward"))


def test_fft_into_part_of_a_larger_result():
    case = Case()
    both = case.b.op("fft", case.input((2, 64)), case.input((2, 64)))
    (ours,) = run(case, [case.b.concat([both, case.input((2, 2, 3))], 2)], ("host", "llvm"))
    assert_close(ours[:, 0, :64] + 1j * ours[:, 1, :64], np.fft.fft(case.inputs[0] + 1j * case.inputs[1].astype(float)))
    np.testing.assert_array_equal(ours[..., 64:], case.inputs[2])


@pytest.mark.parametrize("back_end", [("host", "c"), ("host", "llvm"), ("cortex-m4", "plain")], ids="-".join)
def test_top_k_is_stable_and_puts_nan_above_all(back_end):
    case = Case()
    floats = case.rng.choice(np.float32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -1.5, -2]), (3, 37))
    integers = case.rng.choice([-(2**63), 2**63 - 1, 0, -1, 5], (3, 37))
    for array in (floats, integers, case.array((3, 37), "uint8")):
        case.given(array)
    choices = [(i, k, largest) for i in range(3) for k, largest in ((1, True), (6, False), (37, True), (37, False))]
    results = [case.b.op("top_k", case.b.graph.arguments[i], k=k, largest=largest) for i, k, largest in choices]
    for ours, (i, k, largest) in zip(run(case, results, back_end), choices, strict=True):
        keys = [[(1, 0) if np.isnan(x) else (0, x) for x in row] for row in case.inputs[i].tolist()]
        assert ours.tolist() == [sorted(range(37), key=row.__getitem__, reverse=largest)[:k] for row in keys]
    case.check(results, back_end)
