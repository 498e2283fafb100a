"""Xtensa, as in the ESP32. LLVM has no back end for it here, so the code is portable C."""

from codegen.targets.board import MIB, Board, Tool, Toolchain
from codegen.targets.description import SOFT_FLOATS, Costs, Target

# The ESP8266's core is the one for which Debian has a compiler, and QEMU has no ESP32.
_BOARD = Board(
    Toolchain(
        Tool("xtensa-lx106-elf-gcc", "gcc-xtensa-lx106"),
        "xtensa.h",
        "picolibc-xtensa-lx106-elf",
        has_libc=True,
        flags=("-mtext-section-literals",),
    ),
    Tool("qemu-system-xtensa", "qemu-system-misc"),
    "sim",
    boot=0x5000_0000,
    origin=0x6000_0000,
    size=256 * MIB,
    counter_hz=40_000_000,
    options=("-cpu", "lx106", "-m", "256M"),
    caveat="These are instructions of an LX106, with no FPU, divider or wide multiplier. An ESP32 takes far fewer.",
)


def xtensa(name: str, has_fpu: bool) -> Target:
    return Target(
        name,
        "xtensa-unknown-none-elf",
        cflags=("-mlongcalls",),
        pointer_bits=32,
        has_fpu=has_fpu,
        registers=13,
        float_registers=16 if has_fpu else 5,
        unaligned_words=False,
        costs=Costs() if has_fpu else Costs(primitives=SOFT_FLOATS),
        board=_BOARD,
        sized_as="rv32imafc" if has_fpu else "rv32imc",
    )
