"""One target of each further kind runs on its board, follows its ABI, and uses the instructions that it is for."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import lower
from codegen.emit import llvm, llvm_printer
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import I8, I32
from tests.codegen.programs import build, shell
from tests.codegen.support import Case, as_machine
from tests.codegen.targets.emulation import runners
from tests.converter.random_models import needs_board


def on_boards(*names):
    return pytest.mark.parametrize("name", [pytest.param(name, marks=needs_board(name)) for name in names])


@cache
def case():
    """Integer and float layers. The second and third have the largest products that int8 allows."""
    c, channels = Case(), (1, 1, 1, 7)
    window = {"pad": (1, 1, 0, 1), "stride": (1, 1), "dilation": (1, 1), "input_zp": -7}
    image, weights = c.input((1, 4, 5, 6), I8), c.const((7, 3, 2, 6), I8, -127, 127)
    sums = c.b.op("conv2d", image, weights, c.const(7, I32, -5000, 5000), **window)
    scale = c.const(channels, I32, 1 << 30), c.const(channels, I8, 38, 42)
    results = [c.b.op("rescale", sums, *scale, dtype=I8, double_round=True, input_zp=0, output_zp=5)]
    lowest = c.given(np.full((1, 13), -128, I8))
    for weight in (-127, -128):
        results.append(c.b.op("linear", lowest, c.b.const(np.full((5, 13), weight, I8)), c.const(5, I32, -9, 9)))
    x = c.input((1, 21), low=0.5)
    dense = c.b.op("linear", x, c.const((11, 21), low=-0.1, high=0.1), c.const(11))
    graph = c.b.finish([*results, c.b.op("tanh", dense), c.b.op("sqrt", x)])
    return graph, c.inputs, run(graph, c.inputs)


@cache
def program_for(name):
    return lower(as_machine(case()[0]), "m", targets.resolve(name))


@on_boards(
    *("cortex-m3", "cortex-m23", "cortex-m85-softfp", "cortex-m33-nofpu", "rp2350"),
    *("rv32imafc", "armv7-a-neon", "armv8-a", "wasm32", "xtensa"),
)
def test_both_back_ends_give_the_interpreters_results(name):
    """The link fails if the object has another float ABI than the flags, and an absent FPU's instructions fault."""
    graph, inputs, expected = case()
    for runner in runners(graph, targets.resolve(name)):
        for ours, theirs in zip(runner.run([[inputs]])[0][0], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 0, 2e-6 * (theirs.dtype.kind == "f"), err_msg=runner.name)


@on_boards("cortex-m4", "cortex-m4-softfp", "cortex-m4-nofpu")
def test_an_object_has_the_abi_and_the_instructions_of_its_name(tmp_path, name):
    build(tmp_path, program_for(name), "llvm")
    attributes = shell(tmp_path, "arm-none-eabi-readelf", "-A", "m.o").decode()
    code = shell(tmp_path, "arm-none-eabi-objdump", "-d", "m.o").decode()
    assert ("Tag_ABI_VFP_args: VFP" in attributes) == (name == "cortex-m4")
    assert ("Tag_FP_arch: VFP" in attributes) == bool(re.search(r"\tv[a-z]+", code)) == (name != "cortex-m4-nofpu")
    assert "smlad" in code


@pytest.mark.parametrize(
    ("name", "instructions"),
    [
        ("armv8-a", "smull smlal sadalp sqrdmulh fmla"),
        ("armv7-a-neon", "vmull.s8 vmlal.s8 vpadal.s16 vqrdmulh.s32 vmla.f32"),
        ("wasm32", "i32x4.dot_i16x8_s i32x4.max_s f32x4.mul f32x4.sqrt"),
    ],
)
def test_kernels_use_the_vector_instructions(tmp_path, name, instructions):
    """The C is compiled as C++, which is the stricter about an intrinsic's operands."""
    program = program_for(name)
    build(tmp_path, program, "clang", "-ffreestanding", "-fsyntax-only")
    flags = [f"--target={program.target.triple}", *program.target.cflags, "-ffreestanding", "-O1", "-Wall", "-Werror"]
    from_c = shell(tmp_path, "clang", *flags, "-xc++", "-S", "m.c", "-o", "-").decode()
    for assembly in (from_c, llvm.assembly(llvm_printer.module(program), program.target)):
        assert set(instructions.split()) <= set(assembly.split()) and "sdot" not in assembly.split()


@on_boards("armv7-a-neon", "wasm32")
def test_vectors_take_far_fewer_instructions_than_scalars(name):
    c, target = Case(), targets.resolve(name)
    graph = c.b.finish([c.b.op("linear", c.input((9, 67), I8), c.const((33, 67), I8, -127, 127), c.const(33, I32))])
    vectors, scalars = (
        next(runners(graph, variant)).measure([c.inputs]).worst_instructions
        for variant in (target, replace(target, widths=(1,), dots=(), natives={}))
    )
    assert 9 * 67 * 33 / 16 < vectors < scalars / 2


@on_boards("armv7-a-neon", "cortex-m55")
def test_nan_and_subnormals_survive_vectors_that_flush(name):
    c, x = Case(), np.float32([np.nan, -1e-40, 1e-40, 2, -3, np.nan, 0.5])
    v = c.given(x)
    tests = [c.b.cast(c.b.pointwise(*test), I32) for test in (("equal", v, v), ("greater_equal", -1, v))]
    graph = c.b.finish([*tests, c.b.op("clamp", v, min=-1.0, max=1.0), c.b.op("log", v)])
    with np.errstate(invalid="ignore"):
        expected = [x == x, x <= -1, x.clip(-1, 1), np.log(x)]
    for runner in runners(graph, targets.resolve(name)):
        for ours, theirs in zip(runner.run([[c.inputs]])[0][0], expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-6, 1e-38, err_msg=runner.name)
