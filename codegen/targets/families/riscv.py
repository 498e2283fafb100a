"""32-bit RISC-V on bare metal, with no vectors."""

from codegen.targets.board import Tool, Toolchain, virt
from codegen.targets.description import SOFT_FLOATS, Costs, Target
from codegen.targets.stack import StackReader

_STACK_READER = StackReader(
    comment="@|# ",
    call=r"(?:call|tail) ([A-Za-z_]\w*)",
    lowers=(r"addi sp, sp, -(\d+)",),
    raises=r"addi sp, sp, \d+",
    unknown=r"\S+ sp,.*|jalr .*",
)
_TOOLCHAIN = Toolchain(
    Tool("riscv64-unknown-elf-gcc", "gcc-riscv64-unknown-elf"),
    "riscv.h",
    "picolibc-riscv64-unknown-elf",
    libm_specs="picolibc.specs",
)
_QEMU = Tool("qemu-system-riscv32", "qemu-system-misc")


def rv32(extensions: str, qemu_cpu: str) -> Target:
    """`extensions` are the letters after "rv32i"."""
    name, has_fpu = f"rv32i{extensions}", "f" in extensions
    abi = "ilp32f" if has_fpu else "ilp32"
    return Target(
        name,
        "riscv32-unknown-none-elf",
        features=",".join(f"+{letter}" for letter in extensions),
        abi=abi,
        cflags=(f"-march={name}", f"-mabi={abi}"),
        pointer_bits=32,
        has_fpu=has_fpu,
        registers=24,
        float_registers=30 if has_fpu else 10,
        unaligned_words=False,
        costs=Costs()
        if has_fpu
        else Costs(primitives=SOFT_FLOATS | {"div_f32": 105}),  # it divides integers in hardware
        stack_reader=_STACK_READER,
        board=virt(_TOOLCHAIN, _QEMU, 0x8000_0000, 10_000_000, "-cpu", qemu_cpu, "-bios", "none"),
    )
