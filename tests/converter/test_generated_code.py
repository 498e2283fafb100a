"""The saved files, built as a user's project builds them."""

import subprocess

import numpy as np
import pytest

import converter
from tests.converter.random_models import MODES, assert_close, needs, onnxruntime_outputs, sample

STRICT = ["-O2", "-Wall", "-Wextra", "-Werror"]
CPP_DRIVER = """
#include <cstdio>
#include "m.h"
#include "m.h"
#include "other.h"

static_assert(sizeof(m_state) == STATE_BYTES && sizeof(m_scratch) == SCRATCH_BYTES, "sizes as in the manifest");
static_assert(alignof(m_state) <= 8 && alignof(m_scratch) <= 8, "alignment");

int main() {
    static m_state state;
    static m_scratch scratch;
    static other_state unrelated;
    float x[M_INPUT0_SIZE], y[M_OUTPUT0_SIZE];
    m_reset(&state);
    other_reset(&unrelated);
    while (std::fread(x, sizeof x, 1, stdin)) {
        m_state copy = state;
        if (m_step(&copy, &scratch, x, y) & 1) std::fwrite(y, sizeof y, 1, stdout);
        state = copy;
    }
    return m_flush(&state, &scratch, y);
}
"""


def build(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("compiler", [pytest.param(name, marks=needs(name)) for name in ("gcc", "clang")])
@pytest.mark.parametrize(("mode", "target"), [*((mode, "host") for mode in MODES), ("last_step", "generic")])
def test_c_is_free_of_warnings(tmp_path, compiler, mode, target):
    model = sample(3, mode, ["LSTM", "GRU"]).model
    conversion = converter.convert(model, name="m", streaming=mode != "whole", target=target)
    conversion.save(tmp_path)
    build(tmp_path, compiler, "-std=c99", *STRICT, *conversion.manifest["cflags"], "-c", "m.c")


@needs("gcc")
def test_vector_c_builds_without_its_flags(tmp_path):
    converter.convert(sample(3, "window", ["GRU"]).model, name="m", streaming=True, target="x86-64-v3").save(tmp_path)
    build(tmp_path, "gcc", "-std=c99", "-pedantic", *STRICT, "-DTOSA_QUIET", "-c", "m.c")


@needs("g++")
@pytest.mark.parametrize("emit", ["c", "obj"])
def test_two_models_link_into_a_cpp_program(tmp_path, emit):
    case = sample(4, "last_step", ["LSTM"])
    for name in ("other", "m"):
        conversion = converter.convert(case.model, name=name, streaming=True, emit=emit)
        conversion.save(tmp_path)
        if emit == "c":
            build(tmp_path, "gcc", "-std=c99", *STRICT, *conversion.manifest["cflags"], "-c", f"{name}.c")
    (tmp_path / "main.cpp").write_text(CPP_DRIVER)
    sizes = [f"-D{key.upper()}={conversion.manifest[key]}" for key in ("state_bytes", "scratch_bytes")]
    build(tmp_path, "g++", "-std=c++11", *STRICT, *sizes, "main.cpp", "m.o", "other.o", "-o", "main")

    x = np.random.default_rng(0).standard_normal((case.batch, case.window, case.features), np.float32)
    done = subprocess.run([tmp_path / "main"], input=x.swapaxes(0, 1).tobytes(), capture_output=True, check=True)
    assert_close(np.frombuffer(done.stdout, np.float32), onnxruntime_outputs(case.model, {"x": x})[0].ravel())
