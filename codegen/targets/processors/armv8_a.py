"""Any AArch64 on Linux: NEON without dot products, as on a Cortex-A53 or A72."""

from codegen.targets.families import neon

TARGET = neon.aarch64("armv8-a", "aarch64-unknown-linux-gnu", dot_product=False, board=neon.aarch64_board("cortex-a72"))
