"""The fixed-point FFT. tests/frontends/test_micro_frontend.py holds its roundings to TensorFlow's."""

import numpy as np
import pytest

from midlevel_tosa.interpreter import run
from tests.codegen.support import Case

BACK_ENDS = [("host", "llvm"), ("host", "plain"), ("generic", "llvm"), ("cortex-m4", "plain"), ("cortex-m55", "plain")]


@pytest.mark.parametrize("n", [4, 8, 16, 256, 512])
def test_it_is_the_transform_over_its_length(n):
    case = Case()
    x = case.input((3, n), "int16", -3000, 3000)
    (ours,) = run(case.b.finish([case.b.op("fixed_rfft", x, case.given(np.array(3, np.int32)))]), case.inputs)
    # Each pass rounds by up to a half, several times.
    np.testing.assert_allclose(ours[:, 0] + 1j * ours[:, 1], np.fft.rfft(case.inputs[0] * 8.0) / n, 0, 5)


@pytest.mark.parametrize("back_end", BACK_ENDS, ids="-".join)
def test_the_kernels_wrap_and_round_as_the_operator_does(back_end):
    case = Case()
    b, results = case.b, []
    for n, shift in ((4, 0), (8, 17), (16, 0), (128, 0), (256, 5)):
        extremes = case.rng.choice([-32768, 32767], (6, n))
        x = case.given(np.concatenate([extremes, np.full((1, n), -32768), case.array((2, n), "int16")]).astype("int16"))
        results.append(b.op("fixed_rfft", x, case.given(np.array(shift, np.int32))))
    strided = b.op("fixed_rfft", b.transpose(case.input((32, 3), "int16"), [1, 0]), b.const(0, np.dtype("int32")))
    case.check([*results, b.concat([strided, case.input((3, 2, 3), "int16")], 2)], back_end)
