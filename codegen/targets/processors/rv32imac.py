"""RISC-V with multiplication, atomics and compressed instructions."""

from codegen.targets.families import riscv

TARGET = riscv.rv32("mac", qemu_cpu="sifive-e31")
