"""Random int8 layers on Cortex-M4: the assembly, its C and LLVM's code, against the interpreter."""

import os
import re
from dataclasses import replace

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import lower
from codegen.emit import c_printer
from codegen.kernels.dsp.requantization import _first_multiple
from codegen.policy import Policy
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import I8, I16, I32
from tests.codegen.programs import build, execute, shell
from tests.codegen.quantized import edgy, layer, rescale
from tests.codegen.support import Case, as_machine

M4 = targets.resolve("cortex-m4")
SEEDS = range(int(os.environ.get("FIRST_LAYERS", "0")), int(os.environ.get("RANDOM_LAYERS", "3")))


def pick(c, *options):
    return options[c.rng.integers(len(options))]


def image(c, height, width, channels):
    """In a buffer of the arena, where the result may overwrite it; or as a port, channels first, or in a ring."""
    kind, batch = pick(c, "arena", "arena", "port", "planes", "ring"), pick(c, 1, 1, 2)
    if kind == "planes":
        return c.b.transpose(c.input((batch, channels, height, width), I8), (0, 2, 3, 1))
    x = c.given(pick(c, c.array, lambda *args: edgy(c, *args))((batch, height, width, channels), I8))
    if kind == "ring":
        axis = pick(c, 1, 1, 2)
        return c.b.op(
            "cyclic_slice", x, c.given(np.int32(c.rng.integers(x.shape[axis]))), axis=axis, size=x.shape[axis]
        )
    return c.b.op("bitwise_not", x) if kind == "arena" else x


def finished(c, name, x, shape, channels, **attrs):
    """With scales that keep most results off the limits."""
    weights = c.array(shape, I8, pick(c, -127, -127, -128))
    spread = 74 * 74 * (weights.size / channels) ** 0.5
    bias = c.array(channels, I32, -int(spread), int(spread))
    bias[0] = pick(c, bias[0], bias[0], 1 << 30)
    attrs |= {"input_zp": pick(c, -128, -7, 31), "weight_zp": pick(c, 0, 0, 0, 0, 3)}
    total = c.b.op(name, x, c.b.const(weights), c.b.const(bias), **attrs)
    if (ending := pick(c, "sums", "relu", "relu", "relu", "linear", "clamp", "residual", "both")) == "sums":
        return [total]
    scales = 50 / spread * np.exp2(c.rng.uniform(-pick(c, 1, 1, 8), 1, pick(c, channels, channels, 1)))
    fractions, exponents = np.frexp(scales)
    zero_point, scale = -128 if ending == "relu" else -9, (np.int32(fractions * 2**31), 31 - exponents)
    y = rescale(c, total, *scale, I8, double_round=pick(c, True, False), output_zp=zero_point)
    if ending == "clamp":
        y = c.b.op("clamp", y, min=pick(c, -128, -9, -40), max=pick(c, 127, 66))
    if ending in ("residual", "both"):
        return [c.b.op("bitwise_xor", y, c.input(y.shape, I8)), *[y] * (ending == "both")]
    return [c.b.op("reduce_max", y, axis=0) if y.shape[0] > 1 else c.b.op("reverse", y, axis=1)]


def sliding(c, kernel):
    strides, dilations = (pick(c, 1, 1, 2, 3), pick(c, 1, 1, 2, 3)), (pick(c, 1, 1, 2), pick(c, 1, 1, 1, 2))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    pad = tuple(int(c.rng.integers(span + pick(c, 0, 0, 1))) for span in spans for _ in range(2))
    sizes = spans[0] + pick(c, 0, 1, 4), spans[1] + pick(c, 0, 2, 7, 30)
    return sizes, {"stride": strides, "dilation": dilations, "pad": pad}


def dense(c):
    rows, channels = pick(c, 1, 1, 2, 7, 33), pick(c, 1, 3, 6, 13, 20)
    parts = [c.input((rows, pick(c, 1, 4, 7, 38, 301)), I8) for _ in range(pick(c, 1, 1, 2))]
    x = c.b.concat(parts, 1)
    return finished(c, "linear", x, (channels, x.shape[1]), channels)


def convolution(c):
    kernel, inputs, channels = pick(c, (1, 1), (3, 3), (2, 5), (4, 1)), pick(c, 1, 3, 8, 14), pick(c, 2, 5, 8, 11)
    sizes, attrs = sliding(c, kernel)
    return finished(c, "conv2d", image(c, *sizes, inputs), (channels, *kernel, inputs), channels, **attrs)


def depthwise(c):
    kernel, channels = pick(c, (3, 3), (3, 3), (5, 5), (1, 4), (2, 3), (7, 1)), pick(c, 2, 5, 8, 150)
    sizes, attrs = sliding(c, kernel)
    sizes = sizes if channels < 100 else (sizes[0], min(sizes[1], 12))
    return finished(c, "depthwise_conv2d", image(c, *sizes, channels), (*kernel, channels, 1), channels, **attrs)


def of_int16(c):
    """With more sums than wait for the chain at once."""
    kernel, inputs, channels = pick(c, (1, 1), (1, 5), (3, 2)), pick(c, 1, 3, 6), pick(c, 14, 75, 150)
    sizes, attrs = sliding(c, kernel)
    x = c.given(edgy(c, (1, min(sizes[0], 6), min(sizes[1], 12), inputs), I16))
    total = layer(c, "conv2d", x, (channels, *kernel, inputs), channels, input_zp=pick(c, 0, -300), **attrs)
    return [rescale(c, total, c.array(channels, I32, 1 << 14, 32767), 23, I16)]


def over_time(c):
    kernel, channels = pick(c, (3, 1), (10, 1), (1, 7), (31, 1), (2, 2), (1, 1)), pick(c, 4, 7, 12, 200)
    attrs = {"dilation": (pick(c, 1, 2), 1), "pad": pick(c, (0, 0, 0, 0), (0, 0, 0, 0), (2, 0, 0, 1))}
    x = image(c, 2 * kernel[0] + pick(c, 0, 3), kernel[1] + pick(c, 0, 1), channels)
    return finished(c, "depthwise_conv2d", x, (*kernel, channels, 1), channels, **attrs)


def pool(c):
    kernel = pick(c, (2, 2), (3, 3), (1, 4))
    sizes, attrs = sliding(c, kernel)
    return [c.b.op("max_pool2d", image(c, *sizes, pick(c, 4, 12)), kernel=kernel, **attrs)]


def addition(c):
    """As TFLite has it, and large enough for tables."""
    a, b = c.input((45, 67), I8), c.input((45, 67), I8)
    shifted = [rescale(c, x, 1 << 30, 10, I32, input_zp=zero_point) for x, zero_point in ((a, -17), (b, 4))]
    scale, attrs = c.array(3, I32, 1 << 30), {"double_round": pick(c, True, False)}
    total = c.b.add(*(rescale(c, x, m, 32, I32, **attrs) for x, m in zip(shifted, scale, strict=False)))
    return [rescale(c, total, scale[2], 50, I8, output_zp=pick(c, -128, 5), **attrs)]


def three_by_three(c):
    inputs, channels, pad = pick(c, 4, 12, 36), pick(c, 4, 12), pick(c, (1, 1, 1, 1), (0, 0, 0, 0), (2, 0, 0, 1))
    x = image(c, pick(c, 4, 5, 7), pick(c, 6, 8, 11), inputs)
    return finished(c, "conv2d", x, (channels, 3, 3, inputs), channels, pad=pad)


KINDS = (*(dense, convolution, depthwise, three_by_three, over_time) * 2, convolution, of_int16, pool, addition)


def with_winograd(graph, policy):
    """Wherever it applies, whether or not it pays."""
    offered = lower(as_machine(graph), "m", M4, policy).candidates
    choices = {key: "winograd" for key, names in offered.items() if "winograd" in names}
    return lower(as_machine(graph), "m", M4, replace(policy, choices=choices))


def assert_exact(folder, program, graph, inputs, *builds):
    expected = run(graph, inputs)
    for compiler, *flags in builds:
        build(folder, program, compiler, "-ffreestanding", *flags)
        for i, (ours, theirs) in enumerate(zip(execute(folder, program, inputs), expected, strict=True)):
            np.testing.assert_array_equal(ours, theirs, f"result {i} with {compiler} {flags}")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_layers_give_the_interpreters_bits(tmp_path, seed):
    c = Case(seed)
    graph = c.b.finish([y for kind in KINDS for y in kind(c)])
    program = with_winograd(graph, Policy.of(M4, "size" if seed % 4 == 3 else "speed"))
    assert sum(function.is_routine for function in program.kernels) >= 4
    clang = ("clang", "-O1", "-fshort-enums", "-munaligned-access")
    without_gnu = (*clang, "-fgnuc-version=0", "-isystem/usr/include/newlib")  # so with ACLE's intrinsics
    others = [[clang, without_gnu], [("llvm",)], [("gcc", "-O0", "-DTOSA_NO_ASSEMBLY")]][seed % 3]
    assert_exact(tmp_path, program, graph, c.inputs, ("gcc", "-O2"), *others)


@pytest.mark.parametrize("double_round", [False, True])
def test_a_line_has_every_threshold_of_its_rescale(tmp_path, double_round):
    """The two inputs count through every sum from below the first threshold to above the last."""
    c, sums = Case(), np.arange(-6000, 6000)
    x = c.given(np.int8(np.stack([sums // 100, sums % 100], 1)))
    total = c.b.op("linear", x, c.b.const(np.int8([[100, 1]] * 4)), c.const(4, I32, 5000, 5900), input_zp=0)
    # The first multiplier is a power of two, whose results are full of ties.
    scale = [1 << 30, *c.array(3, I32, 1 << 30)], [35, 36, 35, 34]
    graph = c.b.finish([rescale(c, total, *scale, I8, double_round=double_round, output_zp=-128)])
    program = lower(as_machine(graph), "m", M4)
    assert "#8, r" in c_printer.source(program)
    assert "asr r" not in c_printer.source(program)
    assert all(len(np.unique(channel)) > 170 for channel in run(graph, c.inputs)[0].T)
    assert_exact(tmp_path, program, graph, c.inputs, ("gcc", "-O2"))


def test_the_largest_sums_do_not_wrap(tmp_path):
    """Either side of where a pair's gain, or Winograd's, would overflow."""
    c, results = Case(), []
    for length in (255, 257, 530):
        x, weights = np.int8([[-128] * length, [127] * length]), np.int8([[127] * length, [-127] * length] * 2)[::-1]
        results.append(c.b.op("linear", c.given(x), c.b.const(weights.copy()), c.const(4, I32, -99, 99), input_zp=0))
    for bias in (1 << 27, 1 << 29):
        x, weights = c.given(np.full((1, 4, 6, 64), -128, I8)), c.b.const(np.full((4, 3, 3, 64), -128, I8))
        results.append(c.b.op("conv2d", x, weights, c.b.const(np.int32([bias, -bias, 1, 2])), input_zp=127))
    graph = c.b.finish(results)
    assert_exact(tmp_path, with_winograd(graph, Policy()), graph, c.inputs, ("gcc", "-O2"))


def test_gcc_adds_nothing_to_a_routine(tmp_path):
    """A canary or a counter would overwrite its arguments."""
    c = Case()
    program = lower(as_machine(c.b.finish(finished(c, "linear", c.input((6, 9), I8), (5, 9), 5))), "m", M4)
    (name,) = (function.name for function in program.kernels if function.is_routine)
    build(tmp_path, program, "gcc", "-O2", "-fstack-protector-all", "--coverage", "-finstrument-functions")
    listing = shell(tmp_path, "arm-none-eabi-objdump", "-d", f"--disassemble={name}", "m.o").decode()
    assert re.search(rf"<{name}>:\n.*\t(push|stmdb)", listing)


def test_first_multiple_agrees_with_counting():
    for step, low, width in np.random.default_rng(0).integers([0, -200, 0], [150, 200, 6], (500, 3)).tolist():
        counted = next((n for n in range(64) if (n * step - low) % 64 <= width), None)
        assert _first_multiple(step, 64, low, low + width) == counted
