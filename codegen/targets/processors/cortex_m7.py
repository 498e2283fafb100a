"""Cortex-M7. The code uses only single precision, so it runs with either floating-point unit."""

from codegen.targets.families import arm

_BOARD = arm.mps_board("mps2-an500", boot=0, origin=0x6000_0000, mib=16, mhz=25, counter=0x4002_8018)
TARGET = arm.cortex_m_dsp("cortex-m7", "thumbv7em", _BOARD, fpu="fpv5-sp-d16", features="-fp64")
