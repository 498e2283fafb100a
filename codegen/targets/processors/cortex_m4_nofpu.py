"""Cortex-M4 with the DSP extension, and floats in software."""

from codegen.targets.families import arm
from codegen.targets.processors import cortex_m4

TARGET = arm.without_fpu(cortex_m4.TARGET)
