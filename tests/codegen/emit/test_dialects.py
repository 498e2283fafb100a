"""One file serves C and C++ compilers, with GNU's extensions and without, and says when it is slow."""

import re
import subprocess
from functools import cache
from pathlib import Path

import pytest

import converter
from codegen import program, targets
from tests.codegen.programs import installed, shell

MODELS = Path(__file__).parents[3] / "models" / "spoken_digits"
STRICT = ["-Wall", "-Wextra", "-Werror"]
NEWLIB = "-isystem/usr/include/newlib"
CLANG_M4 = ["clang", "--target=thumbv7em-none-eabihf", "-mcpu=cortex-m4", NEWLIB]
MAIN = """
#include "m.h"
static m_state state;
static m_scratch scratch;
int main(void) {
    TYPE scores[M_OUTPUT0_SIZE];
    return m_self_test(&state, &scratch, scores);
}
"""


@cache
def digits(target, is_float=False):
    model = MODELS / ("spoken_digits.onnx" if is_float else "spoken_digits_int8.tflite")
    return converter.convert(model, name="m", streaming=True, target=target, self_test=True)


def notes(folder, *command):
    done = subprocess.run(installed([*command, *STRICT, "-fsyntax-only", "m.c"]), cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


@pytest.mark.parametrize(
    "compiler", [["tcc", "-Wall", "-Werror"], ["g++", "-x", "c++", "-std=c++11", *STRICT]], ids=str
)
@pytest.mark.parametrize(("target", "is_float"), [("host", True), ("cortex-m4", False)])
def test_other_compilers_give_the_source_runtimes_results(tmp_path, compiler, target, is_float):
    conversion = digits(target, is_float)
    conversion.save(tmp_path)
    (tmp_path / "main.c").write_text(MAIN.replace("TYPE", "float" if is_float else "int8_t"))
    flags = conversion.manifest["cflags"] if target == "host" and compiler[0] == "g++" else ["-DTOSA_QUIET"]
    shell(tmp_path, *compiler, *flags, "main.c", *conversion.manifest["sources"], "-lm", "-o", "main")
    shell(tmp_path, tmp_path / "main")


def test_files_of_weights_link_across_both_languages(tmp_path, monkeypatch):
    monkeypatch.setattr(program, "FILE_BYTES", 30_000)
    conversion = digits.__wrapped__("generic", is_float=True)
    conversion.save(tmp_path)
    (tmp_path / "main.c").write_text(MAIN.replace("TYPE", "float"))
    for code, weights in (("c", "c++"), ("c++", "c")):
        sources = ["-x", code, "main.c", "m.c", "m_self_test.c", "-x", weights, "m_weights0.c"]
        shell(tmp_path, "g++", *STRICT, *sources, "-o", "main")
        shell(tmp_path, tmp_path / "main")


@pytest.mark.parametrize("name", ["cortex-m4", "cortex-m55", "aarch64", "armv7-a-neon", "wasm32", "x86-64-v4-vnni"])
def test_intrinsics_compile_as_cpp(tmp_path, name):
    target = targets.resolve(name)
    digits(name).save(tmp_path)
    flags = ["-munaligned-access", NEWLIB] if name.startswith("cortex") else ["-ffreestanding"]
    assert not notes(tmp_path, "clang", "-x", "c++", f"--target={target.triple}", *target.cflags, *flags)


def test_a_compiler_without_gnu_extensions_gets_dsp_instructions(tmp_path):
    digits("cortex-m4").save(tmp_path)
    assembly = shell(tmp_path, *CLANG_M4, "-fgnuc-version=0", *STRICT, "-O1", "-S", "m.c", "-o", "-").decode()
    assert {"smlad", "sxtb16", "ssat"} <= set(assembly.split()) and "@APP" not in assembly


def test_the_build_says_when_it_falls_back(tmp_path):
    digits("cortex-m4").save(tmp_path)
    assert not notes(tmp_path, "arm-none-eabi-gcc", *targets.resolve("cortex-m4").cflags)
    assert re.search("plain C.*need -mcpu=cortex-m4", notes(tmp_path, "arm-none-eabi-gcc", "-mcpu=cortex-m3"))
    assert "assembly needs" in notes(tmp_path, *CLANG_M4, "-mno-unaligned-access")
    assert not notes(tmp_path, "gcc", "-DTOSA_QUIET")
    digits("cortex-m55").save(tmp_path)
    clang = ["clang", "--target=thumbv8.1m.main-none-eabihf", "-mcpu=cortex-m55", NEWLIB]
    assert re.search("plain C.*need GCC or Clang", notes(tmp_path, *clang, "-fgnuc-version=0"))
