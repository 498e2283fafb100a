"""Xtensa with single-precision floats: the ESP32 and ESP32-S3."""

from codegen.targets.families.xtensa import xtensa

TARGET = xtensa("xtensa", has_fpu=True)
