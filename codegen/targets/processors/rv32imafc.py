"""RISC-V with single-precision floats too, which calls pass in their own registers."""

from codegen.targets.families import riscv

TARGET = riscv.rv32("mafc", qemu_cpu="sifive-e34")
