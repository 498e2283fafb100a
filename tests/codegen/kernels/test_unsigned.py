"""Unsigned integers that are wider than a byte, with and without their top bit."""

import numpy as np
import pytest

from midlevel_tosa.ir import BOOL, F32, I8, I64, U16, U32, U64
from tests.codegen.support import BACK_ENDS, Case

BINARY = ["add", "mul", "intdiv", "rem", "maximum", "greater", "logical_left_shift", "logical_right_shift"]


@pytest.mark.parametrize("back_end", BACK_ENDS, ids=" ".join)
def test_unsigned(back_end):
    case, results = Case(), []
    for dtype in (U16, U32, U64):
        b, top = case.b, int(np.iinfo(dtype).max)
        x = case.input((3, 19), dtype)
        y = case.given(case.array((3, 19), dtype) >> case.array((3, 19), dtype, 0, 8 * dtype.itemsize - 1))
        results += [b.op(name, x, y) for name in BINARY]
        results += [b.cast(x, other) for other in (BOOL, I8, I64, U16, U32, U64, F32) if other != dtype]
        results += [b.op(name, x, axis=1) for name in ("reduce_min", "reduce_sum", "argmax")]
        results += [b.sub(x, top - 2), b.sub(x, case.const((3, 19), dtype)), b.transpose(x, (1, 0))]
        results += [b.op("pad", x, padding=[(0, 1), (2, 0)], value=top - 1), b.op("clamp", x, min=9, max=top // 4 * 3)]
        results.append(b.cast(case.input((19,), F32, -0.3 * top, 1.3 * top), dtype))
    case.check(results, back_end)
