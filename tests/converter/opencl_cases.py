"""`__clkernel` nodes, on whichever OpenCL device the machine has."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import converter
from converter.cli import main
from converter.execution.loaded import DeviceError
from midlevel_tosa.errors import Refusal
from tests.converter.untraced import untraced

EXAMPLE = Path(__file__).parents[2] / "models" / "examples" / "offload.lus"
KERNEL = """// "Quoted", \\ é and ??/ must survive as a C string.
__kernel void axpy(__global const int *a, __global const int *x, __global int *y) {
    y[get_global_id(0)] = *a * x[get_global_id(0)] + 1;
}
"""
PROGRAM = """
__clkernel node axpy(a: int; x: int^6) returns (y: int^6) __clsource "k.cl" __cldim 1;
node main(x: int^6) returns (y: int^6)
let y = __clglobal_worksize 6 __cllocal_worksize 3 axpy(3, x); tel
"""
# Two calls that may overlap, one of them on a slower clock and in a loop through the state.
TWICE = """
__clkernel node axpy(a: int; x: int^6) returns (y: int^6) __clsource "k.cl" __cldim 1;
node main(x: int^6) returns (y: int^6; odd: bool; z: int^6 when odd)
let
  odd = (01);
  y = __clglobal_worksize 6 axpy(x[0], reverse(x));
  z = __clglobal_worksize 6 __cllocal_worksize 2 axpy(2, (x when odd) + (0^6 fby z));
tel
"""
BODY = "__cldim 1; let y = a * x + 1; tel"
DRIVER = """
#include <stdio.h>
#include "p_runtime.h"
static p_state state;
static p_scratch scratch;
static p_runtime runtime;

static void step(void) {
    int32_t x[6] = {1, 2, 3, 4, 5, 6}, y[6];
    uint32_t present = p_step(&state, &scratch, x, y);
    printf("%x %d %d\\n", (unsigned)present, p_error(&state), (int)y[5]);
}

int main(void) {
    p_reset(&state);
    step();
    for (int i = 0; i < 2; i++) {
        int error = p_open(&state, &runtime);
        printf("open %d %s\\n", error, p_log(&runtime));
        step();
        p_close(&state);
    }
    step();
    return 0;
}
"""
MAKEFILE = """include $(shell tosa-convert --make-rules)
$(eval $(call tosa_convert,p,p.lus,build,,runtime))
build/app: driver.c $(p_SOURCES)
\t$(CC) -Ibuild $^ $(p_LIBS) -o $@
"""
CMAKE_LISTS = """cmake_minimum_required(VERSION 3.19)
project(app C)
execute_process(COMMAND tosa-convert --cmake-dir OUTPUT_VARIABLE TosaConvert_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(TosaConvert REQUIRED)
tosa_convert(p MODEL p.lus RUNTIME OPTIONS --threads 2 DEPENDS k.cl)
add_executable(app driver.c)
target_link_libraries(app PRIVATE p)
"""
X = np.arange(1, 7, dtype=np.int32)


def written(folder, program=PROGRAM, kernel=KERNEL):
    (folder / "k.cl").write_text(kernel, "utf-8")
    (folder / "p.lus").write_text(program)
    return folder / "p.lus"


def check(*words):
    with pytest.raises(SystemExit) as stop:
        main(["check", *map(str, words)])
    return stop.value.code


@pytest.mark.parametrize("options", [[], ["--threads", "2", "--emit", "obj"]])
def test_the_example_matches_its_lustre_bodies(options, capsys):
    assert check(EXAMPLE, *options) == 0
    assert "band_power is compared with its Lustre body" in capsys.readouterr().out


def test_a_snapshot_continues_on_another_model_s_queues(tmp_path):
    conversion = converter.convert(written(tmp_path, TWICE))
    first, second = conversion.load(), conversion.load()
    for _ in range(3):
        first.step(X)
    second.restore(first.snapshot())
    del first  # closes its queues
    np.testing.assert_array_equal(second.step(X)[2], 2 * (X + (2 * X + 1)) + 1)


def test_the_host_works_beside_the_example_s_kernels():
    first, second = map(set, converter.convert(EXAMPLE, threads=2).manifest["schedule"])
    assert any({"bands", "power"} <= a and "re" in b for a, b in [(first, second), (second, first)])


@pytest.mark.parametrize("threads", [1, 2])
def test_each_call_has_its_own_buffers_and_clock(tmp_path, threads):
    conversion = converter.convert(written(tmp_path, TWICE), threads=threads)
    assert {offload.queue for offload in conversion.compiled.program.offloads} == set(range(threads))
    (tmp_path / "k.cl").unlink()  # it is embedded
    model, total = conversion.load(), 0
    for tick, x in enumerate(np.random.default_rng(0).integers(-99, 99, (20, 6), np.int32)):
        y, _, z = model.step(x)
        assert np.array_equal(y, x[0] * x[::-1] + 1)
        total = 2 * (x + total) + 1 if tick % 2 else total
        assert np.array_equal(z, total) if tick % 2 else z is None


def test_check_finds_a_kernel_that_differs_from_its_body(tmp_path, capsys):
    assert check(written(tmp_path, PROGRAM.replace("__cldim 1;", BODY.replace("+", "-")))) == 1
    assert "off by 2" in capsys.readouterr().err


def test_check_says_when_there_is_no_body(tmp_path, capsys):
    assert check(written(tmp_path)) == 0
    assert "axpy has no Lustre body" in capsys.readouterr().out


def test_a_printed_program_keeps_its_kernels(tmp_path):
    files = converter.convert(written(tmp_path, PROGRAM.replace("__cldim 1;", BODY)), emit=["c", "lus"]).files()
    (tmp_path / "printed.lus").write_bytes(files["p.lus"])
    assert untraced(converter.convert(tmp_path / "printed.lus", name="p", emit=["c", "lus"]).files()) == untraced(files)


def test_the_c_interface_with_and_without_a_platform(tmp_path):
    conversion = converter.convert(written(tmp_path))
    conversion.save(tmp_path)
    manifest = conversion.manifest
    assert "-pthread" not in manifest["cflags"] and not any(b"pthread" in x for x in conversion.files().values())
    (tmp_path / "driver.c").write_text(DRIVER)
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", *manifest["cflags"]]
    libraries = [f"-l{name}" for name in manifest["libraries"]]
    subprocess.run(["cc", *flags, "driver.c", *manifest["sources"], *libraries], cwd=tmp_path, check=True)

    def lines(**more):
        return subprocess.check_output([tmp_path / "a.out"], env=os.environ | more, text=True).splitlines()

    closed = "80000000 1 0"
    assert lines() == [closed, *["open 0 ", "1 0 19"] * 2, closed]
    (tmp_path / "none").mkdir()
    failure = "open -1001 no platform: clGetPlatformIDs gave the OpenCL error -1001"
    assert lines(OCL_ICD_VENDORS=str(tmp_path / "none")) == [closed, *[failure, closed] * 2, closed]


@pytest.mark.parametrize("commands", [["make"], ["cmake -B build", "cmake --build build"]], ids=["make", "cmake"])
def test_the_build_rules_link_the_runtime(tmp_path, monkeypatch, commands):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    written(tmp_path)
    for name, text in {"driver.c": DRIVER, "Makefile": MAKEFILE, "CMakeLists.txt": CMAKE_LISTS}.items():
        (tmp_path / name).write_text(text)
    for command in commands:
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    assert "1 0 19" in subprocess.check_output([tmp_path / "build" / "app"], text=True)


def test_a_program_that_calls_no_kernel_needs_no_opencl(tmp_path):
    unused = PROGRAM.replace("let y =", "var t: int^6; let y = x; t =")
    conversion = converter.convert(written(tmp_path, unused))
    assert conversion.manifest["libraries"] == [] and set(conversion.files()) == {"p.c", "p.h", "p.json"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("+ 1", "+ misspelt", r"(?s)clBuildProgram gave the OpenCL error -11.*misspelt"),
        ("void axpy", "void other", "clCreateKernel gave the OpenCL error -46 for the kernel axpy"),
        ("int *y", "float *y", r"parameter 3 of the kernel axpy must be __global int \*"),
        ("int *y", "int *y, int n", "has 4 parameters, but its node has 3"),
    ],
)
def test_open_reports_a_bad_kernel(tmp_path, old, new, message):
    conversion = converter.convert(written(tmp_path, kernel=KERNEL.replace(old, new)))
    with pytest.raises(DeviceError, match=message):
        conversion.load()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_work_size_that_the_device_rejects_fails_every_step(tmp_path, threads):
    kernel = KERNEL.replace("__kernel", "__kernel __attribute__((reqd_work_group_size(2, 1, 1)))")
    schedule = [[], ["y"]] if threads > 1 else ()
    model = converter.convert(written(tmp_path, kernel=kernel), threads=threads, schedule=schedule).load()
    for _ in range(2):
        with pytest.raises(DeviceError, match="clEnqueueNDRangeKernel gave the OpenCL error -54 for the kernel axpy"):
            model.step(X)
        model.reset()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("worksize 3", "worksize 4", "does not divide"),
        ("worksize 6", "worksize (6, 1)", "has __cldim 1, but this work size has 2"),
        ("worksize 6", "worksize 0", "a work size"),
        ("__clglobal_worksize 6 __cllocal_worksize 3", "", "needs a work size"),
        ("3 axpy", "3 abs", "work sizes need a kernel"),
        ("__cldim 1", "__cldim 4", "no __cldim 4"),
        ("k.cl", "missing.cl", "cannot read missing.cl"),
        ("k.cl", "../k.cl", "outside the program's folder"),
        ("k.cl", "link.cl", "outside the program's folder"),
        ("k.cl", "including.cl", "has an #include"),
        ("__cldim 1;", "__cldim 1; let y = x fby y; tel", "has memory"),
    ],
)
def test_mistakes_in_the_source_are_refused(tmp_path, old, new, message):
    written(tmp_path)
    (folder := tmp_path / "program").mkdir()
    (folder / "link.cl").symlink_to(tmp_path / "k.cl")
    (folder / "including.cl").write_text('#include "k.cl"\n')
    with pytest.raises(Refusal, match=message):
        converter.convert(written(folder, PROGRAM.replace(old, new)))


@pytest.mark.parametrize(
    "options", [{"target": "cortex-m4"}, {"max_latency": 2}, {"style": "automaton"}, {"emit": "tosa"}]
)
def test_options_that_cannot_offload_are_refused(tmp_path, options):
    with pytest.raises(Refusal, match="OpenCL kernel"):
        converter.convert(written(tmp_path), **options).files()
