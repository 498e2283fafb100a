"""Convolutions along a few positions, which skip their padding, and the FFT's first pass on wide vectors."""

import pytest

from codegen import targets
from codegen.planning.legalize import legalize
from codegen.policy import Policy
from midlevel_tosa.cost import op_macs
from tests.codegen.support import Case, as_machine


@pytest.mark.parametrize(
    ("axis", "length", "kernel", "stride", "dilation", "pad", "rows"),
    [
        (1, 4, 3, 1, 1, (1, 1), 10),
        (2, 4, 3, 2, 1, (1, 1), 5),
        (2, 7, 3, 1, 3, (6, 0), 12),
        (1, 5, 5, 1, 1, (2, 2), 19),
        (1, 21, 3, 1, 1, (1, 1), 63),  # too little to skip
    ],
)
def test_taps_on_padding_are_skipped(axis, length, kernel, stride, dilation, pad, rows):
    case, target = Case(length), targets.resolve("generic")

    def along(value, other):
        return (*value, *other) if axis == 1 else (*other, *value)

    x, weights = case.input((2, *along([length], [1]), 131)), case.const((13, *along([kernel], [1]), 131))
    attrs = {"stride": along([stride], [1]), "dilation": along([dilation], [1]), "pad": along(pad, (0, 0))}
    y = case.b.op("abs", case.b.op("conv2d", x, weights, case.const(13), **attrs))
    step = legalize(as_machine(case.b.finish([y])), target, Policy()).step
    assert sum(op_macs(op) for op in step.ops if op.name in ("linear", "conv2d")) == 2 * rows * 13 * 131
    case.check([y], ("host", "llvm"))


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
def test_fft_of_alternating_parts(target):
    case = Case()
    x = case.input((3, 128, 2))
    paired = case.b.op("fft", case.b.index(x, 2, 0), case.b.index(x, 2, 1))
    case.check([paired, case.b.op("fft", case.input((2, 64)), case.input((2, 64)))], (target, "plain"))
