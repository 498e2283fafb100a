"""State that decays on silence ends at zero on x86, and nothing else changes."""

import platform

import numpy as np
import pytest
from onnx import helper, numpy_helper

import converter
from codegen.drivers.subnormals import decays
from tests.codegen.programs import build, shell
from tests.converter.random_models import make_model

on_x86 = [pytest.mark.may_skip, pytest.mark.skipif(platform.machine() != "x86_64", reason="MXCSR is x86's")]
LEAST_NORMAL = np.finfo(np.float32).tiny
AVERAGE = "m = 0.75 * (0.0^11 fby m) + 0.25 * x;"

# The caller rounds upwards, has a flag raised, and flushes to zero or not. It must find all that as it was.
CALLER = """
#include <stdio.h>
#include <xmmintrin.h>
#include "m.h"
static m_state state;
static m_scratch scratch;
int main(void) {
    for (unsigned mode = 0x5FA0; mode < 0x10000; mode += 0x8000) {
        float x[11] = {0}, y[11];
        m_reset(&state);
        _mm_setcsr(mode);
        for (int tick = 0; tick < 400; tick++) {
            x[3] = x[10] = tick < 5;
            m_step(&state, &scratch, x, y);
            if ((_mm_getcsr() ^ mode) & (mode & 0x8000 ? 0xFFC0 : 0xFFFF)) return 1;
            fwrite(y, sizeof y, 1, stdout);
        }
    }
    return 0;
}
"""


def lustre(folder, equations, **options):
    path = folder / "m.lus"
    path.write_text(f"node main(x: float^11) returns (y: float^11) var m: float^11; let {equations} tel")
    return converter.convert(path, **options)


def recurrent(kind, gates, has_bias):
    rng, shapes = np.random.default_rng(0), {"w": (1, 7 * gates, 3), "r": (1, 7 * gates, 7)}
    shapes |= {"b": (1, 14 * gates)} if has_bias else {}
    weights = [numpy_helper.from_array(rng.uniform(-0.3, 0.3, s).astype("f"), name) for name, s in shapes.items()]
    node = helper.make_node(kind, ["x", *shapes], ["y"], hidden_size=7)
    return make_model([node], {"x": [300, 1, 3]}, {"y": [300, 1, 1, 7]}, weights)


def is_subnormal(x):
    return (x != 0) & (np.abs(x) < LEAST_NORMAL)


@pytest.mark.parametrize(
    ("equations", "expected"),
    [
        (f"{AVERAGE} y = m;", True),
        (f"{AVERAGE} y = x / (m * m + 0.001);", True),
        ("m = sigmoid(x); y = m - (0.0^11 fby m) + 0.995 * (0.0^11 fby y);", True),  # blocks DC
        ("m = 0.75 * (0.0^11 fby m) + sigmoid(x); y = m;", False),
        ("m = 0.0^11 fby x; y = m * x;", False),
        (f"{AVERAGE} y = x / m;", False),
        (f"{AVERAGE} y = log(m);", False),
        (f"{AVERAGE} y = log(0.5 * exp(m));", False),
        (f"{AVERAGE} y = log((abs(m) + 1e-20) * (abs(m) + 1e-20));", False),
        (f"{AVERAGE} y = log((abs(m) + 1e-6) * (abs(m) + 1e-6));", True),
    ],
)
def test_only_state_that_can_safely_sink_to_zero_is_flushed(tmp_path, equations, expected):
    assert decays(lustre(tmp_path, equations, target="generic").compiled.machine) == expected


@pytest.mark.parametrize(("kind", "gates"), [("GRU", 3), ("LSTM", 4)])
def test_a_cell_with_biases_pays_nothing(kind, gates):
    files = converter.convert(recurrent(kind, gates, True), name="m", streaming=True, target="x86-64-v3").files()
    assert b"flush_to_zero" not in files["m.c"]


class TestOnX86:
    pytestmark = on_x86

    @pytest.mark.parametrize("compiler", [("gcc", "-O2"), ("clang", "-Ofast"), ("llvm",)], ids=lambda c: c[0])
    def test_the_callers_mode_is_kept(self, tmp_path, compiler):
        build(tmp_path, lustre(tmp_path, f"{AVERAGE} y = m;").compiled.program, *compiler)
        (tmp_path / "main.c").write_text(CALLER)
        shell(tmp_path, "gcc", "main.c", "m.o", "-o", "run")
        ticks = np.arange(400)
        exact = (1 - 0.75 ** np.minimum(ticks + 1, 5)) * 0.75 ** np.maximum(ticks - 4, 0)
        for y in np.frombuffer(shell(tmp_path, tmp_path / "run"), np.float32).reshape(2, 400, 11):
            assert not is_subnormal(y).any() and not y[-1].any()
            np.testing.assert_allclose(y[:, [3, 10]].T, [exact] * 2, 5e-5, LEAST_NORMAL)

    @pytest.mark.parametrize("options", [{}, {"streaming": True}, {"streaming": True, "frames_per_step": 20}], ids=str)
    @pytest.mark.parametrize(("kind", "gates"), [("GRU", 3), ("LSTM", 4)])
    def test_a_cell_without_biases_never_holds_a_subnormal(self, kind, gates, options):
        x, results = np.zeros((300, 1, 3), np.float32), {}
        x[:9] = np.random.default_rng(1).standard_normal((9, 1, 3))
        for target in ("host", "generic"):
            model = converter.convert(recurrent(kind, gates, False), target=target, **options).load()
            parts = np.split(x, 300 // model.inputs[0].type.static_shape[0])
            results[target] = np.concatenate([model.step(part)[0] for part in parts])
        assert is_subnormal(results["generic"]).any() and not is_subnormal(results["host"]).any()
        np.testing.assert_allclose(results["host"], results["generic"], 0, 1e-6)

    def test_tiny_inputs_keep_their_precision(self, tmp_path):
        x = np.float32(np.geomspace(1e-37, 1e-20, 11))
        np.testing.assert_allclose(lustre(tmp_path, f"{AVERAGE} y = m;").load().step(x)[0], x / 4, 1e-6)
