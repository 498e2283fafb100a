"""Builds for every other processor as firmware would, with no C library, and runs the result under QEMU."""

import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import converter
from codegen import c_printer, header, llvm, llvm_printer, stack, targets
from codegen.lowering import lower
from midlevel_tosa.interpreter import run
from midlevel_tosa.ir import I8, I32
from midlevel_tosa.passes import optimize
from tests.codegen.support import STRICT, Case, as_machine

BOARDS = {
    "cortex-m0": "microbit",
    "cortex-m4": "mps2-an386",
    "cortex-m7": "mps2-an500",
    "cortex-m33": "mps2-an505",
    "cortex-m55": "mps3-an547",
}
GCC = dict.fromkeys(BOARDS, "arm-none-eabi-gcc")
GCC |= {"rv32imc": "riscv64-unknown-elf-gcc", "aarch64": "aarch64-linux-gnu-gcc"}
NO_FPU = ("cortex-m0", "rv32imc")
# memcpy and memset, also by their names in Arm's ABI, and the compiler's own arithmetic.
ALLOWED = re.compile(r"mem(cpy|set)|__aeabi_(?!unwind|memmove)\w+|__gnu_thumb1_case_\w+|__[a-z]+[sd][if]\d?")

DRIVER = """
#include <stddef.h>
#include "m.h"
#define EACH for (size_t i = 0; i < n; i++) ((volatile char *)to)[i] =
void *memcpy(void *to, const void *from, size_t n) { EACH ((const char *)from)[i]; return to; }
void *memset(void *to, int byte, size_t n) { EACH (char)byte; return to; }
float sqrtf(float x) { float r = x + 1; for (int i = 0; i < 30; i++) r = (r + x / r) / 2; return r; }
static m_state state;
static m_scratch scratch;
static char memory[] __attribute__((aligned(8))) = {MEMORY};
__attribute__((noinline)) static void run(void) { m_reset(&state); m_step(&state, &scratch, PORTS); }
#ifdef __thumb__
__attribute__((naked)) static int host(int call, const void *block) { __asm__("bkpt 0xab; bx lr"); }
static void fault(void) { host(0x18, 0); }
void _start(void) {
#ifdef __ARM_FP
    *(volatile int *)0xE000ED88 = 15 << 20; /* turns the FPU on */
#endif
    run();
    int file = host(1, (int[]){(int)":tt", 4, 3});
    host(5, (int[]){file, (int)memory, sizeof memory});
    host(0x18, (void *)0x20026);
}
static uint64_t stack[256];
__attribute__((section(".vectors"))) void *const vectors[] = {stack + 256, _start, fault, fault};
#else
/* Linux's write(1, data, size) and exit(0). */
void finish(const void *data, size_t size);
#ifdef __riscv
__asm__(".text; finish: mv a2, a1; mv a1, a0; li a0, 1; li a7, 64; ecall; li a0, 0; li a7, 93; ecall");
#else
__asm__(".text; finish: mov x2, x1; mov x1, x0; mov x0, 1; mov x8, 64; svc 0; mov x0, 0; mov x8, 93; svc 0");
#endif
void _start(void) { run(); finish(memory, sizeof memory); }
#endif
"""


@cache
def case():
    c, zero_points = Case(), {"input_zp": -7}
    image, row, x = c.input((1, 4, 5, 6), I8), c.input((1, 37), I8), c.input((1, 21), low=0.5)
    window = {"pad": (1, 1, 0, 1), "stride": (1, 1), "dilation": (1, 1), **zero_points}
    sums = [
        c.b.op("conv2d", image, c.const((7, 3, 2, 6), I8), c.const(7, I32, -5000, 5000), **window),
        c.b.op("depthwise_conv2d", image, c.const((3, 2, 6, 1), I8), c.const(6, I32, -5000, 5000), **window),
        c.b.op("linear", row, c.const((19, 37), I8), c.const(19, I32, -5000, 5000), **zero_points),
    ]
    results = []
    for total in sums:
        ones = (1,) * len(total.shape)
        scale = c.const(ones, I32, 1 << 30), c.const(ones, I8, 39, 40)
        results.append(c.b.op("rescale", total, *scale, dtype=I8, double_round=True, input_zp=0, output_zp=5))
    dense = c.b.op("linear", x, c.const((257, 21), low=-0.1, high=0.1), c.const(257))
    results.append(c.b.op("abs", c.b.transpose(c.input((9, 5)), (1, 0))))
    graph = c.b.finish([*results, c.b.op("tanh", dense), c.b.op("sqrt", x)])
    return graph, c.inputs


@cache
def program_for(target):
    return lower(as_machine(optimize(case()[0])), "m", targets.resolve(target))


def installed(command):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed: .ci/run lists the packages")
    return command


def shell(folder, *command):
    done = subprocess.run(installed(command), cwd=folder, capture_output=True, timeout=120)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


def build(folder, program, compiler, *flags):
    """Leaves m.o in the folder."""
    target = program.target
    (folder / "m.h").write_text(header.header(program))
    if compiler == "llvm":
        (folder / "m.o").write_bytes(llvm.object_code(llvm_printer.module(program), target))
        return
    (folder / "m.c").write_text(c_printer.source(program))
    command = [GCC[target.name]] if compiler == "gcc" else ["clang", f"--target={target.triple}"]
    shell(folder, *command, *target.cflags, *STRICT, "-ffreestanding", *flags, "-c", "m.c")


def undefined(folder):
    return {line.split()[-1] for line in shell(folder, "nm", "-u", "m.o").decode().splitlines()}


@pytest.mark.parametrize("target", GCC)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("level", ["-O0", "-O2", "-Os"])
def test_c_is_freestanding(tmp_path, target, compiler, level):
    build(tmp_path, program_for(target), compiler, level)
    others = {name for name in undefined(tmp_path) if not ALLOWED.fullmatch(name)}
    assert others == ({"sqrtf"} if target in NO_FPU else set())


@pytest.mark.parametrize("target", GCC)
@pytest.mark.parametrize("compiler", ["gcc", "llvm"])
def test_links_and_runs_with_ports_aligned_only_to_their_elements(tmp_path, target, compiler):
    (graph, inputs), program = case(), program_for(target)
    build(tmp_path, program, compiler, "-O2")
    assert all(ALLOWED.fullmatch(name) for name in undefined(tmp_path) - {"sqrtf"})
    expected, memory, offsets = run(graph, inputs), b"", []
    for array in [*inputs, *map(np.zeros_like, expected)]:
        memory += bytes(-len(memory) % 8 + array.itemsize)
        offsets.append(len(memory))
        memory += array.tobytes()
    ports = ", ".join(f"(void *)(memory + {offset})" for offset in offsets)
    (tmp_path / "main.c").write_text(DRIVER.replace("MEMORY", ", ".join(map(str, memory))).replace("PORTS", ports))
    if target in BOARDS:
        code = 0x10000000 * (target == "cortex-m33")
        link = [f"-Wl,--section-start=.vectors={code:x},-Ttext={code + 256:x},-Tdata={code + 0x20000000:x}", "-lc"]
        qemu = f"qemu-system-arm -M {BOARDS[target]} -display none -nodefaults -nic none -semihosting -kernel"
    else:
        link, qemu = ["-Wl,--no-relax"], "qemu-riscv32" if target == "rv32imc" else "qemu-aarch64 -cpu max"
    flags = [*program.target.cflags, "-O1", "-ffreestanding", "-nostdlib", "-static"]
    shell(tmp_path, GCC[target], *flags, "main.c", "m.o", *link, "-lgcc", "-o", "run")
    command = installed([*qemu.split(), "run"])
    memory = subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=30)
    for theirs, offset in zip(expected, offsets[len(inputs) :], strict=True):
        ours = np.frombuffer(memory, theirs.dtype, theirs.size, offset)
        np.testing.assert_allclose(ours, theirs.ravel(), 0, 5e-6 * np.abs(theirs.astype(float)).max())


@pytest.mark.parametrize(
    ("compiler", "section", "flags"),
    [
        ("gcc", "", ['-DM_WEIGHTS_SECTION=".far"']),
        ("gcc", "", ['-DM_WEIGHTS_ATTRIBUTE=__attribute__((section(".far")))']),
        ("gcc", ".near", ['-DM_WEIGHTS_SECTION=".far"']),
        ("gcc", ".far", []),
        ("llvm", ".far", []),
    ],
)
def test_weights_go_to_their_section(tmp_path, compiler, section, flags):
    program = replace(program_for("cortex-m4"), weights_section=section)
    build(tmp_path, program, compiler, *flags)
    table = shell(tmp_path, "readelf", "-SW", "m.o").decode()
    size, attributes = re.search(r"\.far +PROGBITS +\w+ \w+ (\w+) \w+ +(\w+)", table).groups()
    assert attributes == "A"  # read-only
    assert int(size, 16) >= sum(constant.data.nbytes for constant in program.constants if constant.data.size > 64)


@pytest.mark.parametrize("target", GCC)
def test_the_stack_bound_agrees_with_the_unwind_tables(target):
    program = program_for(target)
    text = llvm_printer.module(program).replace("nounwind", "nounwind uwtable")
    assembly, frames = llvm.assembly(text, program.target), {}
    for name, body in re.findall(r"^(m_\w+):\n(.*?)^\.Lfunc_end", assembly, re.M | re.S):
        if target.startswith("cortex"):
            saved = re.findall(r"\b[rdl]\w+", " ".join(re.findall(r"\.v?save\s+(\{.*\})", body)))
            frames[name] = sum(8 if register[0] == "d" else 4 for register in saved)
            frames[name] += sum(map(int, re.findall(r"\.pad\s+#(\d+)", body)))
        else:
            frames[name] = max(map(int, re.findall(r"\.cfi_def_cfa_offset (\d+)", body)), default=0)
    deepest = frames["m_step"] + max(frames.get(kernel.name, 0) for kernel in program.kernels)
    assert 0 < stack.bound(assembly).bytes == deepest < 1024


def test_the_stack_bound_names_library_calls_and_gives_up_on_unknown_frames():
    def assembly(*lines):
        return "f:\n" + "".join(f"\t{line}\n" for line in lines) + ".Lfunc_end0:\n"

    assert stack.bound(assembly("push\t{r4, lr}", "sub\tsp, #16", "bl\tsinf")) == stack.Stack(24, ("sinf",))
    for line in ("add\tsp, r6", "mov\tsp, r4", "sub\tsp, sp, a0", "blx\tr3"):
        assert stack.bound(assembly(line)) is None


def test_the_options_reach_the_files():
    from onnx import helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, 1, [1, 37]) for name in "xy")
    weights = numpy_helper.from_array(Case().array((37, 37)), "w")
    model = helper.make_model(helper.make_graph([helper.make_node("MatMul", "xw", "y")], "g", [x], [y], [weights]))
    built = converter.convert(model, emit=["obj", "llvm"], target="cortex-m4", weights_section=".far")
    assert b'section ".far"' in built.files()["model.ll"]
    assert f"at most {built.manifest['stack_bytes']:d} B in model.o" in built.summary
    assert converter.convert(model, emit=["c", "obj"], target="cortex-m4").manifest["stack_bytes"] is None
    for section in ('a"b', ".bss", ".text.weights", "two words"):
        with pytest.raises(converter.UsageError, match="--weights-section"):
            converter.convert(model, weights_section=section)
