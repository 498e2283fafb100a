"""x86-64 with AVX2, FMA and F16C."""

from codegen.targets.families.x86 import x86

TARGET = x86("x86-64-v3")
