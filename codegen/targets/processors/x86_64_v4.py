"""x86-64 with AVX-512 F, BW, CD, DQ and VL: Skylake servers and later, and Zen 4 and later."""

from codegen.targets.families.x86 import x86

TARGET = x86("x86-64-v4", avx512=True)
