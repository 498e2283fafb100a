"""The C under its user's -Ofast. Each program has a process of its own, as linking so turns flush-to-zero on."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from codegen import targets
from codegen.drivers.step import lower
from midlevel_tosa.ir import F32, I8
from midlevel_tosa.passes import optimize
from tests.codegen.extremes import LARGEST, assert_right, sweep
from tests.codegen.programs import BOARDS, build, execute, installed
from tests.codegen.support import Case, as_machine

TARGETS = ["host", "generic", "aarch64", "cortex-m4", "cortex-m55"]
TARGETS += ["x86-64-v3"] * (targets.resolve("host").lanes > 8)
BUILDS = [(target, compiler, "-Ofast") for target in TARGETS for compiler in ("gcc", "clang")]
BUILDS += [("cortex-m55 plain", "clang", "-O1 -ffast-math")]
BUILDS += [("generic", "gcc", "-O2 -funsafe-math-optimizations"), ("generic", "clang", "-O2 -ffinite-math-only")]
BUILDS += [("generic", "clang", "-O2 -funsafe-math-optimizations -DFAST_MATH_FENCES=1")]


@cache
def delicate():
    """Formulas that a model may hold and that algebra would spoil, with their values from NumPy's float32."""
    c, f = Case(), np.float32
    b, x = c.b, f(np.arange(-111, 111).reshape(6, 37) * 20.5)
    x[0], zeros = 0, f(np.arange(37) % 3)[None]
    allowed = np.arange(37) < np.arange(6)[:, None] * 7
    mask = f(np.where(allowed, 0, -np.inf))
    v, small, ratio = c.given(x), c.given(x / 4096), b.op("div", c.given(x), c.given(zeros))

    def without_nan(value):
        return b.pointwise("select", b.op("equal", value, value), value, 7)

    def flag(name, *operands):
        return b.cast(b.pointwise(name, *operands), F32)

    def rows(value):
        return b.broadcast(b.reshape(value, (6, 1)), x.shape)

    masked, image = b.add(small, mask), b.reshape(b.sub(v, 1e4), (1, 6, 37, 1))
    pooled = b.op("max_pool2d", image, kernel=(1, 3), stride=(1, 1), pad=(0, 0, 1, 1))
    with np.errstate(all="ignore"):
        q, powers, padded = x / zeros, np.exp(x / 4096 + mask), np.pad(x - 1e4, ((0, 0), (1, 1)), "edge")
        pairs = {
            "magic rounding": (b.sub(b.add(small, 1.5 * 2**23), 1.5 * 2**23), np.rint(x / 4096)),
            "lost part": (b.sub(b.sub(b.add(v, small), v), small), x + x / 4096 - x - x / 4096),
            "centring": (b.mul(b.sub(b.add(small, 1e6), 1e6), 0.1), (x / 4096 + f(1e6) - f(1e6)) * f(0.1)),
            "order of scales": (b.mul(b.mul(b.mul(v, 1e-20), 1e30), 1e20), x * f(1e-20) * f(1e30) * f(1e20)),
            "floor of a quotient": (b.op("floor", b.pointwise("div", v, 41)), np.floor(x / 41)),
            "quantizing": (b.cast(b.cast(b.pointwise("div", v, 41), I8), F32), np.rint(x / 41)),
            "shared divisor": (b.op("floor", b.op("div", v, c.given(f([[41]])))), np.floor(x / 41)),
            "cast of NaN": (b.cast(b.cast(ratio, I8), F32), np.rint(np.nan_to_num(q).clip(-128, 127))),
            "is infinite": (flag("equal", ratio, -np.inf), q == -np.inf),
            "is beyond the largest": (flag("greater", ratio, LARGEST), q > LARGEST),
            "compares with NaN": (flag("greater_equal", 0, ratio), q <= 0),
            "nan_to_num": (b.op("clamp", without_nan(ratio), min=-LARGEST, max=LARGEST), np.nan_to_num(q, nan=7)),
            "NaN passes on": (
                without_nan(b.op("tanh", b.op("sigmoid", b.op("clamp", ratio, min=0.0, max=9.0)))),
                np.nan_to_num(np.tanh(1 / (1 + np.exp(-q.clip(0, 9)))), nan=7),
            ),
            "masked softmax": (
                without_nan(b.op("softmax", masked, axis=1)),
                np.nan_to_num(powers / powers.sum(1, keepdims=True), nan=7),
            ),
            "masked maximum": (rows(b.op("reduce_max", masked, axis=1)), (x / 4096 + mask).max(1, keepdims=True)),
            "minimum": (rows(b.op("reduce_min", v, axis=1)), x.min(1, keepdims=True)),
            "argmax": (rows(b.cast(b.op("argmax", ratio, axis=1), F32)), q.argmax(1)[:, None]),
            "padded pool": (b.reshape(pooled, x.shape), np.max([padded[:, i : i + 37] for i in range(3)], 0)),
        }
    graph = b.finish([value for value, _ in pairs.values()])
    return graph, c.inputs, {name: np.broadcast_to(f(wanted), x.shape) for name, (_, wanted) in pairs.items()}


@cache
def program_for(case, name):
    """A "plain" target is built for this machine without its flags, so it takes the scalar definitions."""
    target = targets.resolve(name.split()[0])
    program = lower(as_machine(optimize(case()[0])), "m", target)
    generic = targets.resolve("generic")
    plain = replace(target, name=generic.name, triple=generic.triple, cflags=())
    return replace(program, target=plain) if name.endswith("plain") else program


def outputs(folder, case, target, compiler, flags):
    program = program_for(case, target)
    is_firmware = program.target.name in BOARDS
    # Clang finds the boards' integer types by itself, and marks its enums' size otherwise than GCC.
    build(folder, program, compiler, *flags.split(), *["-ffreestanding", "-fshort-enums"] * is_firmware)
    return execute(folder, program, case()[1], None if is_firmware else ["-ffast-math"])


@pytest.mark.parametrize(("target", "compiler", "flags"), BUILDS)
def test_every_function_at_its_extremes(tmp_path, target, compiler, flags):
    assert_right(outputs(tmp_path, sweep, target, compiler, flags), denormals=False)


@pytest.mark.parametrize(("target", "compiler", "flags"), BUILDS)
def test_a_models_own_formulas_are_computed_as_written(tmp_path, target, compiler, flags):
    got = outputs(tmp_path, delicate, target, compiler, flags)
    for ours, (name, wanted) in zip(got, delicate()[2].items(), strict=True):
        np.testing.assert_allclose(ours, wanted, 2e-6, err_msg=name)


@pytest.mark.parametrize(
    ("model", "target", "compiler"),
    [
        ("torchscript_lstm2_dyn.onnx", "host", "gcc"),
        ("torchscript_lstm2_dyn.onnx", "generic", "clang"),
        ("dynamo_gru_dyn.onnx", "host", "clang"),
        ("dynamo_gru_dyn.onnx", "generic", "gcc"),
    ],
)
def test_models_agree_with_their_runtime(model, target, compiler):
    path = Path(__file__).parents[2] / "data" / model
    last_word = f"sh -c '{installed([compiler])[0]} \"$@\" -Ofast' cc"  # after the -O2 that `check` gives
    command = [sys.executable, "-m", "converter", "check", path, "--streaming", "--target", target]
    done = subprocess.run(command, env=os.environ | {"CC": last_word}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
