import pytest

from codegen import targets
from codegen.drivers.step import lower
from midlevel_tosa.ir import BOOL, F32, I8, I16, I32, I64, U8
from midlevel_tosa.ops.contraction import accumulator
from tests.codegen.support import Case, as_machine

TYPES = [(F32, F32, {}), (I8, I8, {"input_zp": -9}), (U8, U8, {"input_zp": 131, "weight_zp": 119}), (I16, I8, {})]
types = pytest.mark.parametrize(("dtype", "stored", "zero_points"), TYPES, ids=[str(row[0]) for row in TYPES])


def bias(c, dtype, count):
    return c.const(count) if dtype == F32 else c.const(count, accumulator(dtype), -5000, 5000)


@types
def test_dense_and_matmul(back_end, dtype, stored, zero_points):
    c, results = Case(), []
    for rows, inputs, outputs in [((1,), 37, 1), ((), 5, 3), ((1,), 67, 211), ((2, 7), 19, 45), ((3,), 1, 17)]:
        x, weights = c.input((*rows, inputs), dtype), c.const((outputs, inputs), stored)
        results.append(c.b.op("linear", x, weights, bias(c, dtype, outputs), **zero_points))
    pieces = c.b.concat([c.input((3, 5), dtype), c.b.transpose(c.input((9, 3), dtype), (1, 0))], 1)
    results.append(c.b.op("linear", pieces, c.input((11, 14), stored), bias(c, dtype, 11), **zero_points))
    for right in (c.input, c.const):
        results.append(c.b.op("matmul", c.input((3, 5, 7), dtype), right((3, 7, 19), stored), **zero_points))
    c.check(results, back_end)


@types
def test_convolutions_and_pools(back_end, dtype, stored, zero_points):
    c, results = Case(), []
    x = c.input((2, 7, 9, 6), dtype)
    geometries = [{}, {"pad": (1, 2, 2, 0), "stride": (2, 1)}, {"pad": (0, 3, 1, 3), "dilation": (2, 3)}]
    for attrs in geometries:
        results.append(c.b.op("conv2d", x, c.const((19, 3, 2, 6), stored), bias(c, dtype, 19), **attrs | zero_points))
        results.append(
            c.b.op("depthwise_conv2d", x, c.const((3, 2, 6, 1), stored), bias(c, dtype, 6), **attrs | zero_points)
        )
    results += [c.b.op(name, x, kernel=(3, 4), **geometries[1]) for name in ("max_pool2d", "avg_pool2d")]
    results.append(c.b.op("conv2d", x, c.const((9, 1, 3, 2), stored), bias(c, dtype, 9), groups=3, **zero_points))
    results.append(c.b.op("depthwise_conv2d", x, c.const((2, 2, 6, 7), stored), bias(c, dtype, 42), **zero_points))
    for attrs in ({"stride": (2, 3), "out_pad": (-1, 1, -4, 0)}, {"stride": (4, 1), "out_pad": (2, -1, 0, -1)}):
        results.append(
            c.b.op("transpose_conv2d", x, c.const((3, 3, 5, 6), stored), bias(c, dtype, 3), **attrs | zero_points)
        )
    c.check(results, back_end)


def test_float_layers_with_integer_weights(back_end):
    c = Case()
    dense = c.b.op("linear", c.input((2, 21)), c.const((19, 21), I8), c.const(19), weight_zp=3)
    c.check([dense, c.b.op("depthwise_conv2d", c.input((1, 4, 3, 5)), c.const((2, 2, 5, 1), I8), c.const(5))], back_end)


def test_reductions(back_end):
    c = Case()
    x, n, flags = c.input((3, 5, 21)), c.input((5, 3, 19), I8), c.input((3, 2, 5), BOOL)
    floats = ("reduce_sum", "reduce_max", "reduce_mean", "softmax", "argmax")
    results = [c.b.op(name, x, axis=axis) for name in floats for axis in (0, 2)]
    results += [c.b.op(name, n, axis=axis) for name in ("reduce_min", "reduce_product", "argmax") for axis in (1, 2)]
    results += [c.b.op(name, flags, axis=1) for name in ("reduce_all", "reduce_any")]
    results += [c.b.op("reduce_sum", c.input(shape, low=0), axis=0) for shape in (100_003, (70_001, 3))]
    c.check([*results, c.b.op("reduce_max", c.input((4, 9), I64), axis=1)], back_end)


def test_indices_are_clamped(back_end):
    c = Case()
    x, indices, start = c.input((3, 5, 19)), c.input((3, 4), I32, -3, 22), c.input((), I64, 2, 9)
    results = [c.b.op("take", x, at, axis=axis) for axis in range(3) for at in (indices, start)]
    results += [c.b.op("gather", x, indices), c.b.op("scatter", x, indices, c.input((3, 4, 19)))]
    results += [c.b.op("dynamic_slice", x, start, axis=axis, size=2) for axis in (0, 2)]
    results += [c.b.op("dynamic_update", x, c.input((3, 2, 19)), start, axis=1)]
    c.check([*results, c.b.op("take", c.const(7, I8), start, axis=0)], back_end)


@pytest.mark.parametrize("back_end", [("host", "c"), ("host", "llvm"), ("aarch64", "plain")], ids="-".join)
def test_winograd_on_sizes_that_are_no_multiple_of_its_tiles(back_end):
    c, results = Case(), []
    for shape, outputs, pad in [((2, 11, 14, 35), 37, 1), ((1, 5, 30, 40), 33, 0), ((1, 13, 13, 150), 130, 1)]:
        x, weights = c.input(shape), c.const((outputs, 3, 3, shape[3]))
        y = c.b.op("conv2d", x, weights, c.const(outputs), pad=(pad,) * 4)
        results.append(c.b.pointwise("maximum", c.b.add(y, c.input(y.shape)), 0))
    program = lower(as_machine(c.b.finish(results)), "m", targets.resolve("aarch64"))
    assert sum(any(var.name == "patches" for var in kernel.parameters) for kernel in program.kernels) == 3
    c.check(results, back_end)


def test_weights_too_large_for_the_cache_go_in_slabs():
    c = Case()
    c.check([c.b.op("linear", c.input((29, 701)), c.const((211, 701)), c.const(211))], ("host", "llvm"))
