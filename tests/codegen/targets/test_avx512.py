"""The machine code for AVX-512 and VNNI, on an emulated processor, since the tests' machine may have neither."""

from functools import cache

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import lower
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import I8, I16, I32, U8
from midlevel_tosa.passes import optimize
from tests.codegen import bochs
from tests.codegen.kernels.test_planes import quantized_sum
from tests.codegen.quantized import as_int32, edgy, layer, rescale
from tests.codegen.support import Case, as_machine


@cache
def case():
    """37 channels are two whole vectors and a masked half, and 19 are one and a masked quarter."""
    c = Case()
    image, window = c.input((1, 2, 5, 19), I8), {"pad": (1, 1, 0, 1), "input_zp": -7}

    def requantized(total, zero_point):
        scale = c.array(total.shape[-1], I32, 1 << 30), c.array(total.shape[-1], I8, 39, 40)
        return rescale(c, total, *scale, I8, double_round=True, output_zp=zero_point)

    full = c.b.op("conv2d", image, c.const((37, 3, 2, 19), I8), c.const(37, I32, -5000, 5000), **window)
    depthwise = c.b.op("depthwise_conv2d", image, c.const((3, 2, 19, 1), I8), c.const(19, I32, -5000, 5000), **window)
    residual = quantized_sum(c, requantized(full, 5), c.input(full.shape, I8))
    # These two share each input among their taps.
    wide, window = c.input((1, 2, 19, 8), I8), {"pad": (1, 0, 1, 2), "input_zp": 3}
    shared = [c.b.op("conv2d", wide, c.const((n, 2, 3, 8), I8), c.const(n, I32, -99, 99), **window) for n in (13, 32)]
    short = c.given(edgy(c, (2, 21), I16))
    dense = c.b.op("linear", c.input((3, 21)), c.const((37, 21), low=-0.5, high=0.5), c.const(37))
    results = [c.b.pointwise("bitwise_xor", c.b.cast(residual, U8), 128), requantized(depthwise, -128)]
    results += [as_int32(c, layer(c, "linear", short, (19, 21), 19)), c.b.op("table", short, table=edgy(c, 513, I16))]
    results += [c.b.op("tanh", dense), c.b.op("sigmoid", dense), c.b.op("sqrt", c.input(45, low=0))]
    return c.b.finish(results + shared), c.inputs


@pytest.mark.parametrize("compiler", ["gcc", "llvm"])
@pytest.mark.parametrize("target", bochs.CPUS)
def test_the_interpreters_results(tmp_path, target, compiler):
    graph, inputs = case()
    program = lower(as_machine(optimize(graph)), "m", targets.resolve(target))
    for ours, theirs in zip(bochs.execute(tmp_path, program, inputs, compiler), run(graph, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, 0, 5e-6 * np.abs(theirs).max() if theirs.dtype.kind == "f" else 0)
