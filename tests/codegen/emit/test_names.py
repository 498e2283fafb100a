"""Any name compiles. The risky ones are found in the files themselves, and in all that they include."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import converter
from converter.execution.runners.emulated import emulated_runners
from tests.codegen.programs import installed, shell
from tests.codegen.support import STRICT
from tests.converter.random_models import needs_board

PLAIN = "node main(x: float^5) returns (y, z: float^5) let y = tanh(x) + (0.0^5 fby y); z = exp(x); tel"
OFFLOAD = """
__clkernel node twice(x: float^5) returns (y: float^5) __clsource "k.cl" __cldim 1; let y = x + x; tel
node main(x: float^5) returns (y, z: float^5) let y = __clglobal_worksize 5 twice(x); z = exp(x); tel
"""
KERNEL = "__kernel void twice(__global const float *x, __global float *y) { *y = 2 * *x; }"
needs_opencl = pytest.mark.skipif(not Path("/usr/include/CL/cl.h").exists(), reason="needs ocl-icd-opencl-dev")


def converted(folder, text, name, **options):
    (folder / "p.lus").write_text(text)
    (folder / "k.cl").write_text(KERNEL)
    return converter.convert(folder / "p.lus", name=name, **{"target": "generic"} | options)


def saved(conversion, folder):
    """The start of a command that compiles its files, with their folder on the include path."""
    conversion.save(folder)
    return ["-D_GNU_SOURCE", f"-I{folder}", *map(str, sorted(folder.glob("*.c")))]


def risky_names(arguments):
    """Those that would give one of the model's words or headers a name that something else has."""
    text = subprocess.check_output(installed(["gcc", "-E", "-dD", *arguments]), text=True)
    own = "".join(path.read_text() for path in Path(arguments[-1]).parent.glob("*.[ch]"))
    endings = set(re.findall(r"(?i)\bqq(_\w+)", own))
    words = {word for word in re.findall(r"\b[A-Za-z]\w*", text) if not word.lower().startswith("qq")}
    names = {word.removesuffix(ending) for word in words for ending in endings if word.endswith(ending)}
    names |= {name.lower() for name in names} | set(re.findall(r"#ifndef TOSA_CONVERT_(\w+)_H\b", own))
    return sorted(names | set(re.findall(r'include/([a-z]\w*)\.h"', text)))


@pytest.mark.parametrize(
    ("text", "options", "known"),
    [
        (PLAIN, {"threads": 2}, {"port", "pthread", "pthread_cond", "sched"}),
        (PLAIN, {"style": "automaton"}, {"stdint"}),
        pytest.param(OFFLOAD, {}, {"cl"}, marks=needs_opencl),
    ],
    ids=["threads", "automaton", "OpenCL"],
)
def test_no_name_collides(tmp_path, text, options, known):
    options = options | {"self_test": text == PLAIN}
    names = risky_names(saved(converted(tmp_path, text, "qq", **options), tmp_path / "first"))
    assert known <= set(names)
    for number, name in enumerate(names):
        arguments = saved(converted(tmp_path, text, name, **options), tmp_path / str(number))
        for compiler in ("gcc", "clang") if name in known else ("gcc",):
            shell(tmp_path, compiler, *STRICT, "-pedantic", "-fsyntax-only", *arguments)


@pytest.mark.parametrize("emit", ["c", "obj"])
@pytest.mark.parametrize("name", ["port", "pthread", "sched"])
def test_a_name_from_the_threads_library_is_kept_and_runs(tmp_path, name, emit):
    conversion = converted(tmp_path, PLAIN, name, threads=2, emit=emit)
    assert conversion.name == name
    x = np.linspace(-1, 1, 5, dtype=np.float32)
    np.testing.assert_allclose(conversion.load().step(x), [np.tanh(x), np.exp(x)], 1e-6)


@needs_opencl
def test_opencls_own_macro_is_not_taken_for_a_choice_of_device(tmp_path):
    arguments = saved(converted(tmp_path, OFFLOAD, "cl"), tmp_path / "cl")
    assert b"kinds[] = {(1 << 2), 0xFFFFFFFF}" in shell(tmp_path, "gcc", "-E", "-P", *arguments)  # a GPU, or any


@needs_board("cortex-m4")
def test_a_name_from_the_boards_driver_runs_there(tmp_path):
    x = np.linspace(-1, 1, 5, dtype=np.float32)
    (runner,) = emulated_runners(converted(tmp_path, PLAIN, "timed", target="cortex-m4"))
    np.testing.assert_allclose(runner.run([[[x]]])[0][0], [np.tanh(x), np.exp(x)], 1e-6)
