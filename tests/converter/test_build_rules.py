"""The CMake function, the Make rule and the bare-metal example, with the real tools."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tests.converter.random_models import make_model, needs, needs_board

EXAMPLE = Path(__file__).parents[2] / "models/spoken_digits/firmware"
MAIN = """#include <stdio.h>
#include "net.h"
int main(void) {
    static net_state state;
    static net_scratch scratch;
    float x = 2, y;
    if (net_self_test(&state, &scratch, &y)) return 1;
    net_step(&state, &scratch, &x, &y);
    printf("%g", y);
}
"""
MAKEFILE = """include $(shell tosa-convert --make-rules)
$(eval $(call tosa_convert,net,gain.onnx,build,--self-test $(MORE)))
build/app: main.c $(net_SOURCES)
\t$(CC) -Ibuild $^ -o $@
"""
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.19)
project(app C)
execute_process(COMMAND tosa-convert --cmake-dir OUTPUT_VARIABLE TosaConvert_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(TosaConvert REQUIRED)
tosa_convert(net MODEL gain.onnx SELF_TEST ${MORE} OPTIONS --max-ram 1K)
add_executable(app main.c)
target_link_libraries(app PRIVATE net)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    for name, text in {"main.c": MAIN, "Makefile": MAKEFILE, "CMakeLists.txt": CMAKE_LISTS}.items():
        Path(name).write_text(text)


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def save_model(gain):
    weights = [numpy_helper.from_array(np.float32([[gain]]), "w")]
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    onnx.save(make_model([node], {"x": [1, 1]}, {"y": [1, 1]}, weights), "gain.onnx")


def assert_follows_an_imported_model(rules, *build):
    Path("app.lus").write_text('import g = "gain.onnx";\nnode main(x: float) returns (y: float) let y = g(x); tel')
    Path(rules).write_text(Path(rules).read_text().replace("gain.onnx", "app.lus"))
    assert_follows_the_model(*build)


def assert_follows_the_model(*build):
    for gain in (3, 5):
        save_model(gain)
        assert "Wrote" in run(*build)
        assert run("build/app") == str(2 * gain)
    assert "Wrote" not in run(*build)


@needs("make")
def test_make_converts_again_when_the_model_or_an_option_changes():
    assert_follows_the_model("make")
    assert "build/net.o build/net_self_test.c -o" in run("make", "MORE=--emit obj")
    assert run("build/app") == "10"
    assert_follows_an_imported_model("Makefile", "make")


@needs("cmake")
def test_cmake_converts_again_when_the_model_or_an_option_changes():
    run("cmake", "-B", "build")
    assert_follows_the_model("cmake", "--build", "build")
    run("cmake", "-B", "build", "-DMORE=OBJECT")
    assert "net.o" in run("cmake", "--build", "build")
    assert run("build/app") == "10"
    assert_follows_an_imported_model("CMakeLists.txt", "cmake", "--build", "build")


@needs_board("cortex-m4")
def test_the_example_hears_the_ten_digits_under_qemu(tmp_path):
    output = run("make", "-C", EXAMPLE, f"BUILD={tmp_path}")
    assert "self-test passed" in output
    assert re.findall(r"(\d+) ms: digit (\d)", output) == [(str(1000 + 980 * n), str(n)) for n in range(10)]
