"""32-bit Arm on Linux, with NEON and hard floats."""

from codegen.targets.families import neon

TARGET = neon.armv7("armv7-a-neon")
