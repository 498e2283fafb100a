"""Cortex-M0+: the Cortex-M0's instructions, in a shorter pipeline."""

from dataclasses import replace

from codegen.targets.processors import cortex_m0

TARGET = replace(cortex_m0.TARGET, name="cortex-m0plus", cpu="cortex-m0plus", cflags=("-mcpu=cortex-m0plus", "-mthumb"))
