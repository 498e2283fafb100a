"""Cortex-M85, with Helium. QEMU has none, but its Cortex-M55 has every instruction that the code uses."""

from dataclasses import replace

from codegen.targets.families import arm
from codegen.targets.processors import cortex_m55

# By its architecture, since GCC knows -mcpu=cortex-m85 only from version 13.
_FLAGS = ("-march=armv8.1-m.main+mve.fp", "-mthumb", "-mfloat-abi=hard")
TARGET = replace(arm.cortex_m_helium("cortex-m85", cortex_m55.TARGET.board), cflags=_FLAGS)
