"""Armv8.2-A on Linux, with NEON and its dot products."""

from codegen.targets.families import neon

TARGET = neon.aarch64("aarch64", "aarch64-unknown-linux-gnu", board=neon.aarch64_board("cortex-a76"))
