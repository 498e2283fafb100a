"""Cortex-M55, with Helium."""

from codegen.targets.families import arm

_BOARD = arm.mps_board("mps3-an547", boot=0, origin=0x6000_0000, mib=256, mhz=20, counter=0x5930_2018)
TARGET = arm.cortex_m_helium("cortex-m55", _BOARD)
