"""The emulated board and the cross compiler for each target that is not this machine."""

import math
from dataclasses import dataclass

MIB = 1 << 20


@dataclass(frozen=True)
class Tool:
    program: str
    package: str  # Debian's


@dataclass(frozen=True)
class Toolchain:
    compiler: Tool
    port: str
    """The start-up code, in firmware/."""
    libm_package: str
    has_libc: bool = False
    """Whether the C library works on bare metal. If not, firmware/ supplies memcpy and memset."""
    flags: tuple[str, ...] = ()
    libm_specs: str = ""
    """GCC's specs file for a library that is installed apart from the compiler."""


@dataclass(frozen=True)
class Board:
    """Code, weights and data share its largest memory, so that as many models fit as can."""

    toolchain: Toolchain
    emulator: Tool
    machine: str
    boot: int
    """Where the processor looks on reset."""
    origin: int
    size: int
    counter_hz: int
    """The rate of a 32-bit counter of emulated time."""
    defines: tuple[str, ...] = ()
    options: tuple[str, ...] = ()

    def icount_shift(self, most_instructions: int) -> int:
        """An instruction takes 2**shift ns. Two counts each make the count exact, if the counter then cannot wrap."""
        exact = math.ceil(math.log2(2e9 / self.counter_hz))
        wraps = math.floor(math.log2(2**32 * 1e9 / self.counter_hz / most_instructions))
        return max(0, min(exact, wraps))


_CORTEX = Toolchain(Tool("arm-none-eabi-gcc", "gcc-arm-none-eabi"), "cortex_m.h", "libnewlib-arm-none-eabi", True)
_RISCV = Toolchain(
    Tool("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf"),
    "riscv.h",
    "picolibc-riscv64-unknown-elf",
    libm_specs="picolibc.specs",
)
_AARCH64 = Toolchain(
    Tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    "aarch64.h",
    "libc6-dev-arm64-cross",
    flags=("-fno-pie", "-fno-stack-protector", "-fno-asynchronous-unwind-tables"),
)
_QEMU_ARM = Tool("qemu-system-arm", "qemu-system-arm")


def _mps(machine: str, boot: int, origin: int, mib: int, mhz: int, counter: int) -> Board:
    return Board(_CORTEX, _QEMU_ARM, machine, boot, origin, mib * MIB, mhz * 10**6, (f"FPGA_COUNTER={counter:#x}",))


def _virt(toolchain: Toolchain, emulator: Tool, boot: int, hz: int, *options: str) -> Board:
    return Board(toolchain, emulator, "virt", boot, boot + MIB, 256 * MIB, hz, options=("-m", "512M", *options))


BOARDS = {
    # A true Cortex-M0, which traps unaligned accesses, with far more memory than the real chip.
    "cortex-m0": Board(
        _CORTEX,
        _QEMU_ARM,
        "microbit",
        0,
        0x2000_0000,
        256 * MIB,
        16_000_000,
        options=("-global", f"nrf51-soc.sram-size={256 * MIB}"),
    ),
    "cortex-m4": _mps("mps2-an386", 0, 0x2100_0000, 16, 25, 0x4002_8018),
    "cortex-m7": _mps("mps2-an500", 0, 0x6000_0000, 16, 25, 0x4002_8018),
    "cortex-m33": _mps("mps2-an505", 0x1000_0000, 0x8000_0000, 16, 20, 0x5030_2018),
    "cortex-m55": _mps("mps3-an547", 0, 0x6000_0000, 256, 20, 0x5930_2018),
    "rv32imc": _virt(
        _RISCV,
        Tool("qemu-system-riscv32", "qemu-system-misc"),
        0x8000_0000,
        10_000_000,
        *("-cpu", "sifive-e31", "-bios", "none"),
    ),
    # Bare metal too, because QEMU's user mode cannot count instructions.
    "aarch64": _virt(
        _AARCH64, Tool("qemu-system-aarch64", "qemu-system-arm"), 0x4020_0000, 62_500_000, "-cpu", "cortex-a76"
    ),
}
