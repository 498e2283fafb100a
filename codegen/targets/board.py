"""How `check` and `bench` run code for another processor: a cross compiler, and a board that is emulated."""

import math
import shutil
from dataclasses import dataclass
from importlib.util import find_spec

MIB = 1 << 20


@dataclass(frozen=True)
class Tool:
    program: str
    package: str  # Debian's, or for a module PyPI's
    is_module: bool = False

    @property
    def is_installed(self) -> bool:
        return bool(find_spec(self.program) if self.is_module else shutil.which(self.program))


@dataclass(frozen=True)
class Toolchain:
    compiler: Tool
    port: str
    """The start-up code, in converter/execution/runners/firmware/."""
    libm_package: str
    has_libc: bool = False
    """Whether the C library works on bare metal. If not, the firmware supplies memcpy and memset."""
    flags: tuple[str, ...] = ()
    libm_specs: str = ""
    """GCC's specs file for a library that is installed apart from the compiler."""

    @property
    def disassembler(self) -> Tool:
        """The compiler's package depends on it."""
        return Tool(self.compiler.program.removesuffix("gcc") + "objdump", self.compiler.package)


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
    caveat: str = ""
    """Why its counts of instructions may mislead."""

    @property
    def is_wasm(self) -> bool:
        """If not, it is one of QEMU's."""
        return self.machine == "wasmtime"

    @property
    def place(self) -> str:
        return "under wasmtime" if self.is_wasm else f"under QEMU on the board {self.machine}"

    def icount_shift(self, most_instructions: int) -> int:
        """An instruction takes 2**shift ns. Two counts each make the count exact, if the counter then cannot wrap."""
        exact = math.ceil(math.log2(2e9 / self.counter_hz))
        wraps = math.floor(math.log2(2**32 * 1e9 / self.counter_hz / most_instructions))
        return max(0, min(exact, wraps))


def virt(toolchain: Toolchain, emulator: Tool, boot: int, hz: int, *options: str) -> Board:
    """QEMU's generic board, which takes any processor that `options` name."""
    return Board(toolchain, emulator, "virt", boot, boot + MIB, 256 * MIB, hz, options=("-m", "512M", *options))
