"""Cortex-M33 with the DSP extension, and floats in software."""

from codegen.targets.families import arm
from codegen.targets.processors import cortex_m33

TARGET = arm.without_fpu(cortex_m33.TARGET)
