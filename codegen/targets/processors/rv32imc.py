"""RISC-V with multiplication and compressed instructions."""

from codegen.targets.families import riscv

TARGET = riscv.rv32("mc", qemu_cpu="sifive-e31")
