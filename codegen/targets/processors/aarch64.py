"""Armv8.2-A on Linux, with NEON and its dot products."""

from codegen.targets.families import arm

TARGET = arm.aarch64("aarch64", "aarch64-unknown-linux-gnu", board=arm.aarch64_board("cortex-a76"))
