"""The same level with the dot products of AVX-512 VNNI: Cascade Lake and later, and Zen 4 and later."""

from codegen.targets.families.x86 import x86

TARGET = x86("x86-64-v4-vnni", avx512=True, vnni=True)
