"""Cortex-M4F: the DSP extension and single-precision floats."""

from codegen.targets.families import arm

_BOARD = arm.mps_board("mps2-an386", boot=0, origin=0x2100_0000, mib=16, mhz=25, counter=0x4002_8018)
TARGET = arm.cortex_m_dsp("cortex-m4", "thumbv7em", _BOARD, fpu="fpv4-sp-d16")
