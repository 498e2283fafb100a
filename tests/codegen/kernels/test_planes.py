"""Quantized sums of two bytes, at every pair, and the rescales and stores around them."""

from functools import cache

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import lower
from codegen.emit import c_printer
from midlevel_tosa.ir import I8, I32, U8
from tests.codegen.quantized import edgy, rescale
from tests.codegen.support import Case, as_machine

VECTORS = [("host", "c"), ("host", "plain"), ("host", "llvm"), ("cortex-m55", "plain")]


def quantized_sum(c, a, b, operator="add", dtype=I8, multipliers=None):
    """As TFLite computes it, with random scales and zero points."""
    first, last = multipliers or c.rng.integers(1 << 30, 1 << 31, 2)
    x, y = (c.b.sub(c.b.cast(v, I32), int(c.rng.integers(-128, 128)) + 128 * (v.dtype == U8)) for v in (a, b))
    x, y = (c.b.pointwise("logical_left_shift", v, bits) for v, bits in ((x, 20), (y, 19)))
    total = c.b.pointwise(operator, rescale(c, x, first, 32, I32, double_round=True), y)
    zero_point = int(c.rng.integers(-128, 128)) + 128 * (dtype == U8)
    return rescale(c, total, last, 50, dtype, double_round=True, output_zp=zero_point)


def every_pair(c, dtypes=(I8, I8)):
    grids = np.meshgrid(*[np.arange(256)] * 2)
    return [c.given(np.resize(grid.astype(dtype), 65539)) for grid, dtype in zip(grids, dtypes, strict=True)]


def uses_wide_products(graph):
    return "mul_low" in c_printer.source(lower(as_machine(graph), "m", targets.resolve("x86-64-v3")))


@cache
def sums():
    c = Case()
    signed, mixed = every_pair(c), every_pair(c, (U8, I8))
    results = [quantized_sum(c, *signed, operator) for operator in ("add", "sub", "add")]
    results += [quantized_sum(c, *mixed, dtype=U8), c.b.op("clamp", quantized_sum(c, *signed), min=-9, max=100)]
    results += [c.b.pointwise("bitwise_xor", c.b.cast(results[0], U8), 128)]
    results += [quantized_sum(c, *signed, multipliers=(1 << 30, 1 << 30))]  # ties, which round away from zero
    return c, results


@cache
def rescales():
    c, results = Case(), []
    x = c.given(np.concatenate([edgy(c, (60, 37), I32), c.array((200, 37), I32, -40000, 40000)]))
    for least, zero_point in ((1 << 30, 5), (1 << 30, -128), ((1 << 31) - 9, 100)):
        scale = c.array(37, I32, least), c.array(37, I8, 33, 40)
        result = rescale(c, x, *scale, I8, double_round=True, output_zp=zero_point)
        results += [result, c.b.pointwise("bitwise_xor", c.b.cast(result, U8), 128)]
    results += [c.b.op("clamp", rescale(c, x, *scale, I8, double_round=True), min=low, max=127) for low in (-7, 3)]
    return c, results


@pytest.mark.parametrize("back_end", VECTORS, ids="-".join)
@pytest.mark.parametrize("case", [sums, rescales])
def test_the_interpreters_bits(case, back_end):
    c, results = case()
    c.check(results, back_end)


def test_most_sums_need_no_wide_product():
    c = Case()
    a, b = c.input(64, I8), c.input(64, I8)
    assert sum(uses_wide_products(c.b.finish([quantized_sum(c, a, b)])) for _ in range(12)) <= 3
