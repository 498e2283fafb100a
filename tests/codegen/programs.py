"""Builds a program with a C compiler or LLVM, and runs one step in a process of its own or under QEMU."""

import shutil
import subprocess

import numpy as np
import pytest

from codegen.emit import c_printer, header, llvm, llvm_printer
from tests.codegen.support import STRICT

BOARDS = {
    "cortex-m0": "microbit",
    "cortex-m4": "mps2-an386",
    "cortex-m7": "mps2-an500",
    "cortex-m33": "mps2-an505",
    "cortex-m55": "mps3-an547",
}
GCC = dict.fromkeys(BOARDS, "arm-none-eabi-gcc")
GCC |= {"rv32imc": "riscv64-unknown-elf-gcc", "aarch64": "aarch64-linux-gnu-gcc"}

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
static uint64_t stack[1024];
__attribute__((section(".vectors"))) void *const vectors[] = {stack + 1024, _start, fault, fault};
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
HOSTED_DRIVER = """
#include <stdio.h>
#include "m.h"
static m_state state;
static m_scratch scratch;
static char memory[] __attribute__((aligned(8))) = {MEMORY};
int main(void) {
    m_reset(&state);
    m_step(&state, &scratch, PORTS);
    return !fwrite(memory, sizeof memory, 1, stdout);
}
"""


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
    command = [GCC.get(target.name, "gcc")] if compiler == "gcc" else [compiler, f"--target={target.triple}"]
    shell(folder, *command, *target.cflags, *STRICT, *flags, "-c", "m.c")


def execute(folder, program, inputs, hosted_flags=None):
    """The outputs of the m.o in the folder, whose ports are aligned only to their elements.

    With `hosted_flags` it is linked with those against Linux's C library. Otherwise it is firmware.
    """
    target, memory, offsets = program.target.name, b"", []
    outputs = [np.zeros(port.type.static_shape, port.type.dtype) for port in program.outputs]
    for array in [*inputs, *outputs]:
        memory += bytes(-len(memory) % 8 + array.itemsize)
        offsets.append(len(memory))
        memory += array.tobytes()
    ports = ", ".join(f"(void *)(memory + {offset})" for offset in offsets)
    driver = DRIVER if hosted_flags is None else HOSTED_DRIVER
    (folder / "main.c").write_text(driver.replace("MEMORY", ", ".join(map(str, memory))).replace("PORTS", ports))
    flags, link = ["-O1", "-ffreestanding", "-nostdlib", "-static"], ["-Wl,--no-relax"]
    qemu = {"rv32imc": "qemu-riscv32", "aarch64": "qemu-aarch64 -cpu max"}.get(target, "")
    if hosted_flags is not None:
        flags, link = [*hosted_flags, *["-static"] * bool(qemu)], ["-lm"]
    elif target in BOARDS:
        code = 0x10000000 * (target == "cortex-m33")
        link = [f"-Wl,--section-start=.vectors={code:x},-Ttext={code + 256:x},-Tdata={code + 0x20000000:x}"]
        link += ["-lm", "-lc", "-Wl,-z,noexecstack"]
        qemu = f"qemu-system-arm -M {BOARDS[target]} -display none -nodefaults -nic none -semihosting -kernel"
        if target == "cortex-m0":  # the real chip has 16 KiB
            qemu = qemu.replace("-display", "-global nrf51-soc.sram-size=262144 -display")
    shell(folder, GCC.get(target, "gcc"), *program.target.cflags, *flags, "main.c", "m.o", *link, "-lgcc", "-o", "run")
    command = installed([*qemu.split(), folder / "run"])
    memory = subprocess.check_output(command, cwd=folder, stdin=subprocess.DEVNULL, timeout=30)
    places = zip(outputs, offsets[len(inputs) :], strict=True)
    return [np.frombuffer(memory, x.dtype, x.size, offset).reshape(x.shape) for x, offset in places]
