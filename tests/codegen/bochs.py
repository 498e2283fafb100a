"""Runs x86-64 machine code under Bochs, which has AVX-512 and VNNI where QEMU has neither.

The machine has no BIOS. Its ROM turns on 64-bit mode and the vector registers, and calls a program that Bochs has put
in RAM. That runs one step, and writes its memory to the debugging port.
"""

import os
import re
import subprocess

import numpy as np

from codegen.emit import c_printer, header, llvm, llvm_printer
from tests.codegen.programs import installed, shell
from tests.codegen.support import STRICT

CPUS = {"x86-64-v4": "corei7_skylake_x", "x86-64-v4-vnni": "corei7_icelake_u"}
_PROGRAM, _PORTS, _BLOCK = 0x100000, 0x1000000, 128 << 10

_ROM = f"""
    .code16
start:
    movl $0x2003, 0x1000                # page tables that map 32 MiB to themselves
    movl $0x3003, 0x2000
    .irp i, {", ".join(map(str, range(16)))}
    movl $0x83 + \\i * 0x200000, 0x3000 + 8 * \\i
    .endr
    mov $0x1000, %eax; mov %eax, %cr3
    mov $0x40620, %eax; mov %eax, %cr4  # PAE, SSE and XSAVE
    mov $0xC0000080, %ecx; rdmsr; or $0x100, %eax; wrmsr
    lgdtl %cs:descriptors - start
    mov $0x80000033, %eax; mov %eax, %cr0
    ljmpl $8, $0xF0000 + wide - start
    .code64
wide:
    xor %ecx, %ecx; xor %edx, %edx; mov $0xE7, %eax; xsetbv
    mov $0x90000, %esp
    mov ${_PROGRAM}, %eax; call *%rax
    ud2                                 # with no handlers, any fault ends the run
descriptors:
    .word 15; .long 0xF0000 + descriptors - start; .word 0
    .quad 0x00209B0000000000
    .org 0xFFF0
    .code16
    ljmp $0xF000, $0
    .org 0x10000
"""
_DRIVER = """
#include <stddef.h>
#include "m.h"
#define EACH for (size_t i = 0; i < n; i++) ((volatile char *)to)[i] =
void *memcpy(void *to, const void *from, size_t n) { EACH ((const char *)from)[i]; return to; }
void *memset(void *to, int byte, size_t n) { EACH (char)byte; return to; }
static m_state state;
static m_scratch scratch;
static void put(int character) { __asm__ volatile("outb %b0, $0xE9" : : "a"(character)); }
__attribute__((section(".start"))) void _start(void) {
    unsigned char *memory = (unsigned char *)ADDRESS;
    memset(&scratch, 255, sizeof scratch);
    m_reset(&state);
    m_step(&state, &scratch, PORTS);
    put('@');
    for (size_t i = FIRST; i < LAST; i++) put('a' + memory[i] / 16), put('a' + memory[i] % 16);
    put('@');
}
"""
_LAYOUT = f"SECTIONS {{ . = {_PROGRAM}; .text : {{ *(.start) *(.text*) }} .data : {{ *(.rodata*) *(.data*) }} }}"
_GUARD = b"\xa5" * 64


def _assemble(folder, program, compiler):
    """Bochs 2.7 misreads the short offset of a byte or a word in an EVEX instruction, so those get long offsets."""
    (folder / "m.h").write_text(header.header(program))
    if compiler == "llvm":
        text = llvm.assembly(llvm_printer.module(program), program.target)
    else:
        (folder / "m.c").write_text(c_printer.source(program))
        text = shell(folder, compiler, *program.target.cflags, *STRICT, "-O2", "-S", "m.c", "-o", "-").decode()
    text = re.sub(r"\bvp(insr|extr|broadcast)[bw]\s.*\(", r"{disp32} \g<0>", text)
    (folder / "m.s").write_text(re.sub(r"\.(addrsig|prefalign).*", "", text))
    shell(folder, "as", "m.s", "-o", "m.o")


def execute(folder, program, inputs, compiler):
    """The outputs of one step. Its ports are aligned only to their elements, and nothing past them may change."""
    _assemble(folder, program, compiler)
    memory, offsets = b"", []
    outputs = [np.zeros(port.type.static_shape, port.type.dtype) for port in program.outputs]
    for array in [*inputs, *outputs]:
        memory += bytes(-len(memory) % 8 + array.itemsize)
        offsets.append(len(memory))
        memory += array.tobytes() + _GUARD
    first, ports = offsets[len(inputs)], ", ".join(f"(void *)(memory + {offset})" for offset in offsets)
    settings = [
        f"cpu: model={CPUS[program.target.name]}, reset_on_triple_fault=0",
        "romimage: file=rom, address=0xFFFF0000",
        "vgaromimage: file=vga",
        f"optramimage1: file=program, address={_PROGRAM}",
        f"optramimage2: file=ports, address={_PORTS}",
        "port_e9_hack: enabled=1",
        "display_library: term",
        "speaker: enabled=0",
        "sound: driver=dummy",
        "panic: action=fatal",
    ]
    texts = {"rom.s": _ROM, "main.c": _DRIVER, "layout": _LAYOUT, "settings": "\n".join([*settings, ""])}
    for name, text in texts.items():
        (folder / name).write_text(text)
    (folder / "ports").write_bytes(memory)
    (folder / "vga").write_bytes(bytes(512))
    macros = {"ADDRESS": _PORTS, "PORTS": ports, "FIRST": first, "LAST": len(memory)}
    shell(folder, "gcc", "-O1", "-ffreestanding", *(f"-D{k}={v}" for k, v in macros.items()), "-c", "main.c", "rom.s")
    shell(folder, "objcopy", "-O", "binary", "-j", ".text", "rom.o", "rom")
    shell(folder, "ld", "-T", "layout", "--oformat", "binary", "main.o", "m.o", "-o", "program")
    assert max(len(memory), (folder / "program").stat().st_size) <= _BLOCK, "Bochs would load this over other memory"
    command, environment = installed(["bochs-bin", "-q", "-f", "settings"]), os.environ | {"TERM": "dumb"}
    done = subprocess.run(command, input=b"c\nq\n", cwd=folder, env=environment, capture_output=True, timeout=120)
    assert done.stdout.count(b"@") == 2, done.stderr.decode()[-4000:]
    digits = np.frombuffer(done.stdout.split(b"@")[1], np.uint8) - ord("a")
    memory = memory[:first] + (digits[::2] * 16 + digits[1::2]).tobytes()
    places = list(zip(outputs, offsets[len(inputs) :], strict=True))
    assert all(memory[offset + x.nbytes :].startswith(_GUARD) for x, offset in places)
    return [np.frombuffer(memory, x.dtype, x.size, offset).reshape(x.shape) for x, offset in places]
