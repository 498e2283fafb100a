"""Xtensa with floats in software: the ESP32-S2."""

from codegen.targets.families.xtensa import xtensa

TARGET = xtensa("xtensa-nofpu", has_fpu=False)
